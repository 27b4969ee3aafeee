import pytest

from tests.support import local_model
from tests.support.far_side import Answer

pytestmark = [pytest.mark.local_model, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def llama():
    with local_model.serving() as host:
        yield host


@pytest.mark.parametrize("kind", ["openai_compatible", "anthropic"])
def test_a_real_model_completes_a_tool_call(empty, shop, llama, kind):
    api = empty.owner
    shop.default = Answer("Sunny, 21 degrees")
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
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
                "input_schema": city,
                "http": {"method": "GET", "url": f"{shop.url}/weather"},
            }
        ],
        agents=[{"name": "support", "model": "smol", "tools": ["get_weather"], "max_iterations": 4}],
    )

    record = api.record(api.run("What is the weather in Paris?"))

    assert shop.received[0].path == "/weather?city=Paris"
    assert [(step["type"], step["status"]) for step in record["steps"][:3]] == [
        (part, "succeeded") for part in ("model", "tool", "model")
    ]
    assert record["run"]["status"] == "succeeded"
    assert not any(cost["estimated"] for cost in record["costs"])
    assert record["trace_spec"]["usage_summary"]["output_tokens"] > 0


@pytest.mark.parametrize("kind", ["openai_compatible", "anthropic"])
def test_a_real_servers_full_context_is_recognised(empty, llama, kind):
    empty.owner.apply(
        egress={"allow_private": [llama]},
        providers=[{"name": "llama", "kind": kind, "base_url": f"http://{llama}/v1"}],
        models=[{"name": "smol", "provider": "llama", "model": "smol"}],
        agents=[{"name": "support", "model": "smol"}],
    )

    assert empty.owner.run("word " * 6000)["error"]["code"] == "CONTEXT_EXCEEDED"
