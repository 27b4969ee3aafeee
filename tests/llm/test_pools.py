"""Pools of deployments, and resting those that fail."""

import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from django.utils import timezone

from apps.egress import guard
from apps.policy.deployments import Deployment
from apps.policy.models import FailingDeployment
from apps.ports import health
from apps.ports.routing import distance
from tests.support.api import form_with, text_of
from tests.support.clouds import use_cloud
from tests.support.dialects import add_fallback, use_current
from tests.support.doors import HELLO
from tests.support.network import eventually
from tests.support.outside_agents import PROTOCOLS
from tests.support.providers import Provider, Turn
from tests.support.providers.common import stream
from tests.support.upstream import DROP, Answer

NOW = {"Retry-After": "0"}
BUSY = Answer("busy", 503, NOW)
LOOKUP = "lookup", {"order": "7"}


def make_pool(api, stack, *weights, kind="openai_compatible", model="fast-1", **changes):
    """Makes `fast` a pool of new providers, named p0, p1 and so on, and returns their servers."""
    servers = [stack.enter_context(Provider(kind)) for _ in weights]
    for server in servers:
        server.default = Turn("Done.")
    api.apply(
        egress={"allow_private": [*api.get("/egress")["allow_private"], *(one.host for one in servers)]},
        providers=[{"name": f"p{at}", "kind": kind, "base_url": one.url} for at, one in enumerate(servers)],
    )
    deployments = [{"provider": f"p{at}", "model": model, "weight": one} for at, one in enumerate(weights)]
    api.patch("/models/fast", {"deployments": deployments, **changes})
    return servers


@pytest.fixture
def pool_of(api):
    with ExitStack() as stack:
        yield lambda *weights, **options: make_pool(api, stack, *weights, **options)


@pytest.fixture
def spare(api):
    with Provider() as other:
        add_fallback(api, other, "deepseek", price={"input": 1, "output": 10})
        api.patch("/models/fast", {"max_attempts": 3})
        yield other


def counts_of(servers):
    return [len(one.received) for one in servers]


def attempts_of(api, run):
    return [(one["deployment"], one["outcome"]) for one in api.record(run)["steps"][0]["attempts"]]


def health_of(api):
    return [one["health"] for one in api.get("/models/fast/health")["deployments"]]


def end_rests(workspace, monkeypatch):
    monkeypatch.setattr(health, "REFRESH_SECONDS", 0)
    with workspace.scope():
        assert FailingDeployment.objects.update(resting_until=timezone.now())


def test_conversations_are_shared_by_weight_and_only_a_removed_deployments_move():
    pool = [Deployment(f"key-{weight}", "", "", weight, 0) for weight in (1, 3, 6, 0)]

    def homes(among):
        return [min(among, key=lambda one: distance(f"thread-{n}", one)).weight for n in range(10_000)]

    assert Counter(homes(pool)) == pytest.approx({1: 1000, 3: 3000, 6: 6000}, rel=0.1)
    assert {
        before for before, after in zip(homes(pool), homes(pool[1:]), strict=True) if before != after
    } == {1}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_conversation_with_no_name_stays_on_one_deployment(doors, pool_of, protocol):
    servers = pool_of(1, 1, 1)
    for number in range(4):
        before, agent = counts_of(servers), protocol(doors)

        for turn in range(4):
            agent.say(f"Message {turn} of conversation {number}.")

        assert sorted(now - then for now, then in zip(counts_of(servers), before, strict=True)) == [0, 0, 4]


def test_an_agents_thread_stays_on_one_deployment(api, pool_of):
    servers = pool_of(1, 1, 1)

    for _ in range(5):
        api.run(thread_id="chat")

    assert sorted(counts_of(servers)) == [0, 0, 5]


