from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction

from apps.ledger.actions import control, reruns
from apps.ledger.labels import Labels
from apps.ledger.models import Content, Run, Step
from tests.support.network import eventually
from tests.support.openai import calls, ending, says, streams
from tests.support.upstream import DROP, Answer

ORDER = {"order": "7"}
REFUND = calls(("refund", ORDER))
BAD_REQUEST = Answer({"error": {"message": "No."}}, 400)


@pytest.fixture
def failed(api, model):
    """It made a write, and then its model failed."""
    model.will(REFUND, BAD_REQUEST)
    return api.run("Refund " + "7 " * 50_000, end_user="customer-1")


def inherited(api, run):
    return [step["key"] for step in api.record(run)["steps"] if step["source_step_id"]]


def test_a_retry_goes_on_from_the_failure_with_the_whole_input(api, model, shop, failed):
    retry = api.steer(failed, "retry")

    assert (retry["status"], retry["source_run_id"], retry["attempt_no"]) == ("succeeded", failed["id"], 2)
    assert (retry["input"], retry["end_user"]) == (failed["input"], "customer-1")
    assert (len(shop.received), len(model.received)) == (1, 3)
    assert model.received[2].body == model.received[1].body
    assert inherited(api, retry) == ["turn-1/model", "turn-1/tool-1"]
    assert retry["cost"] == "0.0002"
    assert api.failed_evidence(retry) == []
    assert api.get(f"/runs/{failed['id']}") | {"idempotent_replay": False} == failed


def test_a_run_has_one_retry_even_when_many_ask_at_once(api, failed):
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: api.send("POST", f"/runs/{failed['id']}/retry"), range(6)))

    [retry] = api.all(f"/runs?source_run_id={failed['id']}")
    assert sorted(answer.status_code for answer in answers) == [202, *[409] * 5]
    assert {answer.json()["details"]["run_id"] for answer in answers if answer.is_error} == {retry["id"]}


def test_the_same_key_finds_the_same_retry(api, failed):
    first, second = (
        api.post(f"/runs/{failed['id']}/retry", headers={"Idempotency-Key": "k"}) for _ in range(2)
    )

    assert (first["id"], first["idempotent_replay"], second["idempotent_replay"]) == (
        second["id"],
        False,
        True,
    )


def test_a_retry_that_stopped_before_it_took_anything_over_loses_nothing(workspace, api, model, shop, failed):
    # In one transaction, so that no worker gets to it first.
    with workspace.scope(), transaction.atomic():
        started = reruns.retry(api.actor, Run.objects.get(), Labels())
        control.cancel(api.actor, started)
    second = {"id": started.id}
    assert api.steps(second) == []
    planned = api.post(f"/runs/{started.id}/replay?dry_run=true", {"mode": "live"})
    assert len(planned["writes"]) == 1

    third = api.steer(second, "retry")

    assert (third["status"], third["attempt_no"], len(shop.received)) == ("succeeded", 3, 1)


def test_a_failure_that_the_model_was_told_of_is_not_tried_again(api, model, shop):
    model.will(calls(("refund", ORDER), ("lookup", ORDER)), BAD_REQUEST)
    shop.default = Answer(status=422)

    assert api.steer(api.run(), "retry")["status"] == "succeeded"
    assert len(shop.received) == 2


@pytest.mark.parametrize(("status", "sent"), [(500, 1), (503, 2)])
def test_a_write_that_failed_as_its_run_was_canceled_goes_again_only_if_it_was_not_taken(
    api, model, shop, status, sent
):
    model.will(REFUND)
    shop.will(lambda request: (shop.release.wait(60), Answer(status=status))[1])
    run = api.start()
    eventually(lambda: shop.received)
    api.post(f"/runs/{run['id']}/cancel")
    shop.release.set()

    assert api.steer(api.settled(run), "retry")["status"] == "succeeded"
    assert len(shop.received) == sent
    assert len({request.headers["Idempotency-Key"] for request in shop.received}) == 1


def test_a_model_and_its_fallback_that_both_failed_are_both_tried_again(workspace, api, model):
    api.post("/models", {"name": "spare", "provider": "local", "model": "spare-1"})
    api.patch("/models/fast", {"fallbacks": ["spare"]})
    workspace.publish()
    model.will(Answer(status=401), Answer(status=401))

    assert api.steps(api.steer(api.run(), "retry")) == [("turn-1/model", "model:fast", "succeeded")]


def test_an_answer_that_could_not_be_used_is_asked_for_again(api, model):
    model.will(streams(*ending("length")))

    assert api.steer(api.run(), "retry")["output"] == "Done."


@pytest.mark.parametrize(("outcome", "sent"), [("happened", 1), ("fail", 1), ("resend", 2)])
@pytest.mark.parametrize("agent", ["support", "boss"])
def test_a_retry_waits_for_a_doubt_and_then_acts_on_its_answer(
    workspace, api, model, shop, agent, outcome, sent
):
    workspace.add_boss()
    model.will(*[calls(("support", {"input": "Refund 7"}))] * (agent == "boss"), REFUND)
    shop.will(DROP)
    run = api.steer(api.run(agent=agent), "cancel")
    assert api.refused("POST", f"/runs/{run['id']}/retry")["code"] == "TOOL_CALL_IN_DOUBT"

    key = api.resolve(outcome)["idempotency_key"]
    retry = api.steer(run, "retry")

    assert retry["status"] == "succeeded"
    assert [request.headers["Idempotency-Key"] for request in shop.received] == [key] * sent
    assert api.failed_evidence(retry) == []


