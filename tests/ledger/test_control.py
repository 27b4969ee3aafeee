"""Cancel, pause, resume and deadlines."""

import threading
import time

import pytest

from apps.core.db.leases import Lease
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Run
from apps.ledger.statuses import Status
from apps.ledger.worker import finish
from tests.support import openai
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.upstream import DROP, Answer

ORDER = {"order": "7"}


def start_with_a_write_in_flight(api, model, shop, **options):
    model.will(calls(("refund", ORDER)))
    shop.will(shop.hang)
    run = api.start(**options)
    eventually(lambda: shop.received)
    return run


def test_cancel_closes_a_model_stream_and_charges_an_estimate(api, model):
    closed = threading.Event()

    def endless():
        try:
            while not model.release.wait(0.02):
                yield openai.event(openai.delta(content="more "))
        finally:
            closed.set()

    model.will(lambda request: Answer(endless(), headers=openai.EVENT_STREAM))
    run = api.start()
    eventually(lambda: model.received)

    run = api.steer(run, "cancel")

    assert (run["status"], run["error"]["code"], run["cost_is_estimated"]) == ("canceled", "CANCELED", True)
    assert closed.wait(30)
    assert api.steps(run) == [("turn-1/model", "model:fast", "canceled")]
    assert list(api.events(run))[-1]["type"] == "run.canceled"
    assert len(model.received) == len(api.all("/audit-events?action=run.canceled")) == 1
    assert api.failed_evidence(run) == []


def test_cancel_waits_for_a_write_that_has_left_and_records_it(api, model, shop):
    run = start_with_a_write_in_flight(api, model, shop)

    asked = api.post(f"/runs/{run['id']}/cancel?wait=1.5")
    assert (asked["status"], asked["halting"]) == ("running", "canceled")
    shop.release.set()

    assert api.settled(run)["status"] == "canceled"
    assert [status for *_, status in api.steps(run)] == ["succeeded", "succeeded"]
    assert len(model.received) == 1


def test_a_canceled_run_keeps_its_doubt_in_the_inbox_and_never_changes(api, model, shop):
    model.will(calls(("refund", ORDER)))
    shop.will(DROP)
    run = api.post(f"/runs/{api.run()['id']}/cancel")
    events = list(api.events(run))
    assert run["status"] == "canceled"

    api.resolve("resend")

    assert api.get(f"/runs/{run['id']}?wait=1")["status"] == "canceled"
    assert (list(api.events(run)), len(shop.received)) == (events, 1)


def test_cancel_ends_a_wait_between_attempts(api, model, shop):
    model.will(calls(("lookup", ORDER)))
    shop.default = Answer(status=503, headers={"Retry-After": "59"})
    run = api.start()
    eventually(lambda: ("turn-1/tool-1", "tool:http:lookup", "retrying") in api.steps(run))

    assert api.steer(run, "cancel")["status"] == "canceled"
    assert len(shop.received) == 1


def test_cancel_flows_to_children_and_the_parent_ends_last(workspace, api, model, shop):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Refund 7"})))
    run = start_with_a_write_in_flight(api, model, shop, agent="boss")

    assert api.post(f"/runs/{run['id']}/cancel?wait=1")["status"] == "running"
    shop.release.set()

    parent, [child] = api.settled(run), api.all(f"/runs?parent_run_id={run['id']}")
    assert parent["status"] == child["status"] == api.steps(run)[1][2] == "canceled"
    assert child["ended_at"] <= parent["ended_at"]
    assert len(model.received) == 2


def test_a_parent_is_told_of_a_child_that_was_canceled_by_itself(workspace, api, model):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Wait"})), model.hang)
    run = api.start(agent="boss")
    eventually(lambda: len(model.received) == 2)

    api.steer(api.all(f"/runs?parent_run_id={run['id']}")[0], "cancel")

    assert api.settled(run)["status"] == "succeeded"
    assert "CANCELED" in model.received[-1].json["messages"][-1]["content"]