def test_the_gates_see_the_model_and_the_ledger_has_the_deployment_at_its_own_price(api, pool_of):
    first, _ = pool_of(1, 0)
    deployments = api.get("/models/fast")["deployments"]
    deployments[1]["price"] = {"input": 2, "output": 20}
    api.patch("/models/fast", {"deployments": deployments})
    api.apply(rules=[{"name": "only-fast", "models": ["*"], "when": "model != 'fast'", "action": "deny"}])
    caller = api.with_key("run", allowed_models=["fast"])
    first.will(Turn("Done."), BUSY)

    runs = [api.ended(caller.run()) for _ in range(2)]

    assert [run["cost"] for run in runs] == ["0.0002", "0.0004"]
    assert api.steps(runs[1]) == [("turn-1/model", "model:fast", "succeeded")]
    assert attempts_of(api, runs[1]) == [("p0/fast-1", "declined"), ("p1/fast-1", "succeeded")]
    assert "p1/fast-1: succeeded" in api.pages.get(f"/console/runs/{runs[1]['id']}/").text
    assert "fail" not in {item["status"] for item in runs[1]["evidence"]}


@pytest.mark.parametrize(
    ("answer", "moves"),
    [
        (Answer("", 500), True),
        (DROP, True),
        (Answer("", 401), True),
        (Answer("", 429, {"Retry-After": "50"}), True),
        (Answer("", 400), False),
    ],
    ids=["500", "dropped", "401", "429", "400"],
)
def test_a_providers_failure_moves_on_even_with_one_attempt(api, pool_of, answer, moves):
    servers = pool_of(1, 0, max_attempts=1)
    servers[0].default = answer

    assert (api.run()["status"] == "succeeded", counts_of(servers)) == (moves, [1, moves])


def test_each_deployment_is_tried_before_a_retry_and_then_the_fallback(api, spare, pool_of):
    servers = pool_of(1, 0)
    for server in servers:
        server.default = BUSY

    run = api.run()

    assert run["output"] == "Spare."
    assert [name for name, _ in attempts_of(api, run)] == ["p0/fast-1", "p1/fast-1", "p0/fast-1"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("kind", "name"), [("anthropic", "claude-sonnet-5-5"), ("openai", "gpt-6.2-sol")])
def test_signed_reasoning_goes_back_only_to_the_deployment_that_made_it(doors, pool_of, protocol, kind, name):
    first, second = pool_of(1, 0, kind=kind, model=name)
    first.will(Turn("", LOOKUP), Turn("", LOOKUP), BUSY)
    second.will(Turn("", LOOKUP))
    agent = protocol(doors, streams=True)

    agent.say("Look it up.")
    heard = [agent.give("Paid.") for _ in range(3)]

    assert (heard[-1].text, first.refusals, second.refusals) == ("Done.", [], [])
    assert any(
        mark in first.received[1].body
        for mark in (b'"signature"', b'"encrypted_content": "', b'"encrypted_content":"')
    )


def test_a_stored_response_is_continued_by_id_only_where_it_is_stored(doors, pool_of):
    first, second = pool_of(1, 0, kind="openai", model="gpt-6.2-sol")
    first.will(BUSY, BUSY)
    ids = [doors.openai.responses.create(model="fast", input="Marmalade").id]

    for _ in range(2):
        ids.append(doors.openai.responses.create(model="fast", input="More", previous_response_id=ids[-1]).id)

    assert second.received[1].json["previous_response_id"] == ids[0]
    assert ("previous_response_id" in first.received[2].json, b"Marmalade" in first.received[2].body) == (
        False,
        True,
    )


def test_no_caller_sees_one_of_three_deployments_killed_under_load(api, doors, pool_of):
    servers, sent = pool_of(1, 1, 1), []

    def call(number):
        sent.append(number)
        if len(sent) == 30:
            servers[0].default = DROP
            servers[0].__exit__()
        door = ("chat/completions", "messages", "responses")[number % 3]
        response = doors.post(door, {"X-Soit-Thread": f"thread-{number}"}, stream=number % 2 == 0)
        return response.status_code, "ne." in response.text

    with ThreadPoolExecutor(8) as callers:
        assert set(callers.map(call, range(120))) == {(200, True)}

    dead, *others = api.get("/models/fast/health")["deployments"]
    assert (dead["health"], [one["health"] for one in others]) == ("resting", ["healthy"] * 2)
    assert 3 <= dead["failed_attempts"] <= 3 + 8
    assert sum(one["share"] for one in (dead, *others)) == pytest.approx(1)


