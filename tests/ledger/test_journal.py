import pytest

from apps.core.db.leases import LeaseLost
from apps.ledger.commit.commits import Commit
from apps.ledger.models import Content, Run, Step
from apps.ledger.statuses import ENDED, MOVES, IllegalMove, Status
from tests.support.network import eventually
from tests.support.openai import calls, says

ORDER = {"order": "7"}


def test_a_resumed_run_repeats_no_recorded_step_and_the_stale_holder_records_nothing(
    workspace, api, model, shop, caplog
):
    model.will(calls(("refund", ORDER)), model.hang, says("From the second worker."))
    run = api.start()
    eventually(lambda: len(model.received) == 2)

    workspace.lapse(run)
    before = api.record(api.settled(run))
    model.release.set()
    eventually(lambda: "is left for another worker" in caplog.text)

    assert before["run"]["output"] == "From the second worker."
    assert api.record(run) == before
    assert len(shop.received) == 1
    assert model.received[1].body == model.received[2].body
    assert [cost["estimated"] for cost in before["costs"]] == [False, False, True, False]


def test_a_write_whose_holder_vanished_is_in_doubt_and_not_sent_again(workspace, api, model, shop):
    model.will(calls(("refund", ORDER)))
    shop.will(shop.hang)
    run = api.start()
    eventually(lambda: shop.received)

    workspace.lapse(run)

    assert api.settled(run)["status"] == "paused"
    assert len(shop.received) == 1


def test_a_resumed_run_sees_the_tools_as_they_were_when_it_started(workspace, api, model):
    model.will(model.hang)
    run = api.start()
    eventually(lambda: model.received)

    api.patch("/tools/refund", {"description": "Changed meanwhile."})
    workspace.lapse(run)

    assert api.settled(run)["status"] == "succeeded"
    assert model.received[0].body == model.received[1].body


def test_a_step_that_differs_from_its_record_stops_the_run(workspace, api, model):
    model.will(calls(("lookup", ORDER)), model.hang)
    run = api.start()
    eventually(lambda: len(model.received) == 2)
    with workspace.scope():
        Step.objects.filter(key="turn-1/tool-1").update(request_hash="other")

    workspace.lapse(run)

    assert api.settled(run)["error"]["code"] == "JOURNAL_MISMATCH"
    assert len(model.received) == 2


def test_a_run_whose_content_is_gone_says_so(workspace, api, model):
    model.will(model.hang)
    run = api.start()
    eventually(lambda: model.received)
    with workspace.scope():
        Content.objects.all().delete()

    workspace.lapse(run)

    assert api.settled(run)["error"]["code"] == "SNAPSHOT_MISSING"


def test_a_commit_under_an_old_epoch_is_refused(workspace, api, model):
    model.will(model.hang)
    started = api.start()
    eventually(lambda: model.received)

    with workspace.scope():
        run = Run.objects.get(id=started["id"])
        run.lease_epoch -= 1
        commit = Commit(run)
        commit.move(run, Status.PAUSED)
        with pytest.raises(LeaseLost):
            commit.apply()

    assert api.get(f"/runs/{run.id}")["status"] == "running"


def test_a_holder_renews_its_lease_through_a_slow_call(workspace, api, model, settings):
    settings.SOIT_LEASE_SECONDS = 3
    model.will(model.hang)
    run = api.start()
    eventually(lambda: model.received)

    with workspace.scope():
        first = Run.objects.get().lease_expires_at
        eventually(lambda: Run.objects.get().lease_expires_at > first)
    model.release.set()

    assert api.settled(run)["status"] == "succeeded"
    assert len(model.received) == 1


def test_an_ended_run_never_moves():
    assert not ENDED & MOVES.keys()
    run = Run(status=Status.SUCCEEDED)
    with pytest.raises(IllegalMove):
        Commit(run).move(run, Status.RUNNING)
