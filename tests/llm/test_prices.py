import re
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
from django.utils import timezone

from apps.llm.models import Model, Provider
from apps.llm.pricing import Usage, charge_for
from tests.support import openai
from tests.support.dialects import Anthropic, use
from tests.support.doors import HELLO, Doors, run_of
from tests.support.providers.common import table
from tests.support.upstream import Answer


def rates(kind, name, model_kind="chat", prompt_tokens=0):
    price = Model(provider=Provider(kind=kind), model=name, kind=model_kind).upstream.price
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
    use(api, model, "openai", model="gpt-5.4-mini", price=None)

    [cost] = api.record(api.run())["costs"]

    assert cost["amount"] == "0.00012"
    assert cost["price"] == api.get("/models/fast")["effective_price"]
    assert cost["price"]["source"].startswith("litellm ")


def test_an_explicit_price_wins_even_at_zero(api, model):
    use(api, model, "openai", model="gpt-5.4-mini", price={"input": 0, "output": 0})

    assert api.run()["cost"] == "0"


def test_every_listed_model_that_has_only_the_responses_api_has_its_price():
    rows = {name: row for name, row in table().items() if row.get("mode") == "responses"}
    listed = {name: row for name, row in rows.items() if row["litellm_provider"] in ("openai", "azure")}

    found = {
        name: rates(row["litellm_provider"], name.removeprefix("azure/")) for name, row in listed.items()
    }

    assert len(found) == 69
    assert {name: one and float(one[1]) for name, one in found.items()} == {
        name: pytest.approx(row["output_cost_per_token"] * 10**6) for name, row in listed.items()
    }


def chat(usage, **more):
    return "chat/completions", {**openai.whole("Hi").body, "usage": usage, **more}


def response(usage, **more):
    return "responses", {**openai.response("Hi"), "usage": usage, **more}


def message(**usage):
    return "messages", {"type": "message", "content": [], "usage": usage}


LARGE = {"prompt_tokens": 100_000, "completion_tokens": 10_000}
HALF_A_DAY = {"cache_write_tokens": 100_000, "cache_write_tokens_details": {"ttl_12h_tokens": 100_000}}
SPOKEN = {"prompt_tokens": 17, "completion_tokens": 592, "completion_tokens_details": {"audio_tokens": 482}}
MAIN = {"input_tokens": 1000, "output_tokens": 100}


def advised(by):
    advice = {"type": "advisor_message", "model": by, "input_tokens": 10_000, "output_tokens": 1000}
    return message(**MAIN, iterations=[{"type": "message", **MAIN}, advice])


