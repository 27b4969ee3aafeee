"""Which deployments are resting. The database has that for all processes, and each keeps a recent copy."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from apps.audit import services as audit
from apps.core.db.locks import lock_names
from apps.core.db.reads import read
from apps.core.db.statements import CompiledQuery
from apps.core.loop import in_database
from apps.core.scope import current_workspace_id
from apps.policy.deployments import Deployment
from apps.policy.models import FailingDeployment

FAILURES_TO_REST = 3
#: Each failed probe doubles a rest, up to the second figure.
FIRST_REST_SECONDS, LONGEST_REST_SECONDS = 30, 300
LONGEST_RETRY_AFTER_SECONDS = 3600
#: In one workspace. Further deployments' failures are not counted.
MOST_FAILING = 500
#: How soon a process learns what another has seen.
REFRESH_SECONDS = 0.25

_FAILING = CompiledQuery(lambda: FailingDeployment.objects.values_list("key", "resting_until"), 0)


class Probe(NamedTuple):
    """The right to make the one attempt that may bring a deployment back."""

    key: str
    #: Other calls keep away until then, in case the attempt's process dies.
    until: datetime


@dataclass
class _Copy:
    #: By the key of each deployment whose last attempt failed. None if it has not been rested.
    resting_until: dict[str, datetime | None] = field(default_factory=dict)
    read_at: float = 0
    #: Raised by this process's own changes, which a read that began before them must not undo.
    version: int = 0

    def note(self, key: str, until: datetime | None) -> None:
        self.resting_until, self.version = {**self.resting_until, key: until}, self.version + 1

    def forget(self, key: str) -> None:
        self.resting_until = {other: until for other, until in self.resting_until.items() if other != key}
        self.version += 1


#: By workspace. Changed on the event loop only.
_copies: dict[str, _Copy] = defaultdict(_Copy)


def rest_of(deployment: Deployment) -> datetime | None:
    """When its rest ends or ended, until a probe has brought it back."""
    return _copies[current_workspace_id()].resting_until.get(deployment.key)


def is_resting(deployment: Deployment) -> bool:
    return (until := rest_of(deployment)) is not None and until > timezone.now()


async def refresh() -> None:
    copy = _copies[current_workspace_id()]
    if time.monotonic() - copy.read_at < REFRESH_SECONDS:
        return
    copy.read_at, version = time.monotonic(), copy.version
    rows = await read(_FAILING)
    if copy.version == version:
        copy.resting_until = dict(rows)


async def claim_probe(deployment: Deployment, seconds: float) -> Probe | None:
    """None if another call has claimed it."""
    copy, now = _copies[current_workspace_id()], timezone.now()
    probe = Probe(deployment.key, now + timedelta(seconds=seconds))
    copy.note(probe.key, probe.until)
    due = FailingDeployment.objects.filter(key=probe.key, resting_until__lte=now)
    if await in_database(due.update, resting_until=probe.until):
        return probe
    copy.read_at = 0
    return None


async def release(probe: Probe) -> None:
    """For a probe that showed nothing, so that the next call makes another."""
    claimed = FailingDeployment.objects.filter(key=probe.key, resting_until=probe.until)
    if await in_database(claimed.update, resting_until=(now := timezone.now())):
        _copies[current_workspace_id()].note(probe.key, now)


async def note_answer(deployment: Deployment) -> None:
    if deployment.key in (copy := _copies[current_workspace_id()]).resting_until:
        await in_database(_recover, deployment)
        copy.forget(deployment.key)


async def note_failure(
    deployment: Deployment, reason: str, retry_after: float | None, *, is_probe: bool
) -> None:
    until = await in_database(_count_failure, deployment, reason, retry_after, is_probe)
    _copies[current_workspace_id()].note(deployment.key, until)


@transaction.atomic
def _recover(deployment: Deployment) -> None:
    lock_names([f"health of {deployment.key}"])
    for row in FailingDeployment.objects.filter(key=deployment.key):
        if row.resting_until is not None:
            audit.record(audit.SYSTEM, "deployment.recovered", row, {"model": row.ref})
        row.delete()


@transaction.atomic
def _count_failure(
    deployment: Deployment, reason: str, retry_after: float | None, is_probe: bool
) -> datetime | None:
    lock_names([f"health of {deployment.key}"])
    row = FailingDeployment.objects.filter(key=deployment.key).first() or FailingDeployment(
        key=deployment.key, ref=deployment.ref, name=deployment.name
    )
    if row._state.adding and not _make_room():
        return None
    was_rested, now = row.resting_until is not None, timezone.now()
    row.failures, row.failed_probes, row.reason = row.failures + 1, row.failed_probes + is_probe, reason
    seconds = min(retry_after or 0, LONGEST_RETRY_AFTER_SECONDS)
    # The attempts that were in flight when a rest began do not lengthen it.
    if not seconds and (is_probe or (row.failures >= FAILURES_TO_REST and not was_rested)):
        seconds = min(FIRST_REST_SECONDS * 2 ** min(row.failed_probes, 10), LONGEST_REST_SECONDS)
    if seconds:
        until = now + timedelta(seconds=seconds)
        row.resting_until = until if is_probe else max(until, row.resting_until or until)
    row.save()
    if row.resting_until is not None and not was_rested:
        audit.record(
            audit.SYSTEM, "deployment.rested", row, {"model": row.ref, "reason": reason, "seconds": seconds}
        )
    return row.resting_until


def _make_room() -> bool:
    """Callers choose the names that a model passes through, and a deleted model's rows are never cleared."""
    now = timezone.now()
    FailingDeployment.objects.filter(created_at__lt=now - timedelta(days=1)).exclude(
        resting_until__gt=now
    ).delete()
    return FailingDeployment.objects.count() < MOST_FAILING