@pytest.mark.parametrize("agent", ["support", "boss"])
def test_a_paused_run_finishes_its_call_starts_no_other_and_resumes(workspace, api, model, shop, agent):
    workspace.add_boss()
    model.will(*[calls(("support", {"input": "Refund 7"}))] * (agent == "boss"))
    run = start_with_a_write_in_flight(api, model, shop, agent=agent)
    asked = len(model.received)

    api.post(f"/runs/{run['id']}/pause")
    shop.release.set()

    eventually(lambda: {found["status"] for found in api.all("/runs")} == {"paused"})
    assert api.settled(run)["waiting_on"]["reason"] == "paused"
    assert len(model.received) == asked
    assert api.steer(run, "resume")["output"] == "Done."
    assert len(shop.received) == 1
    assert api.failed_evidence(run) == []


def test_an_answer_does_not_undo_a_pause_and_a_resume_is_no_answer(api, model, shop):
    model.will(calls(("refund", ORDER)))
    shop.will(DROP)
    run = api.run()
    assert api.refused("POST", f"/runs/{run['id']}/resume")["code"] == "TOOL_CALL_IN_DOUBT"

    api.steer(run, "pause")
    api.resolve("resend")

    assert (api.settled(run)["status"], len(shop.received)) == ("paused", 1)
    assert (api.steer(run, "resume")["status"], len(shop.received)) == ("succeeded", 2)


def test_a_pause_that_is_lifted_at_once_loses_no_run(api, model, shop):
    model.will(*[calls(("lookup", ORDER))] * 6)
    run = api.start()

    while api.send("POST", f"/runs/{run['id']}/pause").is_success:
        api.send("POST", f"/runs/{run['id']}/resume")
        time.sleep(0.02)

    assert api.settled(run)["status"] == "succeeded"
    assert (len(model.received), len(shop.received)) == (7, 6)


def test_what_cannot_be_done_to_a_run_says_why(workspace, api, model):
    done, direct = api.run(), api.invoke("lookup", ORDER).json()
    model.will(model.hang)
    dev = workspace.member("dev")
    running = dev.start()

    for action in ("cancel", "pause", "resume"):
        assert "has ended" in api.refused("POST", f"/runs/{done['id']}/{action}")["message"]
        assert "direct call" in api.refused("POST", f"/runs/{direct['run_id']}/{action}")["message"]
    assert api.refused("POST", f"/runs/{running['id']}/resume")["code"] == "CONFLICT"
    assert api.refused("POST", f"/runs/{running['id']}/resume", {"input": "x"})["details"]["field"] == "input"
    assert [dev.steer(running, "cancel")["status"] for _ in range(2)] == ["canceled"] * 2


def test_a_deadline_stops_a_model_and_its_parent(workspace, api, model):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Wait"})))
    model.default = lambda request: (model.release.wait(60), DROP)[1]

    run = api.run(agent="boss", deadline_seconds=2)

    assert (run["status"], run["error"]["code"]) == ("expired", "DEADLINE_EXCEEDED")
    assert {found["status"] for found in api.all("/runs")} == {"expired"}


def test_an_agents_deadline_ends_a_run_that_waits_for_a_person(workspace, api, model, shop):
    workspace.publish(deadline_seconds=3)
    model.will(calls(("refund", ORDER)))
    shop.will(DROP)
    run = api.run(deadline_seconds=3600)

    eventually(lambda: api.get(f"/runs/{run['id']}")["status"] == "expired")

    assert len(api.in_doubt()) == len(shop.received)
    assert api.get("/export")["agents"][0]["deadline_seconds"] == 3


@pytest.mark.parametrize("seconds", [0, -1, "soon", True, 1e12])
def test_a_bad_deadline_is_refused(api, seconds):
    error = api.refused("POST", "/agents/support/runs", {"input": "Hi", "deadline_seconds": seconds})

    assert error["details"]["field"] == "deadline_seconds"


def test_a_holder_that_pauses_after_the_run_was_resumed_leaves_it_due(workspace, api):
    api.post("/holds", {"agent": "support"})
    run = api.run()
    assert run["waiting_on"]
    with workspace.scope():
        # As if the holder had seen a pause, and had cleared the mark of its resume since.
        held = Run.objects.get(id=run["id"])
        finish.halt(Journal(Lease(held)), Status.PAUSED)

    eventually(lambda: api.get(f"/runs/{run['id']}")["waiting_on"] == run["waiting_on"], 5)
