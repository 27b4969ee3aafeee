"""Compares and summarises a report's candidate and baseline results. No I/O."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from apps.core.errors import Code
from apps.evals.facts import total
from apps.evals.models import UNDECIDED, Result

State = Result.State
CHANGES = ("regressed", "fixed", "unchanged")


@dataclass(frozen=True)
class Pair:
    candidate: Result
    baseline: Result | None

    @property
    def name(self) -> str:
        return str(self.candidate.name)

    @property
    def is_model_judged(self) -> bool:
        return any(check["model_judged"] for check in self.candidate.checks)

    @property
    def change(self) -> str | None:
        """One of `CHANGES`, or None unless both the candidate and the baseline have a verdict."""
        if self.baseline is None or {self.candidate.status, self.baseline.status} & set(UNDECIDED):
            return None
        if self.baseline.status == State.ERROR or (self.candidate.error or {}).get("code") == Code.CANCELED:
            return None
        now, before = self.candidate.status == State.PASSED, self.baseline.status == State.PASSED
        return "unchanged" if now == before else "fixed" if now else "regressed"


def pairs_of(results: Iterable[Result]) -> list[Pair]:
    found = {(result.position, result.is_baseline): result for result in results}
    places = sorted(position for position, is_baseline in found if not is_baseline)
    return [Pair(found[place, False], found.get((place, True))) for place in places]


def summary_of(pairs: Sequence[Pair]) -> dict[str, Any]:
    changes = Counter(pair.change for pair in pairs)
    candidates = [pair.candidate for pair in pairs]
    baselines = [pair.baseline for pair in pairs if pair.baseline]
    return {
        "cases": len(pairs),
        "regressed": changes["regressed"],
        "fixed": changes["fixed"],
        "candidate": _side(candidates),
        "baseline": _side(baselines) if baselines else None,
        "judge_cost": total([result.judge_cost for result in (*candidates, *baselines)]),
    }


def _side(results: Sequence[Result]) -> dict[str, Any]:
    counts = Counter(str(result.status) for result in results)
    times = [result.latency_ms for result in results if result.latency_ms is not None]
    return {
        "passed": counts[State.PASSED],
        "failed": counts[State.FAILED],
        "errors": counts[State.ERROR],
        "cost": total([result.cost for result in results]),
        "median_latency_ms": round(median(times)) if times else None,
        "max_latency_ms": max(times, default=None),
    }
