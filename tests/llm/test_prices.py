import pytest

from apps.llm.list_prices import price_of
from apps.llm.models import Model, Provider
from tests.support.dialects import use


def rates(kind, name, model_kind="chat", prompt_tokens=0):
    price = price_of(Model(provider=Provider(kind=kind), model=name, kind=model_kind))
    found = price and price.rates_for(prompt_tokens)
    return found and (found["input"], found.get("output"))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (("openai", "gpt-5-mini"), ("0.25", "2")),
        (("openai_compatible", "gpt-5-mini"), ("0.25", "2")),
        (("anthropic", "claude-sonnet-4-5"), ("3", "15")),
        (("azure", "gpt-4o"), ("2.5", "10")),
        (("deepseek", "deepseek-chat"), ("0.28", "0.42")),
        (("openai", "text-embedding-3-small", "embedding"), ("0.02", "0")),
        (("gemini", "gemini-2.5-pro", "chat", 200_000), ("1.25", "10")),
        (("gemini", "models/gemini-2.5-pro", "chat", 200_001), ("2.5", "15")),
        (("qwen", "qwen3-max", "chat", 40_000), ("2.4", "12")),
        (("ollama", "anything"), ("0", "0")),
        (("openai", "never-heard-of-it"), None),
        (("anthropic", "gpt-5-mini"), None),
        (("openai", "text-embedding-3-small"), None),
        (("gemini", "gemma-3-27b-it"), None),
    ],
    ids=str,
)
def test_a_known_model_has_a_default_price(model, expected):
    assert rates(*model) == expected


def test_a_cost_entry_keeps_the_default_price_and_says_where_it_came_from(api, model):
    use(api, model, "openai", model="gpt-5-mini", price=None)

    [cost] = api.record(api.run())["costs"]

    assert cost["amount"] == "0.000045"
    assert cost["price"] == api.get("/models/fast")["effective_price"]
    assert cost["price"]["source"].startswith("litellm ")


def test_an_explicit_price_wins_even_at_zero(api, model):
    use(api, model, "openai", model="gpt-5-mini", price={"input": 0, "output": 0})

    assert api.run()["cost"] == "0"
