"""Follows the seal's logs, and indexes each run that they have. So a call does nothing for the index."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Exists, Max, OuterRef, Q, QuerySet, Subquery

from apps.core.db import outages
from apps.core.scope import in_workspace, unscoped
from apps.ledger.models import Run, Step
from apps.observe.index import entries, facts, postings, texts, uses
from apps.observe.models import Leaf, Log, RunIndex, Unsealed
from apps.observe.retention.periods import is_content_free
from apps.observe.seal.records import kind_of
from apps.tenancy.models import Workspace

logger = logging.getLogger(__name__)

#: A batch ends at the first of these. So its commit is short, and other tenants soon get their turn.
MOST_RECORDS, MOST_TERMS, MOST_SECONDS = 200, 20_000, 0.25
#: Fewer records than this wait only for the next tick.
_USUAL_BACKLOG = 1000
#: Beyond so many runs in one state that the index lacks, readers may do without it.
MOST_MISSING = 2000

#: Runs are read a few at first, since a batch of long texts ends early, and then as many as should fit.
_READ_FIRST, _MOST_READ = 10, 100

_turns = count()


def index_due() -> bool:
    """Indexes one batch for each tenant, and returns whether more is waiting."""
    has_more, turn = False, next(_turns)
    for workspace_ids in _workspaces_with_backlog():
        workspace_id = workspace_ids[turn % len(workspace_ids)]
        try:
            with in_workspace(workspace_id):
                has_more |= index_batch() or len(workspace_ids) > 1
        except outages.ERRORS:
            raise
        except Exception:
            # The other tenants still get their turn.
            logger.exception("Runs of %s could not be indexed", workspace_id)
    return has_more


def index_batch() -> bool:
    """Indexes the next runs of the workspace in scope, and returns whether more may be waiting."""
    if (index := RunIndex.objects.first() or _create()) is None:
        return True
    if not (logs := _logs_left(index)):
        return False
    log, place = logs[0], (index.log_id, index.position)
    start = index.position if log.id == index.log_id else 0
    end = min(start + MOST_RECORDS, log.size)
    leaves = Leaf.objects.filter(log=log, index__gte=start, index__lt=end).order_by("index")
    positions = {one: at for one, at in leaves.values_list("id", "index") if kind_of(one) == "run"}
    read, terms, deadline = {}, 0, time.thread_time() + MOST_SECONDS
    for run, keys in _with_keys(list(positions)):
        read[run] = keys
        terms += len(keys) // postings.KEY_BYTES
        if terms >= MOST_TERMS or time.thread_time() > deadline:
            end = positions[run.id] + 1
            break
    run_ids = [run.id for run in read]
    sums, below = entries.own_sums(run_ids), entries.childrens_costs(run_ids)
    found, used = facts.of_runs(read), uses.in_steps(Step.objects.filter(run_id__among=run_ids))
    new = {
        run: entries.entry_for(
            run,
            keys=keys,
            its_facts=found[run.id],
            cost=sums[run.id]["cost"] + below.get(run.id, 0),
            tokens=sums[run.id]["tokens"],
        )
        for run, keys in read.items()
    }
    with transaction.atomic():
        # Another clock may have come first, and may have left more.
        if (index := entries.locked()) is None or (index.log_id, index.position) != place:
            return True
        entries.add(index, new, sums=sums, found=found)
        uses.store(used)
        index.log_id, index.position = log.id, end
        index.save()
    return end < log.size or len(logs) > 1


def is_catching_up(index: RunIndex | None) -> bool:
    """Whether many sealed runs are missing from the index, as they are after an upgrade."""
    index = index or RunIndex()
    left = (log.size - (index.position if log.id == index.log_id else 0) for log in _logs_left(index))
    return sum(left) > _USUAL_BACKLOG


def missing_from(index: RunIndex, *, or_up_to: int = 0) -> list[str] | None:
    """The ids of the runs that were not in the index when it was read. None if there are too many."""
    found: set[str] = set()
    most = max(MOST_MISSING, or_up_to)
    for rows in _on_their_way(index):
        if len(ids := list(rows.order_by().values_list("id", flat=True)[: most + 1])) > most:
            return None
        found.update(ids)
    return sorted(found)


def _on_their_way(index: RunIndex) -> Iterator[QuerySet[Any]]:
    """In the order in which a run passes through them. So one that moves on meanwhile is not missed."""
    is_a_run = Q(id__startswith=f"{Run.id_prefix}_")
    yield Run.objects.filter(ended_at=None)
    yield Unsealed.objects.filter(is_a_run)
    for log in _logs_left(index):
        start = index.position if log.id == index.log_id else 0
        yield Leaf.objects.filter(is_a_run, log=log, index__gte=start, index__lt=log.size)


def _logs_left(index: RunIndex) -> list[Log]:
    """The logs that have more than the index has read, oldest first."""
    logs = list(Log.objects.only("size").order_by("created_at", "id"))
    at = next((at for at, log in enumerate(logs) if log.id == index.log_id), 0)
    return [log for log in logs[at:] if log.id != index.log_id or log.size > index.position]


def _with_keys(run_ids: list[str]) -> Iterator[tuple[Run, bytes]]:
    """Yields the runs that still exist, in this order, each with the keys of its terms."""
    is_kept = bool(run_ids) and not is_content_free()
    start, end, terms = 0, _READ_FIRST, 1
    while start < len(run_ids):
        for run, keys in _read(run_ids[start:end], is_kept=is_kept):
            terms += len(keys) // postings.KEY_BYTES
            yield run, keys
        likely_to_fit = max(MOST_TERMS - terms, 0) * end // terms
        start, end = end, end + min(likely_to_fit + 2, _MOST_READ)


def _read(run_ids: list[str], *, is_kept: bool) -> Iterator[tuple[Run, bytes]]:
    runs = {run.id: run for run in Run.objects.filter(id__among=run_ids).only(*texts.COLUMNS, *facts.COLUMNS)}
    with_text = {run.id: run for run in runs.values() if is_kept and run.mode in texts.MODES}
    reader = texts.Texts(list(with_text.values()))
    for run in (runs[one] for one in run_ids if one in runs):
        keys = b""
        try:
            keys = entries.keys_for(run, reader.of(run)) if run.id in with_text else b""
        except outages.ERRORS:
            raise
        except Exception as error:
            # One run must not keep all later ones out of the index. The error's own text may quote content.
            logger.error("The text of %s could not be indexed: %s", run.id, type(error).__name__)
        yield run, keys


def _create() -> RunIndex | None:
    """None if another clock has just taken the same number."""
    with unscoped():
        highest = RunIndex.objects.aggregate(highest=Max("number"))["highest"] or 0
    try:
        with transaction.atomic():
            return RunIndex.objects.create(number=highest + 1)
    except IntegrityError:
        return None


def _workspaces_with_backlog() -> list[list[str]]:
    """Their ids, in one list for each tenant."""
    by_tenant = defaultdict(list)
    with unscoped():
        has_read_it = RunIndex.objects.filter(
            workspace_id=OuterRef("workspace_id"), log_id=OuterRef("id"), position__gte=OuterRef("size")
        )
        tenant = Workspace.objects.filter(id=OuterRef("workspace_id")).values("tenant_id")
        logs = Log.objects.filter(~Exists(has_read_it), closed_at=None).order_by("workspace_id")
        for workspace_id, tenant_id in logs.values_list("workspace_id", Subquery(tenant)):
            by_tenant[tenant_id].append(workspace_id)
    # The instance's own log has no workspace, and no runs.
    return [workspace_ids for tenant_id, workspace_ids in by_tenant.items() if tenant_id]