@pytest.mark.parametrize(
    ("kind", "name", "answer", "cost", "is_estimated"),
    [
        ("openai", "gpt-5.6", chat(LARGE, service_tier="default"), "0.8", False),
        ("openai", "gpt-5.6", chat(LARGE, service_tier="priority"), "1.6", False),
        ("openai", "gpt-5.6", chat(LARGE, service_tier="flex"), "0.4", False),
        ("openai", "gpt-5.6", chat(LARGE, service_tier="scale"), "0.8", True),
        ("openai", "gpt-5.6", response({"input_tokens": 300_000}, service_tier="priority"), "6", False),
        (
            "openai",
            "gpt-5.6",
            response({"input_tokens": 100_000, "input_tokens_details": HALF_A_DAY}),
            "1.25",
            False,
        ),
        ("openai", "gpt-audio", chat(SPOKEN), "0.0319905", False),
        ("openai", "gpt-5.6", chat(SPOKEN), "0.017845", True),
        ("anthropic", "claude-sonnet-5-5", advised("claude-fable-5-2"), "0.123", False),
        ("anthropic", "claude-sonnet-5-5", advised("claude-unheard-of"), "0.033", True),
        (
            "anthropic",
            "claude-sonnet-5-5",
            message(**MAIN, iterations=[{"type": "compaction", **MAIN}]),
            "0.006",
            False,
        ),
        ("anthropic", "claude-sonnet-5-5", message(**MAIN, inference_geo="us"), "0.0033", False),
        ("anthropic", "claude-sonnet-5-5", message(**MAIN, inference_geo="moon"), "0.003", True),
        (
            "anthropic",
            "claude-haiku-5-5",
            message(input_tokens=1, cache_read_input_tokens=100_000),
            "0.0050005",
            False,
        ),
        ("openrouter", "some/model", chat({**LARGE, "cost": 0.0123}), "0.0123", False),
        (
            "openrouter",
            "some/model",
            chat({**LARGE, "cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}),
            "0.21",
            False,
        ),
        ("openrouter", "some/model", chat({**LARGE, "cost": -1}), None, False),
    ],
)
def test_a_call_is_priced_as_its_answer_reports_it(api, model, kind, name, answer, cost, is_estimated):
    use(api, model, kind, model=name, price=None)
    door, body = answer
    model.will(Answer(body))

    with Doors(api) as doors:
        run = run_of(api, doors.post(door))

    assert (run["cost"], run["cost_is_estimated"]) == (cost, is_estimated)


def test_an_own_price_moves_with_the_reported_tier_as_an_estimate(api, model):
    use(api, model, "openai", model="gpt-5.6")
    model.will(Answer(chat(LARGE, service_tier="priority")[1]))

    run = api.get(f"/runs/{api.ask('fast', messages=HELLO)['run_id']}")

    assert (run["cost"], run["cost_is_estimated"]) == ("0.4", True)


@pytest.mark.parametrize(
    ("at", "cost"),
    [
        ("2027-01-04 02:00", "1.32"),
        ("2027-01-04 10:00", "0.66"),
        ("2027-01-04 00:59", "0.66"),
        ("2027-01-04 06:00", "1.32"),
        ("2027-01-03 02:00", "0.66"),
    ],
)
def test_deepseek_costs_less_off_peak(at, cost):
    price = Model(provider=Provider(kind="deepseek"), model="deepseek-v4-pro").upstream.price

    assert charge_for(Usage(10**6), price, at=datetime.fromisoformat(f"{at}Z")).amount == Decimal(cost)


def test_a_call_to_deepseek_is_priced_by_its_own_hour(api, model):
    use(api, model, "deepseek", model="deepseek-v4-pro", price=None)
    price = Model(provider=Provider(kind="deepseek"), model="deepseek-v4-pro").upstream.price
    before = timezone.now()

    cost = Decimal(api.run()["cost"])

    assert cost in [
        charge_for(Usage(100, output_tokens=10), price, at=at).amount for at in (before, timezone.now())
    ]


def test_openais_regional_address_adds_its_surcharge():
    provider = Provider(kind="openai", base_url="https://eu.api.openai.com/v1")

    assert Model(provider=provider, model="gpt-5.6").upstream.price.rates_for(0)["input"] == "5.5"


def test_usage_that_arrives_in_several_events_is_merged(api, model):
    use(api, model, "openai_compatible", price={"input": 1, "output": 10, "cache_read": "0.1"})
    first = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}, "completion_tokens": 1}
    last = {"prompt_tokens": 0, "prompt_tokens_details": None, "completion_tokens": 10}
    model.default = openai.streams({**openai.delta(content="Hi"), "usage": first}, *openai.ending(usage=last))
    with Doors(api) as doors:
        assert [api.run()["cost"], run_of(api, doors.post("chat/completions", stream=True))["cost"]] == [
            "0.00029"
        ] * 2

        use(api, model, "anthropic")
        events = list(
            Anthropic.events(Anthropic.text("Hi"), usage={"input_tokens": 1000, "output_tokens": 10})
        )
        events[-2]["usage"] |= {
            "input_tokens": 0,
            "cache_read_input_tokens": 1000,
            "cache_creation_input_tokens": None,
        }
        model.default = Anthropic.streams(events)
        assert [api.run()["cost"], run_of(api, doors.post("messages", stream=True))["cost"]] == ["0.0002"] * 2


def test_a_budget_reserves_what_the_request_makes_dearer(api, model):
    use(api, model, "openai", model="gpt-5.6", price=None)
    api.apply(budgets=[{"name": "tight", "amount": "0.1"}])

    with Doors(api) as doors:
        model.default = Answer(openai.response("Hi"))
        asked = {"input": "x" * 10_000, "max_output_tokens": 16}
        tries = [
            doors.post("responses", prompt_cache_options={"ttl": ttl}, **asked) for ttl in ("12h", "30m")
        ]

    assert [one.status_code for one in tries] == [402, 200]


def test_a_model_past_its_shutdown_date_warns_when_it_is_saved_and_on_the_overview(api, model):
    use(api, model, "openai", model="gpt-6.2-sol")
    assert "shut down" not in api.pages.get("/admin/").text
    old = {"name": "old", "provider": "local", "model": "gpt-5-mini"}

    applied = api.apply(models=[old])
    saved = api.pages.post("/admin/llm/model/add/", **{**old, "name": "older", "kind": "chat"})

    notice = "gpt-5-mini was due to be shut down on 2026-12-11. Its successor is "
    assert (notice in str(applied["warnings"]), notice in api.get("/models/old")["shutdown_notice"]) == (
        True,
        True,
    )
    assert notice in api.pages.get(saved.headers["Location"]).text
    assert api.pages.get("/admin/").text.count(notice) == 2


def test_the_docs_examples_and_forms_name_only_models_that_are_served():
    root = Path(__file__).parents[2]
    files = [
        root / "README.md",
        *(path for folder in ("docs", "templates", "apps") for path in (root / folder).rglob("*")),
    ]
    texts = (
        path.read_text() for path in files if path.suffix in (".md", ".yaml", ".json", ".html", ".txt", ".py")
    )
    pattern = re.compile(r"\b(?:gpt-|claude-[a-z]+-|gemini-|deepseek-v|text-embedding-)[0-9][\w.-]*\w")
    named = {name for text in texts for name in pattern.findall(text)}
    rows = {name: table().get(name) or table().get(f"gemini/{name}") for name in named}

    assert len(rows) >= 3
    today = timezone.now().date().isoformat()
    assert [
        name for name, row in rows.items() if not row or row.get("deprecation_date", "9999") <= today
    ] == []
