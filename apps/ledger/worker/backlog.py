"""The queue of runs, as the database has it: which workspaces wait for a worker, and each one's next run.

No query here reads more of a workspace's queue than its head, so a long queue costs no more than a short one.
"""

import logging
import time
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.functions import Now

from apps.core.db import leases, outages, statements
from apps.core.db.statements import CompiledQuery, Statement, UnscopedCompiledQuery
from apps.core.scope import current_workspace_id
from apps.ledger.journal.journal import Journal
from apps.ledger.models import SubjectVersion
from apps.ledger.models.runs import QUEUED, Run
from apps.ledger.worker import lease

logger = logging.getLogger(__name__)

# `QUEUED`, the condition of the index `run_queue`.
_QUEUED = "due_at IS NOT NULL AND COALESCE(lease_expires_at, ended_at) IS NULL"
# Jumps through that index from one workspace's first run to the next workspace's. The ORM has no recursion.
_HEADS = f"""
    WITH RECURSIVE heads(id) AS (
        SELECT (SELECT id FROM ledger_run WHERE {_QUEUED} ORDER BY workspace_id, due_at LIMIT 1)
        UNION ALL
        SELECT (
            SELECT id FROM ledger_run
            WHERE {_QUEUED} AND workspace_id > (SELECT workspace_id FROM ledger_run WHERE id = heads.id)
            ORDER BY workspace_id, due_at LIMIT 1
        ) FROM heads WHERE id IS NOT NULL
    ) SELECT id FROM heads
"""  # noqa: S608


class Waiting(NamedTuple):
    """A workspace with a run for a worker to take."""

    tenant_id: str
    workspace_id: str
    #: The run has lost its worker, so it goes before the workspace's other runs.
    is_abandoned: bool


def abandoned() -> Q:
    """A filter for runs whose lease the clock has found lapsed.

    Workers leave that finding to the clock, which after an outage first gives live workers time to renew.
    """
    return leases.lapsed() & Q(woken_at__gte=F("lease_expires_at"))


@cache
def _next(*, is_abandoned: bool, most: int) -> CompiledQuery:
    def build() -> QuerySet[Run]:
        if is_abandoned:
            runs = Run.objects.filter(abandoned()).order_by("lease_expires_at")
        else:
            runs = Run.objects.filter(QUEUED, due_at__lte=Now()).order_by("due_at")
        return leases.unlocked(runs).annotate(now=Now())[:most]

    return CompiledQuery(build)


_VERSION = CompiledQuery(lambda version_id: SubjectVersion.objects.filter(id=version_id), 1)
_OWNERS = ("tenant_id", "workspace_id")
_WITH_ABANDONED = UnscopedCompiledQuery(
    lambda: Run.objects.filter(abandoned()).values_list(*_OWNERS).order_by().distinct()
)
_WITH_DUE = UnscopedCompiledQuery(
    lambda: (
        Run.objects.filter(id__in=RawSQL(_HEADS, []), due_at__lte=Now())  # noqa: S611
        .values_list("due_at", *_OWNERS)
        .order_by()
    )
)


def waiting() -> list[Waiting]:
    """Lists the workspaces with abandoned runs, and then those with due runs, the longest waiting first."""
    lost: list[tuple[str, str]] = []
    due: list[tuple[datetime, str, str]] = []
    statements.run(
        [_WITH_ABANDONED.statement([], lost.extend), *_by_index(_WITH_DUE.statement([], due.extend))]
    )
    return [
        *(Waiting(*row, is_abandoned=True) for row in lost),
        *(Waiting(*row[1:], is_abandoned=False) for row in sorted(due)),
    ]


def take_next(*, is_abandoned: bool, most: int = 1) -> list[Journal]:
    """Leases the next runs of the workspace in scope, in one commit. Other workers may have left none."""
    asked, runs = time.monotonic(), list[Run]()
    try:
        with transaction.atomic():
            statements.run(_by_index(_next(is_abandoned=is_abandoned, most=most).statement([], runs.extend)))
            _read_versions(runs)
            return [lease.begin(run, asked) for run in runs]
    except outages.ERRORS:
        raise
    except Exception:
        if most > 1:
            # Taking them one by one shows which is at fault.
            return take_next(is_abandoned=is_abandoned)
        logger.exception("The next run of %s cannot be taken", current_workspace_id())
        for run in runs:
            # It must not keep the runs behind it waiting.
            Run.objects.filter(id=run.id, ended_at=None).update(due_at=leases.expiry(), woken_at=None)
        return []


def _by_index(query: Statement) -> list[Statement]:
    """Keeps PostgreSQL from sorting the whole of a queue that has outgrown its statistics."""
    if statements.database().vendor != "postgresql":
        return [query]
    allow_sorting = "SELECT set_config('enable_sort', %s, true)"
    return [Statement(allow_sorting, ["off"]), query, Statement(allow_sorting, ["on"])]


def _read_versions(runs: list[Run]) -> None:
    """Apart from the queue, since a join could keep that from being read in its index's order."""

    def attach(run: Run, found: list[SubjectVersion]) -> None:
        [run.version] = found

    if reads := [
        _VERSION.statement([run.version_id], partial(attach, run)) for run in runs if run.version_id
    ]:
        statements.run(reads)
