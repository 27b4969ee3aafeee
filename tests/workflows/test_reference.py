"""Random graphs, with their workers cut off at random points, end as the reference interpreter says."""

import os
import random
from collections import Counter
from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F
from django.utils import timezone

from apps.ledger.models import Run
from apps.ledger.worker.sweeper import wake_stalled_runs
from tests.support import sweeps
from tests.support.graphs import orders
from tests.support.network import eventually
from tests.support.upstream import Answer
from tests.workflows.reference import INNER, Failed, interpret, random_graph, without_plans

SEEDS = range(int(os.environ.get("WORKFLOW_SEEDS", "12" if sweeps.WHOLE else "6")))


def crash(workspace):
    """The holders are fenced off wherever they are, and their runs are taken over from the ledger."""
    with workspace.scope():
        held = Run.objects.filter(lease_expires_at__isnull=False, lapses__lt=2)
        # One at a time: a single statement would lock parents and children in any order, and could deadlock.
        count = sum(
            held.filter(id=run_id).update(
                lease_epoch=F("lease_epoch") + 1,
                lease_expires_at=timezone.now() - timedelta(seconds=5),
                woken_at=None,
            )
            for run_id in held.values_list("id", flat=True)
        )
    wake_stalled_runs()
    return count


def see_through(workspace, api, shop, run, luck):
    """As people would, whose decisions are spelled in what they are asked."""
    while (
        not (run := api.get(f"/runs/{run['id']}?wait={luck.uniform(0, 0.15):.3f}"))["ended_at"]
        or api.in_doubt()
    ):
        if luck.random() < 0.3:
            crash(workspace)
        for asked in api.pending():
            decision = "reject" if asked["arguments"]["message"].startswith("bad") else "approve"
            assert api.send("POST", f"/approvals/{asked['id']}/{decision}").status_code in (200, 409)
        for call in api.in_doubt():
            order = call["arguments"]["order"]
            # A request that has left may still be on its way.
            if eventually(lambda order=order: order in orders(shop)):
                outcome = "fail" if order.startswith("bad") else "happened"
                api.post(f"/tool-calls/{call['id']}/resolve", {"outcome": outcome})
    return run


def plainly(output):
    if isinstance(output, list):
        return list(map(plainly, output))
    if isinstance(output, dict):
        return "failed" if "error" in output else {name: plainly(part) for name, part in output.items()}
    return output


@pytest.mark.sweep
@pytest.mark.parametrize("seed", SEEDS)
def test_a_crashed_run_ends_as_the_reference_says(workspace, api, shop, seed):
    luck, expected = random.Random(seed), []
    built = random_graph(luck)

    def answer(request):
        if random.Random(f"{seed} {request.path}").random() < 0.25:
            crash(workspace)
            connection.close()
        return Answer({}, 422 if "/bad" in request.path else 200)

    shop.default = answer
    api.apply(workflows=[{"name": "inner", **INNER}, {"name": "flow", **without_plans(built)}])

    run = see_through(workspace, api, shop, api.flow(wait=0), luck)

    try:
        output = interpret(built, expected)
    except Failed as failure:
        assert run["error"]["message"].split()[2] in failure.args  # noqa: PT017
        assert Counter(orders(shop)) <= Counter(expected)
    else:
        assert (run["error"], plainly(run["output"])) == (None, output)
        assert sorted(orders(shop)) == sorted(expected)
    replayed = api.ended(api.steer(run, "replay", mode="recorded"))
    assert (replayed["status"], replayed["output"]) == (run["status"], run["output"]), replayed["error"]
    assert replayed["diverged_at"] is None
    assert api.failed_evidence(run) == []
