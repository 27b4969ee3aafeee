"""Takes one batch away, in the transaction that seals its tombstone."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.core.files.storage import default_storage
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from apps.audit.models import AuditEvent
from apps.ledger.models import Artifact, Content, OpenCall, Question, Run, Thread
from apps.observe.models import Leaf, Tombstone
from apps.observe.retention import still_needed
from apps.observe.retention.still_needed import Trees
from apps.observe.seal import logs, records, verifier
from apps.observe.seal.shapes import AFTERWORDS, PARTS, RUN
from apps.outbox import services as outbox
from apps.outbox.consumers import Event

#: The outbox's consumer that deletes files, once the commit that let go of them has been made.
FILES = "erased_files"


def erase_content(
    tops: Collection[str], reason: str, now: datetime, also: Callable[[QuerySet[Run]], object] | None = None
) -> None:
    """Of those trees that nothing needs. `also` is called in the transaction, with their runs."""
    with logs.writing() as writer:
        trees = _locked(Run.objects.filter(id__in=tops, erased_at=None))
        if not (going := set(trees.values()) - still_needed.needed_for_content(trees, now)):
            return
        runs = still_needed.runs_of(going)
        _bury(writer, Tombstone.Taken.CONTENT, reason, _record_ids(runs))
        _drop_content(runs)
        for shape in (shape for shape in (*PARTS.values(), *AFTERWORDS.values()) if shape.texts):
            rows = shape.model.objects.filter(**{f"{shape.to_run}__in": runs})
            rows.update(**dict.fromkeys(shape.texts.values(), ""))
        Question.objects.filter(step__run__in=runs).exclude(sealed_sequel=None).update(sealed_sequel=None)
        runs.update(erased_at=timezone.now(), **dict.fromkeys(RUN.texts.values(), ""))
        # A call whose caller has not heard of it must still be recognised, or its repeat would be sent.
        unheard = OpenCall.objects.filter(run=OuterRef("id"), expires_at=None)
        runs.exclude(Exists(unheard)).update(sealed_salt=b"")
        if also is not None:
            also(runs)


def remove_runs(tops: Collection[str], reason: str, now: datetime) -> None:
    with logs.writing() as writer:
        trees = _locked(Run.objects.filter(id__in=tops))
        if not (going := set(trees.values()) - still_needed.needed_for_records(trees, now)):
            return
        runs = still_needed.runs_of(going)
        threads = {one for pair in runs.values_list("thread_id", "conversation_id") for one in pair if one}
        _bury(writer, Tombstone.Taken.RECORDS, reason, _record_ids(runs))
        _drop_content(runs)
        for rows in _dependants(runs):
            _delete(rows)
        _delete(Thread.objects.filter(id__in=threads, runs=None, calls=None))


def remove_events(ids: Collection[str], reason: str) -> None:
    """An event of a run stays as long as that run does."""
    with logs.writing() as writer:
        events = AuditEvent.objects.filter(id__in=ids).exclude(
            Exists(Run.objects.filter(id=OuterRef("run_id")))
        )
        if going := list(events.values_list("id", flat=True)):
            _bury(writer, Tombstone.Taken.RECORDS, reason, going)
            _delete(AuditEvent.objects.filter(id__in=going))


def as_sealed(ids: Collection[str], taken: str) -> set[str]:
    """Those that match the signed log. Otherwise a backdated or edited row would go with a good tombstone."""
    sound = set()
    for some in records.in_batches(list(ids)):
        found, leaves = records.load(some), list(Leaf.objects.filter(id__in=some).select_related("log"))
        # A closed log may no longer prove anything, and content must still go.
        vouched = logs.vouched_for(leaves) | {
            leaf.id for leaf in leaves if leaf.log.closed_at and taken == Tombstone.Taken.CONTENT
        }
        for leaf in (leaf for leaf in leaves if leaf.id in vouched and leaf.id in found):
            record = found[leaf.id]
            if not (
                verifier.difference(leaf, record)
                or (record.content and verifier.content_difference(leaf, record))
            ):
                sound.add(leaf.id)
    return sound


def delete_files(event: Event) -> None:
    """Whole folders, since a commit that was rolled back leaves a file with no row."""
    for folder in (f"{event.workspace_id}/{run_id}" for run_id in event.data["run_ids"]):
        with suppress(FileNotFoundError):
            for name in default_storage.listdir(folder)[1]:
                default_storage.delete(f"{folder}/{name}")
            default_storage.delete(folder)


def _locked(tops: QuerySet[Run]) -> Trees:
    """So that no retry, comment or turn of their conversations begins meanwhile."""
    found = dict(tops.select_for_update(no_key=True).order_by("id").values_list("id", "thread_id"))
    threads = Thread.objects.filter(id__in=set(found.values())).select_for_update(no_key=True)
    list(threads.order_by("id").values_list("id"))
    list(
        Run.objects.filter(root_id__in=list(found))
        .select_for_update(no_key=True)
        .order_by("id")
        .values_list("id")
    )
    return still_needed.trees_of(list(found))


def _record_ids(runs: QuerySet[Run]) -> list[str]:
    return sorted([*runs.values_list("id", flat=True), *records.afterword_ids(runs)])


def _bury(writer: logs.Writer, taken: str, reason: str, ids: list[str]) -> None:
    pointer = "erased_by" if taken == Tombstone.Taken.CONTENT else "removed_by"
    for some in records.in_batches(ids):
        stone = Tombstone.objects.create(taken=taken, reason=reason, record_ids=some)
        writer.add(list(records.load([stone.id]).values()))
        Leaf.objects.filter(id__in=some).update(**{pointer: stone.id})


def _drop_content(runs: QuerySet[Run]) -> None:
    for run_ids in records.in_batches(list(runs.filter(erased_at=None).values_list("id", flat=True))):
        outbox.hand_to(FILES, "files.erased", {"run_ids": run_ids})
    _delete(Content.objects.filter(run__in=runs))
    _delete(Artifact.objects.filter(run__in=runs))


def _dependants(rows: QuerySet[Any], above: tuple[Any, ...] = ()) -> Iterator[QuerySet[Any]]:
    """All that points at them, in any app, from the furthest inwards; and then they themselves."""
    above = (*above, rows.model)
    for relation in rows.model._meta.get_fields(include_hidden=True):
        model: Any = relation.related_model
        is_reverse = relation.auto_created and not relation.concrete
        if is_reverse and model not in above and model not in still_needed.KEEPERS:
            yield from _dependants(model.objects.filter(**{f"{relation.remote_field.name}__in": rows}), above)
    yield rows


def _delete(rows: QuerySet[Any]) -> None:
    # One statement. Django's own deletion would load every row, and refuse at the first protected key.
    rows._raw_delete(rows.db)
