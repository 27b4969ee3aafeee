from decimal import Decimal

import pytest

from tests.chaos.fleet import Fleet
from tests.chaos.reckoning import reckon
from tests.chaos.storm import storm

pytestmark = [pytest.mark.chaos, pytest.mark.lengthy, pytest.mark.timeout(900)]

WRITES = 200


def assert_all_kinds_were_done(people):
    deeds = people.deeds + people.owner.deeds
    kinds = "start a workflow", "write over mcp", "ask a model", "add a document", "approve", "retry"
    assert [
        kind
        for kind in (*kinds, "be refused by the allowance", "write locally", "run a model's call")
        if not deeds[kind]
    ] == []
    assert people.succeeded


@pytest.mark.postgres
@pytest.mark.redis
def test_a_short_storm_on_the_production_shape(tmp_path):
    with Fleet(tmp_path, lease=6, webs=2, workers=3, clocks=2) as fleet:
        found, people, _ = storm(fleet, seed=1, writes=WRITES, faults=4, calm_seconds=3)

    assert found.problems == {}
    assert found.recoveries > 0
    assert_all_kinds_were_done(people)


def test_a_short_storm_on_the_embedded_shape_and_a_reckoning_that_can_fail(tmp_path, monkeypatch):
    with Fleet(tmp_path, lease=6) as fleet:
        found, people, world = storm(fleet, seed=1, writes=WRITES, faults=1, calm_seconds=10)

        fleet.lease = -1
        world.effects[:] = [("thrifty", key) for key in range(1000)]
        world.large.append("unasked")
        people.started.append("run_lost")
        people.succeeded.append("run_lost")
        people.documents = {"lost": "doc_lost"}
        monkeypatch.setattr(people.owner, "spent_of_allowance", lambda: Decimal(0))
        doctored = reckon(fleet, world, people)

    assert found.problems == {}
    assert found.writes >= WRITES
    assert_all_kinds_were_done(people)
    assert set(doctored.problems) == {
        "duplicate_writes",
        "unknown_writes",
        "invented_writes",
        "unapproved_writes",
        "stuck_runs",
        "lost_answers",
        "lost_documents",
        "overspent_budgets",
        "miscounted_budgets",
        "slowest_recovery_seconds",
        "slowest_start_seconds",
    }
