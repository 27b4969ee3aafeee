"""Pydantic AI under SOIT. Each line that SOIT needs is marked."""

import sys

from openai import AsyncOpenAI, DefaultAsyncHttpxClient  # SOIT
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider  # SOIT

from soit_client import Client  # SOIT

soit = Client()  # SOIT
http = DefaultAsyncHttpxClient(event_hooks=soit.async_event_hooks)  # SOIT
openai = AsyncOpenAI(base_url=soit.openai_url, api_key=soit.api_key, http_client=http)  # SOIT

model, task = sys.argv[1:]
agent = Agent(OpenAIChatModel(model, provider=OpenAIProvider(openai_client=openai)))  # SOIT


@agent.tool_plain
@soit.tool(effect="write")  # SOIT
def refund(order: str, amount: float, reason: str = "") -> str:
    """Refunds an order."""
    return f"Refunded {amount:.2f} for order {order}."


with soit.task(budget="2.00"):  # SOIT
    print(agent.run_sync(task).output)