def test_a_primary_that_hangs_is_rested_and_its_fallback_answers_at_once(api, model, spare):
    api.patch("/models/fast", {"timeout_seconds": 0.2})
    model.will(*[model.hang] * 12)

    runs = [api.run() for _ in range(4)]

    assert ([run["output"] for run in runs], len(model.received)) == (["Spare."] * 4, 3)
    assert [run["cost"] for run in runs[1:]] == ["0.0002"] * 3
    assert [status for *_, status in api.steps(runs[1])] == ["failed", "succeeded"]
    assert "fail" not in {item["status"] for item in runs[1]["evidence"]}
    assert api.steer(runs[1], "replay", mode="recorded")["output"] == "Spare."
    assert "is resting its deployment local/fast-1. It gave no whole answer." in text_of(
        api.pages.get("/admin/")
    )
    assert len(api.all("/audit-events?action=deployment.rested")) == 1


def test_only_failures_in_a_row_and_only_the_providers_count(api, pool_of):
    first, _ = pool_of(1, 0)
    first.will(BUSY, BUSY, Turn("Done."), BUSY, *[Answer("", 400)] * 3, BUSY, BUSY)

    seen = [api.run() and health_of(api)[0] for _ in range(10)]

    assert seen == [*["failing"] * 2, "healthy", *["failing"] * 5, *["resting"] * 2]
    assert len(first.received) == 9


def test_one_probe_brings_a_deployment_back(workspace, api, doors, pool_of, monkeypatch):
    first, second = pool_of(1, 0)
    first.will(Answer("", 429, {"Retry-After": "600"}))
    doors.post("messages")
    end_rests(workspace, monkeypatch)
    others_are_done = threading.Event()
    first.will(lambda request: others_are_done.wait(30) and Turn("Back."))

    with ThreadPoolExecutor(6) as callers:
        answers = callers.map(lambda _: doors.post("messages").status_code, range(6))
        eventually(lambda: len(second.received) == 6)
        others_are_done.set()
        assert (set(answers), len(first.received)) == ({200}, 2)

    assert (api.run()["output"], len(first.received), health_of(api)) == ("Done.", 3, ["healthy"] * 2)
    assert len(api.all("/audit-events?action=deployment.recovered")) == 1


def test_a_probe_that_fails_doubles_the_rest_and_one_that_is_refused_is_left_to_the_next_call(
    workspace, api, pool_of, monkeypatch
):
    first, _ = pool_of(1, 0)
    first.default = BUSY
    for _ in range(3):
        api.run()
    end_rests(workspace, monkeypatch)
    api.post("/budgets", {"name": "cap", "amount": 0})
    assert (api.run()["error"]["code"], health_of(api)[0]) == ("BUDGET_EXCEEDED", "due")
    api.ok("DELETE", "/budgets/cap")

    assert (api.run()["output"], len(first.received)) == ("Done.", 4)

    with workspace.scope():
        assert 50 < (FailingDeployment.objects.get().resting_until - timezone.now()).total_seconds() <= 60


def test_a_pool_with_nowhere_else_to_go_still_asks_those_that_rest(api, pool_of):
    for server in pool_of(1, 1):
        server.will(Answer("", 429, {"Retry-After": "600"}))
    assert (api.run()["status"], health_of(api)) == ("failed", ["resting"] * 2)

    assert (api.run()["output"], sorted(health_of(api))) == ("Done.", ["healthy", "resting"])


@pytest.mark.parametrize(
    ("action", "code"), [("deny", "POLICY_DENIED"), ("require_approval", "APPROVAL_REQUIRED")]
)
def test_a_rest_is_no_way_round_a_rule(api, doors, model, spare, action, code):
    model.will(Answer("", 429, {"Retry-After": "600"}))
    assert doors.post("chat/completions").is_success
    api.apply(rules=[{"name": "stop", "models": ["fast"], "action": action}])

    assert (doors.post("chat/completions").json()["error"]["code"], len(spare.received)) == (code, 1)


