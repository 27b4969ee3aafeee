"""How each of a model's deployments is doing: its health now, and its share and latency in recent calls."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db import models
from django.utils import timezone

from apps.ledger.models import Step
from apps.ledger.outcomes import AttemptResult
from apps.llm import names
from apps.llm.models import Model
from apps.policy.models import FailingDeployment

#: The figures are of so many of the model's calls, among so many of the workspace's latest steps.
RECENT_CALLS, RECENT_STEPS = 1000, 20_000


class Health(models.TextChoices):
    HEALTHY = "healthy"
    FAILING = "failing"
    RESTING = "resting"
    DUE = "due", "To be tried again"
    UNWATCHED = "unwatched", "Not watched"


@dataclass
class DeploymentReport:
    provider: str
    model: str
    weight: int
    #: It is in a pool or has a fallback, so its failures are counted.
    is_watched: bool
    failing: FailingDeployment | None
    attempts: int = 0
    #: Of each attempt that succeeded, from its start to the end of its answer.
    seconds: list[float] = field(default_factory=list)
    #: Of the model's answers, from 0 to 1. None if it has given none.
    share: float | None = None

    @property
    def health(self) -> Health:
        if self.failing is None:
            return Health.HEALTHY if self.is_watched else Health.UNWATCHED
        if self.failing.resting_until is None:
            return Health.FAILING
        return Health.RESTING if self.failing.resting_until > timezone.now() else Health.DUE

    @property
    def resting_until(self) -> datetime | None:
        return self.failing.resting_until if self.failing and self.health == Health.RESTING else None

    @property
    def reason(self) -> str:
        return self.failing.reason if self.failing else ""

    @property
    def failed_attempts(self) -> int:
        return self.attempts - len(self.seconds)

    @property
    def median_ms(self) -> int | None:
        return round(1000 * statistics.median(self.seconds)) if self.seconds else None


def reports_on(model: Model) -> list[DeploymentReport]:
    """A model that passes names through has a report for each name that was sent lately."""
    is_watched, rows = (
        len(model.deployments) > 1 or bool(model.fallbacks),
        FailingDeployment.objects.filter(ref=model.ref),
    )
    # Another model's list of fallbacks may have rested it.
    failing = {
        row.key: row for row in (rows if is_watched else rows.filter(resting_until__gt=timezone.now()))
    }
    by_name = defaultdict(list)
    for attempts, ended_at, is_in_process in _recent_calls(model):
        if is_in_process and not model.provider.kind_class.runs_in_process:
            # SOIT itself estimated a count of tokens.
            continue
        for attempt in (one for one in attempts if one.get("outcome")):
            name = attempt.get("deployment") or ("" if model.deployments else model.as_deployment.name)
            has_answered = attempt["outcome"] == AttemptResult.SUCCEEDED and ended_at is not None
            began = datetime.fromisoformat(attempt["started_at"])
            by_name[name].append((ended_at - began).total_seconds() if has_answered else None)
    reports = []
    for one in _with_names_sent(model, list(by_name)):
        deployment = one.as_deployment
        seen = by_name[deployment.name]
        answered = [seconds for seconds in seen if seconds is not None]
        reports.append(
            DeploymentReport(
                one.provider.name,
                one.model,
                one.weight,
                is_watched,
                failing.get(deployment.key),
                len(seen),
                answered,
            )
        )
    if total := sum(len(report.seconds) for report in reports):
        for report in reports:
            report.share = len(report.seconds) / total
    return reports


def resting() -> list[tuple[Model, FailingDeployment]]:
    """Those that are resting now, but for any that a model no longer has."""
    rows = list(FailingDeployment.objects.filter(resting_until__gt=timezone.now()).order_by("ref", "name"))
    by_ref = {
        one.ref: one
        for one in Model.objects.filter(name__in=[row.ref.removeprefix("model:") for row in rows])
    }
    return [
        (model, row)
        for row in rows
        if (model := by_ref.get(row.ref))
        and row.key in [one.as_deployment.key for one in _with_names_sent(model, [row.name])]
    ]


def _recent_calls(model: Model) -> Iterable[tuple[Any, Any, Any]]:
    newest = Step.objects.order_by("-id")
    oldest_id = newest.values_list("id", flat=True)[RECENT_STEPS : RECENT_STEPS + 1].first() or ""
    return newest.filter(id__gt=oldest_id, target=model.ref).values_list(
        "attempts", "ended_at", "decisions__in_process"
    )[:RECENT_CALLS]


def _with_names_sent(model: Model, deployment_names: list[str]) -> list[Model]:
    if not model.passes_names_through:
        return model.deployed
    return [
        one.named(matched)
        for one in model.deployed
        for name in sorted(deployment_names)
        if (matched := names.matched_by(one.as_deployment.name, name))
    ]
