"""The OpenAI Agents SDK under SOIT. Each line that SOIT needs is marked."""

import sys

from agents import Agent, Runner, function_tool, set_default_openai_client, set_tracing_disabled
from openai import AsyncOpenAI, DefaultAsyncHttpxClient  # SOIT

from soit_client import Client  # SOIT

soit = Client()  # SOIT
http = DefaultAsyncHttpxClient(event_hooks=soit.async_event_hooks)  # SOIT
set_default_openai_client(
    AsyncOpenAI(base_url=soit.openai_url, api_key=soit.api_key, http_client=http)
)  # SOIT
# Tracing would send your prompts, and this key, straight to OpenAI.
set_tracing_disabled(True)  # SOIT


@function_tool
@soit.tool(effect="write")  # SOIT
async def refund(order: str, amount: float, reason: str = "") -> str:
    """Refunds an order."""
    return f"Refunded {amount:.2f} for order {order}."


model, task = sys.argv[1:]
with soit.task(budget="2.00"):  # SOIT
    print(Runner.run_sync(Agent(name="Support", model=model, tools=[refund]), task).final_output)
