"""LangGraph, through LangChain's agent, under SOIT. Each line that SOIT needs is marked."""

import sys

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import DefaultHttpxClient  # SOIT

from soit_client import Client  # SOIT

soit = Client()  # SOIT
http = DefaultHttpxClient(event_hooks=soit.event_hooks)  # SOIT


@soit.tool(effect="write")  # SOIT
def refund(order: str, amount: float, reason: str = "") -> str:
    """Refunds an order."""
    return f"Refunded {amount:.2f} for order {order}."


model, task = sys.argv[1:]
chat = ChatOpenAI(model=model, base_url=soit.openai_url, api_key=soit.api_key, http_client=http)  # SOIT
with soit.task(budget="2.00"):  # SOIT
    print(create_agent(chat, [refund]).invoke({"messages": [("user", task)]})["messages"][-1].content)
