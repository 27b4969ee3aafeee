import pytest

from tests.chaos.fleet import Fleet
from tests.chaos.reckoning import reckon
from tests.chaos.storm import storm

pytestmark = [pytest.mark.chaos, pytest.mark.lengthy, pytest.mark.timeout(900)]


@pytest.mark.postgres
@pytest.mark.redis
def test_a_short_storm_on_the_production_shape(tmp_path):
    with Fleet(tmp_path, lease=6, webs=2, workers=3, clocks=2) as fleet:
        reckoning, deeds = storm(fleet, seed=1, jobs=120, calm_seconds=3)

    assert reckoning.problems == {}
    assert min(reckoning.writes - 120, fleet.faults.total() - 3, reckoning.recoveries, deeds["retry"]) > 0
    assert deeds["start a workflow"] > 10


def test_a_short_storm_on_the_embedded_shape_and_a_reckoning_that_can_fail(tmp_path):
    with Fleet(tmp_path, lease=6) as fleet:
        reckoning, _ = storm(fleet, seed=1, jobs=120, calm_seconds=10)
        fleet.lease = -1
        doctored = reckon(fleet, [("twice", "a"), ("twice", "b")], ["run_lost"])

    assert reckoning.problems == {}
    assert min(reckoning.writes - 120, fleet.faults.total()) > 0
    assert set(doctored.problems) == {
        "duplicate_writes",
        "unknown_writes",
        "invented_writes",
        "stuck_runs",
        "slowest_recovery_seconds",
        "slowest_start_seconds",
    }