def test_an_approved_call_may_move_to_another_deployment(api, pool_of):
    first, _ = pool_of(1, 0)
    first.default = BUSY
    api.apply(
        rules=[{"name": "ask", "models": ["fast"], "action": "require_approval", "allow_self_approval": True}]
    )
    run = api.run()

    api.post(f"/approvals/{api.pending()[0]['id']}/approve")

    assert (api.ended(run)["output"], len(api.all("/approvals"))) == ("Done.", 1)


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
@pytest.mark.parametrize("max_attempts", [3, 1])
def test_retries_by_soit_and_by_an_sdk_do_not_multiply(api, doors, model, sdk, max_attempts):
    api.patch("/models/fast", {"max_attempts": max_attempts})
    model.default = BUSY
    create = doors.openai.chat.completions.create if sdk == "openai" else doors.anthropic.messages.create

    with pytest.raises(Exception, match="503"):
        create(model="fast", max_tokens=5, messages=[{"role": "user", "content": "Hi"}])

    assert len(model.received) == 3


@pytest.mark.parametrize("is_pooled", [True, False], ids=["pool", "fallback"])
def test_a_name_that_cannot_be_looked_up_is_a_failure_and_not_a_refusal(
    api, spare, pool_of, monkeypatch, is_pooled
):
    async def no_such_name(host):
        raise socket.gaierror

    monkeypatch.setattr(guard.check_url, "__defaults__", (no_such_name,))
    provider = "p0" if is_pooled and pool_of(1, 0) else "local"
    api.apply(egress={**api.get("/egress"), "allow": ["region.example.test"]})
    api.patch(f"/providers/{provider}", {"base_url": "https://region.example.test/v1", "credential": None})

    runs = [api.run() for _ in range(3)]

    assert ({run["output"] for run in runs}, health_of(api)[0]) == (
        {"Done." if is_pooled else "Spare."},
        "resting",
    )
    assert "fail" not in {item["status"] for item in runs[0]["evidence"]}


@pytest.mark.parametrize(
    "refusal", [Answer("", 401), Answer("", 429, {"Retry-After": "600"})], ids=["401", "429"]
)
def test_one_deployments_refusal_does_not_end_anothers_retries(api, pool_of, refusal):
    servers = pool_of(1, 0, max_attempts=5)
    servers[0].will(BUSY, BUSY)
    servers[1].default = refusal

    assert (api.run()["output"], counts_of(servers)) == ("Done.", [3, 1])


def test_a_caller_that_may_not_use_the_fallback_is_retried_and_sent_as_before(api, doors_for, model, spare):
    doors = doors_for(api.with_key("run", allowed_models=["fast"]))
    model.will(Answer("", 429, {"Retry-After": "0.2"}), Turn("Done."), BUSY, BUSY, BUSY)
    assert (doors.post("messages").status_code, spare.received) == (200, [])

    assert (api.run()["output"], health_of(api)) == ("Spare.", ["resting"])
    assert (doors.post("messages").status_code, len(spare.received)) == (200, 1)


@pytest.mark.parametrize("cause", ["too large", "given up", "no form"])
def test_one_callers_requests_rest_nobody(api, doors, model, issuer, spare, cause):
    content = "Hi"
    if cause == "too large":
        model.default = Answer({"error": {"message": "Request too large on tokens per min (TPM)."}}, 429, NOW)
    elif cause == "given up":
        use_current(api, model, "gemini")
        model.default = stream([{"candidates": [{"index": 0, "finishReason": "MALFORMED_FUNCTION_CALL"}]}])
    else:
        use_cloud(api, model, issuer, "bedrock", "us.amazon.nova-pro-v1:0")
        content = [{"type": "image_url", "image_url": {"url": f"{model.url}/a.png"}}]
    api.patch("/models/fast", {"max_attempts": 1})

    for _ in range(3):
        doors.post("chat/completions", messages=[{"role": "user", "content": content}])

    assert (len(spare.received), health_of(api)) == (3, ["healthy"])


def test_counting_tokens_says_nothing_of_health(workspace, api, doors, model, spare, monkeypatch):
    api.patch("/models/fast", {"max_attempts": 1})
    model.default = BUSY

    def count():
        assert doors.anthropic.messages.count_tokens(model="fast", messages=HELLO).input_tokens

    for _ in range(4):
        doors.post("messages")
        count()
    end_rests(workspace, monkeypatch)
    count()

    [report] = api.get("/models/fast/health")["deployments"]
    assert (report["health"], report["attempts"], len(model.received)) == ("due", 3, 3)


