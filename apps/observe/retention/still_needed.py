"""Which trees of runs are still needed. A tree is a run that no other started, with all that it started."""

from collections.abc import Callable, Collection, Iterable
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce

from apps.knowledge.models import Edition, Index, Note
from apps.ledger import copies
from apps.ledger.models import CLIENT_TOOL_PREFIX, OpenCall, Run, Step, ToolCall
from apps.observe.models import Unsealed
from apps.observe.seal import records

#: How long an ended run is kept for its caller to collect the result, or for a retry to resend its call.
PATIENCE = timedelta(days=7)
#: Models that retention never deletes, with the lookup to the run that made each row. That run's record is
#: kept too.
KEEPERS: dict[Any, str] = {Edition: "run", Index: "run", Note: "step__run"}
#: Higher apps register functions here that pick, from records' ids, those that they have yet to read.
#: Each is also given the time.
awaited_by: list[Callable[[Collection[str], datetime], Iterable[str]]] = []

#: Maps each run's id to the id of its tree's root.
Trees = dict[str, str]


def runs_of(root_ids: Collection[str]) -> QuerySet[Run]:
    return Run.objects.filter(Q(id__in=root_ids) | Q(root_id__in=root_ids))


def trees_of(root_ids: Collection[str]) -> Trees:
    return dict(runs_of(root_ids).values_list("id", Coalesce("root_id", "id")))


def needed_for_content(trees: Trees, now: datetime) -> set[str]:
    """Returns the roots of the trees whose content is still needed.

    Lock the roots and their threads first.
    """
    root_ids = set(trees.values())
    runs = runs_of(root_ids)
    is_open = Q(status__in=[ToolCall.State.SENT, ToolCall.State.IN_DOUBT]) | Q(
        status=ToolCall.State.RESEND, resolutions__created_at__gt=now - PATIENCE
    )
    uncollected = OpenCall.objects.filter(run__in=root_ids, run__ended_at__gt=now - PATIENCE).exclude(
        Q(expires_at__lt=now) | Q(target__startswith=CLIENT_TOOL_PREFIX)
    )
    sources, threads = _read_by_live_runs()
    run_ids = [
        *runs.filter(ended_at=None).values_list("id", flat=True),
        *ToolCall.objects.filter(is_open, run__in=runs).values_list("run_id", flat=True),
        *uncollected.values_list("run_id", flat=True),
        *(
            one
            for one, thread in Run.objects.filter(id__in=root_ids).values_list("id", "thread_id")
            if thread in threads
        ),
        *sources,
        *_unsealed({**records.late_record_ids(runs), **{one: one for one in trees}}),
    ]
    return {trees[one] for one in run_ids if one in trees}


def needed_for_records(trees: Trees, now: datetime) -> set[str]:
    """Returns the roots of the trees whose records are still needed.

    These are the trees whose content is needed, and the sources of a retry, a replay, a test case or a
    row in `KEEPERS`, and those that are awaited.
    """
    runs = runs_of(set(trees.values()))
    run_ids = [
        *(
            one
            for model, path in KEEPERS.items()
            for one in model.objects.filter(**{f"{path}__in": runs}).values_list(path, flat=True)
        ),
        *(one for kind in copies.registered for one in kind.sources()),
        *Run.objects.filter(source__in=runs).values_list("source_id", flat=True),
        *Step.objects.filter(source__run__in=runs).values_list("source__run_id", flat=True),
        *awaited(trees, now),
    ]
    return needed_for_content(trees, now) | {trees[one] for one in run_ids if one in trees}


def awaited(record_ids: Collection[str], now: datetime) -> set[str]:
    return {one for pick in awaited_by for one in pick(record_ids, now)}


def _read_by_live_runs() -> tuple[set[str], set[str]]:
    """Returns the ids of the runs and threads that unfinished runs may still read.

    These are their source runs, however far back, and the threads that give agents their history.
    """
    columns = ("source_id", "thread_id", "subject_id")
    live = Run.objects.filter(ended_at=None).exclude(source=None, thread=None)
    rows: Iterable[tuple[Any, ...]] = live.values_list(*columns)
    sources, threads = set[str](), set[str]()
    while rows := list(rows):
        threads |= {thread for _, thread, subject in rows if thread and subject}
        further = {source for source, _, _ in rows if source} - sources
        sources |= further
        rows = (
            row
            for batch in records.in_batches(list(further))
            for row in Run.objects.filter(id__in=batch).values_list(*columns)
        )
    return sources, threads


def _unsealed(run_of: dict[str, str]) -> list[str]:
    waiting = (
        Unsealed.objects.filter(id__in=batch).values_list("id", flat=True)
        for batch in records.in_batches(list(run_of))
    )
    return [run_of[one] for batch in waiting for one in batch]
