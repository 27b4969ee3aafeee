import asyncio
import json

import pytest

from tests.support import local_model
from tests.support.doors import Doors
from tests.support.network import eventually
from tests.support.upstream import Answer

pytestmark = [pytest.mark.local_model, pytest.mark.timeout(300)]

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.fixture(scope="module")
def llama():
    with local_model.serving() as host:
        yield host


def with_the_weather(api, shop, llama, kind):
    shop.default = Answer("Sunny, 21 degrees")
    api.apply(
        egress={"allow_private": [llama, shop.host]},
        providers=[{"name": "llama", "kind": kind, "base_url": f"http://{llama}/v1"}],
        models=[
            {
                "name": "smol",
                "provider": "llama",
                "model": "smol",
                "max_output_tokens": 60,
                "price": {"input": 1, "output": 1},
            }
        ],
        tools=[
            {
                "name": "get_weather",
                "description": "Get the weather in a city.",
                "effect": "read",
                "input_schema": CITY,
                "http": {"method": "GET", "url": f"{shop.url}/weather"},
            }
        ],
        agents=[{"name": "support", "model": "smol", "tools": ["get_weather"], "max_iterations": 4}],
    )
    return api


@pytest.mark.parametrize("kind", ["openai_compatible", pytest.param("anthropic", marks=pytest.mark.lengthy)])
def test_a_real_model_completes_a_tool_call(empty, shop, llama, kind):
    api = with_the_weather(empty.owner, shop, llama, kind)

    run = api.start("What is the weather in Paris?")
    eventually(lambda: api.settled(run)["ended_at"], seconds=240)
    record = api.record(run)

    assert shop.received[0].path == "/weather?city=Paris"
    assert [(step["type"], step["status"]) for step in record["steps"][:3]] == [
        (part, "succeeded") for part in ("model", "tool", "model")
    ]
    assert record["run"]["status"] == "succeeded"
    assert not any(cost["estimated"] for cost in record["costs"])
    assert record["trace_spec"]["usage_summary"]["output_tokens"] > 0


@pytest.mark.parametrize("kind", ["openai_compatible", "anthropic"])
def test_outside_sdks_get_a_real_models_tool_call(empty, shop, llama, kind):
    from agents import Agent, OpenAIProvider, RunConfig, Runner
    from agents.mcp import MCPServerStreamableHttp
    from openai import AsyncOpenAI

    api = with_the_weather(empty.owner, shop, llama, kind)
    question = "What is the weather in Paris?"
    tool = {"name": "get_weather", "description": "Get the weather in a city."}
    asked = {"model": "smol", "max_tokens": 60, "messages": [{"role": "user", "content": question}]}

    async def run_an_agent(doors):
        async with (
            AsyncOpenAI(base_url=f"{api.url}/v1", api_key=api.token) as client,
            MCPServerStreamableHttp({"url": f"{api.url}/mcp", "headers": doors.authorization}) as tools,
        ):
            config = RunConfig(model_provider=OpenAIProvider(openai_client=client), tracing_disabled=True)
            agent = Agent(
                "Forecaster", model="smol", mcp_servers=[tools], tool_use_behavior="stop_on_first_tool"
            )
            run = Runner.run_streamed(agent, question, run_config=config)
            return [event async for event in run.stream_events()] and run.final_output

    with Doors(api.with_key("run", allowed_tools=["tool:*"])) as doors:
        with doors.anthropic.messages.stream(**asked, tools=[{**tool, "input_schema": CITY}]) as stream:
            message = stream.get_final_message()
        function = {"type": "function", "function": {**tool, "parameters": CITY}}
        [choice] = doors.openai.chat.completions.create(**asked, tools=[function]).choices
        output = asyncio.run(run_an_agent(doors))

    assert (
        message.content[-1].input
        == json.loads(choice.message.tool_calls[0].function.arguments)
        == {"city": "Paris"}
    )
    assert ("Sunny" in str(output), shop.received[0].path) == (True, "/weather?city=Paris")
    assert not any(cost["estimated"] for run in api.all("/runs") for cost in api.record(run)["costs"])


@pytest.mark.parametrize("kind", ["openai_compatible", "anthropic"])
def test_a_real_servers_full_context_is_recognised(empty, llama, kind):
    empty.owner.apply(
        egress={"allow_private": [llama]},
        providers=[{"name": "llama", "kind": kind, "base_url": f"http://{llama}/v1"}],
        models=[{"name": "smol", "provider": "llama", "model": "smol"}],
        agents=[{"name": "support", "model": "smol"}],
    )

    assert empty.owner.run("word " * 6000)["error"]["code"] == "CONTEXT_EXCEEDED"