def test_names_that_callers_make_up_leave_few_rows(workspace, api, doors, model, spare, monkeypatch):
    monkeypatch.setattr(health, "MOST_FAILING", 2)
    api.post("/models", {"name": "any", "provider": "local", "model": "gpt-*", "fallbacks": ["spare"]})
    counts = []

    for status in (404, 401):
        model.default = Answer("", status)
        for number in range(4):
            doors.post("messages", model=f"gpt-{number}")
        with workspace.scope():
            counts.append(FailingDeployment.objects.count())

    assert counts == [0, 2]


def test_a_pool_is_not_asked_to_compact_in_its_own_way(doors, pool_of):
    [server] = pool_of(1, kind="openai", model="gpt-6.2-sol")

    response = doors.post("responses", context_management=[{"type": "compaction", "compact_threshold": 1000}])

    assert (response.headers["X-Soit-Ignored"], b"compaction" in server.received[0].body) == (
        "context_management",
        False,
    )


def test_the_form_keeps_all_of_a_deployments_price(api):
    price = {"input": "3", "output": "15", "cache_read": "0.3", "cache_write": "3.75"}
    pool = api.patch("/models/fast", {"deployments": [deployment(price=price)]})
    url = f"/admin/llm/model/{pool['id']}/change/"
    fields = form_with(api, url, "kind")
    fields["deployments-model"][0] = "fast-2"

    api.pages.post(url, **fields)

    assert api.get("/models/fast")["deployments"] == [
        deployment(model="fast-2", price=price, weight=1, base_model=None)
    ]


def test_a_knowledge_bases_model_may_become_a_pool_of_itself_only(api):
    api.post("/models", {"name": "v", **deployment(model="a"), "base_model": "small", "kind": "embedding"})
    api.post("/knowledge-bases", {"name": "docs", "embedding_model": "v"})

    for change in ({"model": "b"}, {"deployments": [deployment(model="b")]}):
        assert "The vectors of" in api.refused("PATCH", "/models/v", change)["message"]
    assert api.patch("/models/v", {"deployments": [deployment(model=name) for name in "ba"]})["deployments"]


def deployment(provider="local", model="fast-1", **more):
    return {"provider": provider, "model": model, **more}


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        ({}, "This is required, unless it has deployments"),
        ({"deployments": [deployment()], "provider": "local", "model": "other"}, "Leave it out"),
        ({"deployments": [deployment(), deployment()]}, "the same provider and model"),
        ({"deployments": [deployment(weight=0)]}, "a weight above 0"),
        (
            {"deployments": [deployment(), deployment("locl")]},
            "deployments[1].provider: There is no provider",
        ),
        ({"deployments": [deployment(price={"input": 1})]}, "deployments[0].price.output"),
        ({"deployments": [deployment()], "kind": "image"}, "is no pool"),
        ({"deployments": [deployment(), deployment(model="b")], "kind": "embedding"}, "vectors must agree"),
        ({"deployments": [deployment(), deployment(model="b*")]}, "the same number"),
    ],
)
def test_a_pool_that_cannot_work_is_refused(api, given, hint):
    assert hint in api.refused("POST", "/models", {"name": "pool", **given})["message"]


def test_a_pool_survives_a_round_trip_and_keeps_its_providers(api, pool_of):
    pool_of(2, 1)
    before = api.get("/models/fast")
    manifest = {
        "soit": 1,
        "models": [{"name": "fast", "deployments": before["deployments"], "price": before["price"]}],
    }

    assert api.ok("PUT", "/models/fast", before)["updated_at"] == before["updated_at"]
    assert [change["action"] for change in api.post("/apply", manifest)["changes"]] == ["unchanged"]
    assert "used by model fast" in api.refused("DELETE", "/providers/p1")["message"]
    assert api.patch("/models/fast", {"provider": "local", "model": "fast-1"})["deployments"] == []
