"""Counts what each run adds to the metrics."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from django.db.models import Q
from django.utils import timezone

from apps.core.data import money
from apps.ledger.models import CostEntry, Run, Step, StepType
from apps.ledger.statuses import FAILURES, WAITING_FOR_A_PERSON, Status

_TARGET = Step._meta.get_field("target")

#: The shortest time bucket, in seconds.
FINEST = 300
#: Each bucket of the duration histogram is this many times longer than the one before.
_BUCKET_RATIO = 1.2
TOOK, REFUSED = "took:", "refused:"
#: Prefixes of the counters about a run itself. Other counters also count towards its ancestors.
OF_RUNS = ("runs", "ended", "failed", TOOK)
#: A parent takes its waiting child's status, so it is left out, or the wait would count twice.
WAITS_FOR_A_PERSON = Q(status__in=WAITING_FOR_A_PERSON, ended_at=None) & (
    Q(waiting_on__kind__isnull=True) | ~Q(waiting_on__kind="run")
)
_TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")


class Key(NamedTuple):
    start: datetime
    sandbox: bool
    lineage: str
    door: str
    principal_id: str
    key_line: str
    cost_center: str
    #: Names, separated by spaces.
    groups: str
    #: Empty for the run as a whole.
    target: str


Counts = Counter[str]
Part = tuple[Key, Counts]


def floored(time: datetime, grain: int) -> datetime:
    return datetime.fromtimestamp(time.timestamp() // grain * grain, UTC)


def of_runs(ids: Collection[str]) -> dict[str, list[Part]]:
    """Returns the counts of each run, by id. A run counts at its start, a call or a cost at its own time."""
    if not ids:
        return {}
    columns = ("id", "status", "created_at", "ended_at", *Key._fields[1:-1])
    found = Run.objects.filter(id__among=ids).values_list(*columns)
    runs: dict[str, Any] = {row[0]: (*row, " ".join(groups)) for *row, groups in found}
    counted: dict[str, dict[tuple[datetime, str], Counts]] = {one: defaultdict(Counter) for one in runs}
    targets: dict[str, set[str]] = {one: {""} for one in runs}

    def count(
        run_id: str, time: datetime, target: str, counts: dict[str, int], *, in_both: bool = True
    ) -> None:
        for each in {target, ""} if in_both else {target}:
            counted[run_id][floored(time, FINEST), each].update({name: n for name, n in counts.items() if n})

    steps = Step.objects.filter(run_id__among=list(runs)).exclude(type=StepType.NODE)
    for run_id, target, status, gate, attempts, created_at, ended_at in steps.values_list(
        "run_id", "target", "status", "refused_at", "attempts", "created_at", "ended_at"
    ):
        # A model may invent any number of tool names, so unknown tools get no rollup of their own.
        target = "" if _TARGET.is_content(target) else target
        targets[run_id].add(target)
        is_sent = bool(attempts)
        calls = {"calls": is_sent, "failed_calls": is_sent and status in FAILURES, REFUSED + gate: bool(gate)}
        count(run_id, created_at, target, {name: int(flag) for name, flag in calls.items()})
        if attempts and ended_at:
            took = duration_bucket(datetime.fromisoformat(attempts[-1]["started_at"]), ended_at)
            count(run_id, created_at, target, {took: 1}, in_both=False)
    for run_id, source, amount, quantities, created_at in CostEntry.objects.filter(
        run_id__among=list(runs)
    ).values_list("run_id", "source", "amount", "quantities", "created_at"):
        cost = {
            "cost": int((amount or Decimal(0)).scaleb(money.PLACES)),
            "unpriced": int(amount is None),
            "tokens": sum(quantities.get(name, 0) for name in _TOKENS),
        }
        count(run_id, created_at, source, cost)
    unended_ids = [run_id for run_id, _, _, ended_at, *_ in runs.values() if ended_at is None]
    waiting = set(Run.objects.filter(WAITS_FOR_A_PERSON, id__among=unended_ids).values_list("id", flat=True))
    for run_id, status, created_at, ended_at, *_ in runs.values():
        for target in targets[run_id]:
            whole = {"runs": 1, "ended": int(bool(ended_at)), "failed": int(status in FAILURES)}
            count(run_id, created_at, target, whole, in_both=False)
            if run_id in waiting:
                count(run_id, timezone.now(), target, {"waiting": 1}, in_both=False)
        if ended_at and status != Status.CANCELED:
            count(run_id, created_at, "", {duration_bucket(created_at, ended_at): 1})
    return {
        run_id: [
            (Key._make((start, *runs[run_id][4:], target)), counts)
            for (start, target), counts in parts.items()
        ]
        for run_id, parts in counted.items()
    }


def percentile(counts: Counts, share: float) -> int | None:
    """Estimates a percentile of the durations, in milliseconds, to within 10%."""
    buckets = sorted((int(name[len(TOOK) :]), n) for name, n in counts.items() if name.startswith(TOOK))
    left = math.ceil(share * sum(n for _, n in buckets))
    for number, n in buckets:
        if (left := left - n) <= 0:
            return round(_BUCKET_RATIO**number)
    return None


def bucket_floor_ms(milliseconds: int) -> int:
    """Returns the shortest duration in the histogram bucket that is centred on `milliseconds`."""
    return int(milliseconds / math.sqrt(_BUCKET_RATIO))


def duration_bucket(start: datetime, end: datetime) -> str:
    return f"{TOOK}{round(math.log(max((end - start).total_seconds() * 1000, 1), _BUCKET_RATIO))}"
