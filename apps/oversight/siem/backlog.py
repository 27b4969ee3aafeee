"""What a stream has still to send."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.db.models import Min
from django.utils import timezone

from apps.audit.models import AuditEvent
from apps.core.scope import in_workspace, unscoped
from apps.ledger.models import Run
from apps.observe.models import Leaf, Retention, Unsealed
from apps.observe.seal.records import in_batches
from apps.oversight.models import Cursor, SiemStream
from apps.oversight.siem.positions import behind, covered_by, logs_of, pause_in, position_in
from apps.policy import holds
from apps.tenancy.inheritance import workspace_in_scope
from apps.tenancy.models import Membership, Workspace

STATES = ("ok", "failing", "on_hold")


@dataclass(frozen=True)
class Status:
    state: str
    waiting_records: int
    lag_seconds: int
    delivered: int
    delivered_at: datetime | None
    rejected: int
    failures: int
    last_error: str
    last_error_at: datetime | None
    next_attempt_at: datetime | None


def status_of(stream: SiemStream) -> Status:
    cursor = Cursor.objects.select_related("workspace").get(stream=stream)
    waiting, lag = backlog_of(cursor)
    failures = failures_of(cursor)
    ends = (datetime.fromtimestamp(pause_in(cursor, log_id).until, UTC) for log_id in cursor.pauses)
    return Status(
        state="on_hold" if is_on_hold(cursor.workspace) else "failing" if failures else "ok",
        waiting_records=waiting,
        lag_seconds=lag,
        delivered=cursor.delivered,
        delivered_at=cursor.delivered_at,
        rejected=cursor.rejected,
        failures=failures,
        last_error=cursor.last_error,
        last_error_at=cursor.last_error_at,
        next_attempt_at=cursor.due_at if cursor.failures else min(ends, default=None),
    )


def failures_of(cursor: Cursor) -> int:
    """In a row: of the whole stream, or of the log that has had the most."""
    return max([cursor.failures, *(pause_in(cursor, log_id).failures for log_id in cursor.pauses)])


def backlog_of(cursor: Cursor) -> tuple[int, int]:
    """How many records wait, whether sealed or not, and the age in seconds of the oldest."""
    workspaces = covered_by(cursor.workspace)
    with unscoped():
        unsealed = Unsealed.objects.filter(workspace_id__in=workspaces.values("id"))
        waiting, times = unsealed.count(), [unsealed.aggregate(time=Min("created_at"))["time"]]
        for log in behind(cursor, logs_of(workspaces)):
            index = position_in(cursor, log.id).leaf
            waiting += log.size - index
            times += Leaf.objects.filter(log_id=log.id, index=index).values_list("created_at", flat=True)
    now = timezone.now()
    return waiting, int((now - min([now, *filter(None, times)])).total_seconds())


def is_on_hold(workspace: Workspace) -> bool:
    """Whether its streams wait after a restore, which may be only a drill. No other hold stops them."""
    with unscoped():
        held = holds.restored_workspaces()
        if held.filter(workspace_id=workspace.id).exists():
            return True
        # A tenant that has no admins gets no hold of its own. It waits until any workspace's is lifted.
        return (
            workspace.is_management
            and not Membership.objects.filter(workspace=workspace).exists()
            and not covered_by(workspace).exclude(id=workspace.id).exclude(id__in=held).exists()
        )


def unsent_among(record_ids: Collection[str], now: datetime) -> Iterator[str]:
    """The records of the workspace in scope that retention keeps, because a stream has yet to send them.

    A workspace's own streams keep none past the tenant's period, which the workspace cannot lengthen.
    """
    workspace = workspace_in_scope()
    own = list(Cursor.objects.only("positions"))
    with in_workspace(workspace.management_id):
        tenants = list(Cursor.objects.only("positions"))
        days = Retention.objects.values_list("records_days", flat=True).first()
    for batch in in_batches(list(record_ids)) if own or tenants else ():
        overdue = _older_among(batch, now - timedelta(days=days)) if days else set()
        for record_id, log_id, index in Leaf.objects.filter(id__in=batch).values_list("id", "log", "index"):
            cursors = tenants if record_id in overdue else [*tenants, *own]
            if any(position_in(cursor, log_id).leaf <= index for cursor in cursors):
                yield record_id


def _older_among(record_ids: list[str], time: datetime) -> set[str]:
    older = Run.objects.filter(ended_at__lt=time), AuditEvent.objects.filter(created_at__lt=time)
    return {one for rows in older for one in rows.filter(id__in=record_ids).values_list("id", flat=True)}
