"""Which trees of runs are still needed. A tree is a run that no other started, with all that it started."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce

from apps.knowledge.models import Edition, Index, Note
from apps.ledger.models import OpenCall, Run, Step, ToolCall
from apps.observe.models import Unsealed
from apps.observe.seal import records

#: How long an ended run waits for the caller who is to collect it, or for the retry that is to send its call.
PATIENCE = timedelta(days=7)
#: Each of these lasts as long as its owner wants, and keeps the record of the run that made it.
KEEPERS: dict[Any, str] = {Edition: "run", Index: "run", Note: "step__run"}

#: By the id of each run, that of the top of its tree.
Trees = dict[str, str]


def runs_of(tops: Collection[str]) -> QuerySet[Run]:
    return Run.objects.filter(Q(id__in=tops) | Q(root_id__in=tops))


def trees_of(tops: Collection[str]) -> Trees:
    return dict(runs_of(tops).values_list("id", Coalesce("root_id", "id")))


def needed_for_content(trees: Trees, now: datetime) -> set[str]:
    """Call it with their tops and their threads locked."""
    tops = set(trees.values())
    runs = runs_of(tops)
    is_open = Q(status=ToolCall.State.IN_DOUBT) | Q(
        status=ToolCall.State.RESEND, resolutions__created_at__gt=now - PATIENCE
    )
    uncollected = OpenCall.objects.filter(run__in=tops, run__ended_at__gt=now - PATIENCE).exclude(
        expires_at__lt=now
    )
    sources, threads = _read_by_live_runs()
    run_ids = [
        *runs.filter(ended_at=None).values_list("id", flat=True),
        *ToolCall.objects.filter(is_open, run__in=runs).values_list("run_id", flat=True),
        *uncollected.values_list("run_id", flat=True),
        *(
            one
            for one, thread in Run.objects.filter(id__in=tops).values_list("id", "thread_id")
            if thread in threads
        ),
        *sources,
        *_unsealed({**records.afterword_ids(runs), **{one: one for one in trees}}),
    ]
    return {trees[one] for one in run_ids if one in trees}


def needed_for_records(trees: Trees, now: datetime) -> set[str]:
    """A run also stays while a retry or a replay of it does."""
    runs = runs_of(set(trees.values()))
    run_ids = [
        *(
            one
            for model, path in KEEPERS.items()
            for one in model.objects.filter(**{f"{path}__in": runs}).values_list(path, flat=True)
        ),
        *Run.objects.filter(source__in=runs).values_list("source_id", flat=True),
        *Step.objects.filter(source__run__in=runs).values_list("source__run_id", flat=True),
    ]
    return needed_for_content(trees, now) | {trees[one] for one in run_ids if one in trees}


def _read_by_live_runs() -> tuple[set[str], set[str]]:
    """The runs that those were made from, however far back; and the agents' threads that they remember."""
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
            for some in records.in_batches(list(further))
            for row in Run.objects.filter(id__in=some).values_list(*columns)
        )
    return sources, threads


def _unsealed(run_of: dict[str, str]) -> list[str]:
    waiting = (
        Unsealed.objects.filter(id__in=some).values_list("id", flat=True)
        for some in records.in_batches(list(run_of))
    )
    return [run_of[one] for some in waiting for one in some]
