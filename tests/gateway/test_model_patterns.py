"""Aliases that are patterns, and models that pass names through."""

import pytest

from tests.support.dialects import use_current


def sent_for(doors, model, name, door="messages"):
    response = doors.post(door, model=name)
    return model.received[-1].json["model"] if response.is_success else response.status_code


def test_an_exact_name_wins_and_then_the_longest_pattern(api, doors, model):
    patterns = {"any": "*", "claude": "claude-*", "haiku": "claude-haiku-*", "exact": "claude-haiku-4-5[1m]"}
    api.apply(
        models=[
            {"name": name, "provider": "local", "model": name, "aliases": [one]}
            for name, one in patterns.items()
        ]
    )

    names = ["claude-opus-5", "claude-haiku-4-5", "claude-haiku-4-5[1m]", "gpt-6", "fast"]

    assert [sent_for(doors, model, name) for name in names] == ["claude", "haiku", "exact", "any", "fast-1"]
    assert [one["id"] for one in doors.http.get("/v1/models").json()["data"] if "*" in one["id"]] == []
    assert doors.anthropic.models.retrieve("claude-opus-5").id == "claude-opus-5"


def test_each_name_that_is_passed_through_has_its_own_list_price(api, doors, model):
    use_current(api, model, "anthropic")
    api.post("/models", {"name": "claude", "provider": "local", "model": "claude-*"})
    api.post("/budgets", {"name": "cap", "amount": 100})

    answers = [
        doors.post("messages", model=name) for name in ("claude-sonnet-5-5", "claude-haiku-4-5", "claude-new")
    ]

    assert [one.headers.get("X-Soit-Cost") for one in answers] == ["0.0003", "0.00015", None]
    assert (answers[2].json()["error"]["code"], model.refusals) == ("PRICE_REQUIRED", [])
    [step] = api.record({"id": answers[1].headers["X-Soit-Run-Id"]})["steps"]
    assert (step["target"], step["attempts"][0]["deployment"]) == ("model:claude", "local/claude-haiku-4-5")
    assert [one["model"] for one in api.get("/models/claude/health")["deployments"]] == [
        "claude-haiku-4-5",
        "claude-sonnet-5-5",
    ]


def test_what_an_aliass_star_stands_for_is_passed_on_if_it_is_a_plain_name(api, doors, doors_for, model):
    api.post("/models", {"name": "eu", "provider": "local", "model": "eu.*", "aliases": ["acme/*"]})

    names = ["acme/gpt-6:1", "acme/", "acme/..", "acme/a b", "acme/a?b", "eu", "eu.gpt-6"]

    assert [sent_for(doors, model, name) for name in names] == ["eu.gpt-6:1", *[404] * 6]
    assert sent_for(doors_for(api.with_key("run", allowed_models=["fast"])), model, "acme/gpt-6") == 403


def test_one_idempotency_key_does_not_serve_two_names(api, doors):
    api.post("/models", {"name": "any", "provider": "local", "model": "*"})

    statuses = [doors.post("messages", {"Idempotency-Key": "k"}, model=name).status_code for name in "aab"]

    assert statuses == [200, 200, 409]


def test_only_v1_can_use_a_model_that_passes_names_through(api):
    api.post("/models", {"name": "any", "provider": "local", "model": "*"})
    call = {"arguments": {"messages": [{"role": "user", "content": "Hi"}]}}

    assert "clients of /v1" in api.refused("PATCH", "/agents/support", {"model": "any"})["message"]
    assert "client of /v1" in api.refused("POST", "/models/any/invoke", call)["message"]
    assert "can stand in only" in api.refused("PATCH", "/models/fast", {"fallbacks": ["any"]})["message"]
    assert "agent support uses" in api.refused("PATCH", "/models/fast", {"model": "fast-*"})["message"]


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        ({"model": "a", "aliases": ["*-*"]}, "one * at most"),
        ({"model": "*-*"}, "one * at most"),
        ({"model": "a-*", "aliases": ["plain"]}, "each alias needs a *"),
        ({"model": "a", "aliases": ["taken-*"]}, "already names the model other"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused(api, given, hint):
    api.post("/models", {"name": "other", "provider": "local", "model": "taken-*"})

    assert hint in api.refused("POST", "/models", {"name": "new", "provider": "local", **given})["message"]
