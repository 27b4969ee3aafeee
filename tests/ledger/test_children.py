"""Child runs, through an executor of a kind that only these tests have."""

import pytest
from django.db import transaction

from apps.ledger.actions.start import start_run
from apps.ledger.journal import executors
from apps.ledger.labels import Labels
from apps.ledger.models import Run, Subject
from apps.ledger.subjects.versions import publish_version
from apps.ledger.worker.children import MAX_DEPTH, call_child
from tests.support.network import eventually


async def delegate(journal):
    outcome = await call_child(journal, "only", journal.input, journal.input, str)
    if outcome.error:
        raise outcome.error
    return outcome.result


executors.register("delegate", executors.Executor(lambda run, _: None, delegate, lambda run, given: given))


@pytest.fixture
def start_parent(workspace):
    def start(ref):
        with workspace.scope():
            actor = workspace.owner.actor
            with transaction.atomic():
                subject = Subject.objects.create(kind="delegate", name="parent")
                publish_version(actor, subject, {"allowlist": ["agent:support", "delegate:parent"]})
            return {"id": start_run(actor, subject, ref, Labels(end_user="customer-1"), sandbox=True).id}

    return start


def test_a_parent_holds_no_lease_while_its_child_runs_and_then_gets_its_output_and_cost(
    workspace, api, model, start_parent
):
    model.will(model.hang)
    parent = start_parent("agent:support")
    eventually(lambda: api.get(f"/runs/{parent['id']}")["waiting_on"])
    with workspace.scope():
        assert Run.objects.get(id=parent["id"]).lease_expires_at is None

    model.release.set()

    parent = api.settled(parent)
    [child] = api.all(f"/runs?parent_run_id={parent['id']}")
    assert (parent["output"], parent["cost"]) == (child["output"], child["cost"]) == ("Done.", "0.0002")
    assert all(child[name] == parent[name] for name in ("principal_id", "sandbox", "end_user", "trace_id"))


def test_a_child_must_be_on_the_allowlist(api, start_parent):
    assert api.settled(start_parent("agent:other"))["error"]["code"] == "NOT_IN_ALLOWLIST"


def test_a_cycle_stops_at_the_depth_cap(api, start_parent):
    assert api.settled(start_parent("delegate:parent"))["status"] == "failed"
    assert len(api.all("/runs")) == MAX_DEPTH + 1


def test_child_evidence_fails_when_the_child_does_not_point_back(workspace, api, start_parent):
    def status():
        return next(
            item["status"] for item in api.settled(parent)["evidence"] if item["key"] == "child_workflow"
        )

    parent = start_parent("agent:support")
    assert status() == "pass"

    with workspace.scope():
        Run.objects.filter(parent_id=parent["id"]).update(parent=None)

    assert status() == "fail"
