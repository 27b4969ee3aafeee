import time

import pytest

from tests.support.dialects import Anthropic
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.upstream import DROP, Answer, Upstream

HELLO = [{"role": "user", "content": "Hi"}]
NOW = {"Retry-After": "0"}


@pytest.fixture
def spare(workspace, api, model, shop):
    """A model of another provider, which `fast` falls back to."""
    with Upstream() as upstream:
        upstream.default = Anthropic.says("From the spare.")
        api.apply(
            egress={"allow_private": [shop.host, model.host, upstream.host]},
            providers=[{"name": "other", "kind": "anthropic", "base_url": upstream.url}],
            models=[
                {"name": "spare", "provider": "other", "model": "s", "price": {"input": 2, "output": 20}}
            ],
        )
        api.patch("/models/fast", {"fallbacks": ["spare"]})
        workspace.publish()
        yield upstream


def test_retries_come_first_then_the_fallback_with_every_attempt_on_the_record(api, model, spare):
    model.default = Answer("busy", 503, NOW)

    run = api.run()

    assert (run["output"], run["cost"]) == ("From the spare.", "0.0004")
    assert api.steps(run) == [
        ("turn-1/model", "model:fast", "failed"),
        ("turn-1/model/fallback-1", "model:spare", "succeeded"),
    ]
    assert [(cost["source"], cost["attempt"]) for cost in api.record(run)["costs"]] == [
        ("model:fast", 1),
        ("model:fast", 2),
        ("model:fast", 3),
        ("model:spare", 1),
    ]
    assert (len(model.received), spare.received[0].headers["x-api-key"]) == (3, None)
    assert "fail" not in {item["status"] for item in run["evidence"]}


@pytest.mark.parametrize(
    ("answer", "tries", "falls_back"),
    [
        (Answer("", 529, NOW), 3, True),
        (Answer("", 408, NOW), 3, True),
        (DROP, 3, True),
        (Answer("", 429, {"Retry-After": "600"}), 1, True),
        (Answer({"error": {"code": "insufficient_quota"}}, 429), 1, True),
        (Answer({"error": {"message": "Your credit balance is too low to access the API."}}, 400), 1, True),
        (Answer({"error": {"details": [{"reason": "API_KEY_INVALID"}]}}, 400), 1, True),
        (Answer("", 401), 1, True),
        (Answer("", 404), 1, True),
        (Answer("", 400), 1, False),
        (Answer({"error": {"code": "context_length_exceeded"}}, 400), 1, False),
    ],
)
def test_only_what_can_pass_is_retried_and_only_the_providers_fault_falls_back(
    api, model, spare, answer, tries, falls_back
):
    model.default = answer

    run = api.run()

    assert (len(model.received), len(spare.received), run["status"] == "succeeded") == (
        tries,
        falls_back,
        falls_back,
    )


@pytest.mark.parametrize("header", [{"Retry-After": "1"}, {"retry-after-ms": "1000"}])
def test_a_retry_waits_as_long_as_it_is_told(api, model, header):
    times = []
    answers = iter([Answer("", 429, header), says("Done.")])
    model.default = lambda request: times.append(time.monotonic()) or next(answers)

    assert api.run()["status"] == "succeeded"
    assert times[1] - times[0] >= 1


def test_a_fallback_that_rejects_the_request_gives_way_to_the_next(workspace, api, model, spare):
    api.post("/models", {"name": "picky", "provider": "other", "model": "p"})
    api.patch("/models/fast", {"fallbacks": ["picky", "spare"]})
    workspace.publish()
    model.default = Answer("", 404)
    spare.will(Answer("", 400), spare.default, Answer("", 400), Answer("", 400))

    assert api.run()["output"] == "From the spare."
    assert "answered 404" in api.run()["error"]["message"]


def test_anthropic_is_not_asked_to_start_thinking_in_the_middle_of_anothers_turn(
    workspace, api, model, spare
):
    api.patch("/models/spare", {"model": "claude-haiku-4-5"})
    workspace.publish(reasoning_effort="high")
    model.will(calls(("lookup", {"order": "7"})))
    model.default = Answer("", 401)

    api.run()
    api.run()

    assert ["thinking" in request.json for request in spare.received] == [False, True]


def test_a_refusal_is_not_routed_around(api, spare):
    api.ok("PUT", "/egress", {"allow_private": [spare.host]})

    assert api.run()["error"]["code"] == "EGRESS_DENIED"
    assert (
        api.refused("POST", "/models/fast/invoke", {"arguments": {"messages": HELLO}})["code"]
        == "EGRESS_DENIED"
    )
    assert [run["status"] for run in api.all("/runs")] == ["failed", "failed"]
    assert spare.received == []


def test_a_version_covers_only_the_fallbacks_that_its_model_had_when_it_was_published(api, model, spare):
    model.default = Answer("", 401)

    run = api.run(version=1)

    assert run["error"]["code"] == "PROVIDER_ERROR"
    assert api.record(run)["steps"][1]["error"]["code"] == "NOT_IN_ALLOWLIST"
    assert spare.received == []
    assert api.run(version=2)["status"] == "succeeded"


def test_a_fallback_that_an_owner_removed_is_no_longer_used(api, model, spare):
    model.default = Answer("", 401)

    api.patch("/models/fast", {"fallbacks": []})

    assert api.run()["status"] == "failed"
    assert api.get("/agents/support")["has_unpublished_changes"] is True


def test_a_fallback_carries_on_a_conversation_and_a_resumed_run_pays_for_neither_again(
    workspace, api, model, shop, spare
):
    model.will(Answer("", 401), model.hang, says("Back again."))
    spare.will(Anthropic.calls(("refund", {"order": "7"})))
    run = api.start(thread_id="t")
    eventually(lambda: len(model.received) == 2)

    workspace.lapse(run)

    assert api.settled(run)["output"] == "Back again."
    assert (len(spare.received), len(shop.received)) == (1, 1)
    model.will(calls(("lookup", {"order": "7"})), Answer("", 401))
    assert api.run(thread_id="t")["output"] == "From the spare."
    assert [
        block["name"]
        for message in spare.received[1].json["messages"]
        for block in message["content"]
        if block["type"] == "tool_use"
    ] == ["refund", "lookup"]


@pytest.mark.parametrize("works", [True, False])
def test_a_direct_call_falls_back_too_and_its_key_replays_the_end(api, model, spare, works):
    model.default = Answer("", 401)
    spare.will(spare.default if works else Answer("", 403))

    first, second = (
        api.post("/models/fast/invoke", {"arguments": {"messages": HELLO}}, headers={"Idempotency-Key": "k"})
        for _ in range(2)
    )

    assert first["status"] == api.record(first)["run"]["status"] == ("succeeded" if works else "failed")
    assert second == {**first, "idempotent_replay": True}
    assert (len(model.received), len(spare.received)) == (1, 1)


def test_a_manifest_may_name_fallbacks_in_any_order_and_prune_them_together(empty):
    def pair(**second):
        return [
            {"name": "a", "provider": "p", "model": "m", "fallbacks": ["b"]},
            {"name": "b", "provider": "p", "model": "m", **second},
        ]

    api, providers = empty.owner, [{"name": "p", "kind": "ollama"}]
    mixed = {"soit": 1, "providers": providers, "models": pair(kind="embedding")}
    assert api.refused("POST", "/apply", mixed)["details"]["field"] == "models[0].fallbacks"

    api.apply(providers=providers, models=pair(fallbacks=["a"]))

    assert "model a" in api.refused("DELETE", "/models/b")["message"]
    assert len(api.post("/apply?prune=true", {"soit": 1, "models": []})["changes"]) == 2