def test_a_child_goes_on_where_it_stopped_on_the_version_that_it_had(workspace, api, model, shop):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Refund 7"})), REFUND, model.hang)
    run = api.start(agent="boss")
    eventually(lambda: len(model.received) == 3)
    api.steer(run, "cancel")
    workspace.publish(instructions="Changed.")
    [old] = api.all(f"/runs?parent_run_id={run['id']}")
    assert api.refused("POST", f"/runs/{old['id']}/retry")["details"]["run_id"] == run["id"]

    retry = api.steer(run, "retry")

    [child] = api.all(f"/runs?parent_run_id={retry['id']}")
    assert (retry["status"], child["source_run_id"], child["version"]) == ("succeeded", old["id"], 1)
    assert len(shop.received) == 1


def test_a_child_that_had_finished_is_not_run_again(workspace, api, model, shop):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Refund 7"})), REFUND, says("Refunded."), BAD_REQUEST)

    retry = api.steer(api.run(agent="boss"), "retry")

    assert (retry["status"], len(shop.received), len(api.all("/runs"))) == ("succeeded", 1, 3)
    assert api.failed_evidence(retry) == []


def test_a_retry_takes_its_sources_place_in_the_thread(api, model, failed):
    assert api.steer(failed, "retry")["thread_id"] == failed["thread_id"]

    api.run("Thanks", thread_id=failed["thread_id"])

    roles = [message["role"] for message in model.received[-1].json["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]


def test_a_retry_acts_for_whoever_asked_and_outside_anothers_thread(workspace, failed):
    admin = workspace.member("admin")

    retry = admin.steer(failed, "retry")

    assert (retry["status"], retry["principal"], retry["thread_id"]) == ("succeeded", admin.email, None)


def test_nobody_retries_a_turn_once_its_thread_has_moved_on(workspace, api, model, shop):
    model.will(BAD_REQUEST, REFUND)
    first = api.run("Refund 7")
    second = api.run("Refund 7", thread_id=first["thread_id"])

    for member in (api, workspace.member("admin")):
        error = member.refused("POST", f"/runs/{first['id']}/retry")
        assert (error["code"], error["details"]["run_id"]) == ("CONFLICT", second["id"])
    assert (len(shop.received), len(api.all("/runs"))) == (1, 2)


def test_a_retry_outside_the_thread_is_not_retried_once_the_thread_has_moved_on(workspace, api, model):
    model.will(BAD_REQUEST, BAD_REQUEST)
    admin, first = workspace.member("admin"), api.run()
    outside = admin.steer(first, "retry")

    api.run(thread_id=first["thread_id"])

    assert "moved on" in admin.refused("POST", f"/runs/{outside['id']}/retry")["message"]


def test_a_call_is_not_marked_for_resending_once_its_thread_has_moved_on(api, model, shop):
    model.will(REFUND)
    shop.will(DROP)
    first = api.steer(api.run(), "cancel")
    api.run(thread_id=first["thread_id"])
    [call] = api.in_doubt()

    error = api.refused("POST", f"/tool-calls/{call['id']}/resolve", {"outcome": "resend"})

    assert "cannot be retried" in error["message"]


def test_only_a_key_that_may_intervene_retries_anothers_run(workspace, api, model):
    model.will(BAD_REQUEST)
    run = workspace.member("dev").run()

    assert api.with_key("write").refused("POST", f"/runs/{run['id']}/retry")["code"] == "FORBIDDEN"


def test_a_live_replay_lists_the_writes_that_a_retry_went_on_to_make(api, model):
    model.will(BAD_REQUEST, REFUND)
    api.steer(run := api.run(), "retry")

    assert len(api.post(f"/runs/{run['id']}/replay?dry_run=true", {"mode": "live"})["writes"]) == 1


@pytest.mark.parametrize("gone", [Run, Step])
@pytest.mark.parametrize(("action", "body"), [("retry", {}), ("replay", {"mode": "recorded"})])
def test_a_hole_in_the_record_is_reported_and_starts_nothing(workspace, api, failed, gone, action, body):
    with workspace.scope():
        row = gone.objects.order_by("id").first()
        Content.objects.filter(digest=row.input_digest if gone is Run else row.output_digest).delete()

    assert api.refused("POST", f"/runs/{failed['id']}/{action}", body)["code"] == "SNAPSHOT_MISSING"
    assert len(api.all("/runs")) == 1


def test_what_has_no_retry_says_why(api, model, shop, failed):
    shop.will(Answer(status=500))
    direct = {"id": api.invoke("refund", ORDER).json()["run_id"]}
    recorded = api.steer(failed, "replay", mode="recorded")
    model.will(says("Fine."), model.hang)

    for run in (direct, recorded, api.run(), api.start()):
        assert api.refused("POST", f"/runs/{run['id']}/retry")["code"] == "CONFLICT"
    api.ok("DELETE", "/agents/support")
    assert "deleted" in api.refused("POST", f"/runs/{failed['id']}/retry")["message"]


def test_an_idempotent_call_that_a_person_failed_stays_failed(api, model, shop):
    api.patch("/tools/refund", {"effect": "idempotent", "max_attempts": 1})
    model.will(REFUND)
    shop.will(DROP)
    run = api.steer(api.run(), "cancel")
    api.resolve("fail")

    assert (api.steer(run, "retry")["status"], len(shop.received)) == ("succeeded", 1)


def test_a_child_whose_agent_was_replaced_is_not_started_afresh(workspace, api, model, shop):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Refund 7"})), REFUND, model.hang)
    run = api.start(agent="boss")
    eventually(lambda: len(model.received) == 3)
    api.steer(run, "cancel")
    workspace.publish("boss", agents=[])
    api.ok("DELETE", "/agents/support")
    api.apply(agents=[{"name": "support", "model": "fast", "tools": ["refund"]}])

    assert api.steer(run, "retry")["error"]["code"] == "JOURNAL_MISMATCH"
