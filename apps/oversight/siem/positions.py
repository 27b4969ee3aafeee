"""A stream's place in each log that it covers.

A log's leaves are numbered without gaps under its lock, whatever the order in which their records committed.
So one position says exactly what has been sent.
"""

from bisect import bisect_left
from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet
from django.utils import timezone

from apps.core.scope import in_workspace, unscoped
from apps.observe.models import Leaf, Log
from apps.oversight.models import Cursor
from apps.tenancy.models import Workspace


class Position(NamedTuple):
    #: The first leaf that has not been sent in full.
    leaf: int = 0
    #: If that is a run, the id of the last of its findings that has been sent.
    after: str = ""


class Pause(NamedTuple):
    #: In a row.
    failures: int = 0
    #: In seconds since 1970.
    until: float = 0


class LogHead(NamedTuple):
    id: str
    workspace_id: str
    size: int


def covered_by(workspace: Workspace) -> QuerySet[Workspace]:
    """The workspaces whose events are sent by a stream that is defined in this one."""
    which = {"tenant_id": workspace.tenant_id} if workspace.is_management else {"id": workspace.id}
    return Workspace.objects.filter(**which)


def logs_of(workspaces: QuerySet[Workspace]) -> list[LogHead]:
    """Oldest first. Closed logs are among them, since a restore closes a log that may not have been sent."""
    with unscoped():
        logs = Log.objects.filter(workspace_id__in=workspaces.values("id")).order_by("id")
        return [LogHead(*row) for row in logs.values_list(*LogHead._fields)]


def position_in(cursor: Cursor, log_id: str) -> Position:
    return Position(*cursor.positions.get(log_id, ()))


def behind(cursor: Cursor, logs: list[LogHead]) -> list[LogHead]:
    return [log for log in logs if position_in(cursor, log.id).leaf < log.size]


def pause_in(cursor: Cursor, log_id: str) -> Pause:
    return Pause(*cursor.pauses.get(log_id, ()))


def ready(cursor: Cursor, logs: list[LogHead]) -> list[LogHead]:
    """Those that are behind and not paused."""
    now = timezone.now().timestamp()
    return [log for log in behind(cursor, logs) if pause_in(cursor, log.id).until <= now]


def first_sealed_since(log: LogHead, time: datetime) -> Position:
    def is_since(index: int) -> bool:
        return Leaf.objects.filter(log_id=log.id, index=index, created_at__gte=time).exists()

    with in_workspace(log.workspace_id):
        return Position(bisect_left(range(log.size), True, key=is_since))
