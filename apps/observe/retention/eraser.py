"""Deletes one batch of content or records, in the transaction that seals its tombstone."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.core.files.storage import default_storage
from django.db.models import Exists, F, OuterRef, QuerySet, Sum
from django.utils import timezone

from apps.audit.models import AuditEvent, ContentRead
from apps.ledger import copies
from apps.ledger.models import Artifact, Content, ConversationSpend, OpenCall, Part, Question, Run, Thread
from apps.observe.costs import sums
from apps.observe.index import entries
from apps.observe.models import Leaf, Tombstone
from apps.observe.retention import parts, still_needed
from apps.observe.retention.still_needed import Trees
from apps.observe.seal import logs, records, verifier
from apps.observe.seal.shapes import LATE_RECORDS, PARTS, RUN
from apps.outbox import services as outbox
from apps.outbox.consumers import Event

#: The outbox consumer that deletes files after the deletion of their rows has been committed.
FILES = "erased_files"

#: The column of a leaf that names each kind of tombstone.
_POINTERS: dict[str, str] = {
    Tombstone.Taken.CONTENT: "erased_by",
    Tombstone.Taken.LABELS: "labels_erased_by",
    Tombstone.Taken.RECORDS: "removed_by",
}


def erase_content(
    roots: Collection[str], reason: str, now: datetime, also: Callable[[QuerySet[Run]], object] | None = None
) -> None:
    """Erases the content of the given trees of runs, except any that are still needed.

    `also` is called inside the transaction, with the erased runs.
    """
    with logs.writing() as writer:
        trees = _locked(Run.objects.filter(id__in=roots, erased_at=None))
        if not (to_delete := set(trees.values()) - still_needed.needed_for_content(trees, now)):
            return
        runs = still_needed.runs_of(to_delete)
        write_tombstones(writer, Tombstone.Taken.CONTENT, reason, _record_ids(runs))
        _drop_content(runs)
        for shape in (shape for shape in (*PARTS.values(), *LATE_RECORDS.values()) if shape.texts):
            rows = shape.model.objects.filter(**{f"{shape.to_run}__in": runs})
            rows.update(**dict.fromkeys(shape.texts.values(), ""))
        Question.objects.filter(step__run__in=runs).exclude(sealed_sequel=None).update(sealed_sequel=None)
        runs.update(
            erased_at=timezone.now(),
            chain=None,
            answer_digest=None,
            counted_under=None,
            **dict.fromkeys(RUN.texts.values(), ""),
        )
        # Keep the salt if the caller has not had the outcome: a repeat must be recognised, or it would be
        # sent again.
        uncollected = OpenCall.objects.filter(run=OuterRef("id"), expires_at=None)
        runs.exclude(Exists(uncollected)).update(sealed_salt=b"")
        OpenCall.objects.filter(run__in=runs).update(request_digest="")
        if also is not None:
            also(runs)


def remove_runs(roots: Collection[str], reason: str, now: datetime) -> None:
    with logs.writing() as writer:
        trees = _locked(Run.objects.filter(id__in=roots))
        if not (to_delete := set(trees.values()) - still_needed.needed_for_records(trees, now)):
            return
        runs = still_needed.runs_of(to_delete)
        threads = {one for pair in runs.values_list("thread_id", "conversation_id") for one in pair if one}
        write_tombstones(writer, Tombstone.Taken.RECORDS, reason, _record_ids(runs))
        _drop_content(runs)
        _keep_opening_costs(runs)
        entries.subtract(runs)
        sums.rename_end_users(runs, lambda _: sums.REMOVED)
        for rows in _dependants(runs):
            _delete(rows)
        emptied = list(
            Thread.objects.filter(id__in=threads, runs=None, calls=None).values_list("id", flat=True)
        )
        for model in (ConversationSpend, Part):
            _delete(model.objects.filter(conversation__in=emptied))
        _delete(Thread.objects.filter(id__in=emptied))
        Thread.objects.filter(id__in=threads).update(lacks_runs=True)
    # What is left of their copies, such as the name of a removed case, could no longer be traced to anyone.
    for kind in copies.registered:
        kind.erase(to_delete)


def remove_events(ids: Collection[str], reason: str, now: datetime) -> None:
    """Deletes audit events, except those whose run still exists, and those that are awaited."""
    with logs.writing() as writer:
        events = AuditEvent.objects.filter(id__in=set(ids) - still_needed.awaited(ids, now)).exclude(
            Exists(Run.objects.filter(id=OuterRef("run_id")))
        )
        if to_delete := list(events.values_list("id", flat=True)):
            write_tombstones(writer, Tombstone.Taken.RECORDS, reason, to_delete)
            _delete(AuditEvent.objects.filter(id__in=to_delete))
            _delete(ContentRead.objects.filter(event_id__in=to_delete))


def intact_ids(ids: Collection[str], taken: str) -> set[str]:
    """Returns the ids of the records that still match the signed log.

    Without this check, a backdated or edited row would be deleted under a valid tombstone.
    """
    intact = set()
    for batch in records.in_batches(list(ids)):
        found, leaves = records.load(batch), list(Leaf.objects.filter(id__in=batch).select_related("log"))
        # A closed log may no longer prove anything, but content must still be erased.
        vouched = logs.covered_by_checkpoint(leaves) | {
            leaf.id for leaf in leaves if leaf.log.closed_at and taken == Tombstone.Taken.CONTENT
        }
        for leaf in (leaf for leaf in leaves if leaf.id in vouched and leaf.id in found):
            record = found[leaf.id]
            if not (
                verifier.difference(leaf, record)
                or (record.content and verifier.content_difference(leaf, record))
            ):
                intact.add(leaf.id)
    return intact


def delete_files(event: Event) -> None:
    """Deletes each run's whole folder, since a rolled-back commit can leave a file that has no row."""
    for folder in (f"{event.workspace_id}/{run_id}" for run_id in event.data["run_ids"]):
        with suppress(FileNotFoundError):
            for name in default_storage.listdir(folder)[1]:
                default_storage.delete(f"{folder}/{name}")
            default_storage.delete(folder)


def _locked(roots: QuerySet[Run]) -> Trees:
    """Locks the trees and their threads, so that no retry, comment or new turn starts meanwhile."""
    rows = (
        roots.select_for_update(no_key=True).order_by("id").values_list("id", "thread_id", "conversation_id")
    )
    found = {run_id: thread_ids for run_id, *thread_ids in rows}
    thread_ids = {one for pair in found.values() for one in pair if one}
    threads = Thread.objects.filter(id__in=thread_ids).select_for_update(no_key=True)
    list(threads.order_by("id").values_list("id"))
    list(
        Run.objects.filter(root_id__in=list(found))
        .select_for_update(no_key=True)
        .order_by("id")
        .values_list("id")
    )
    return still_needed.trees_of(list(found))


def _record_ids(runs: QuerySet[Run]) -> list[str]:
    return sorted([*runs.values_list("id", flat=True), *records.late_record_ids(runs)])


def write_tombstones(writer: logs.Writer, taken: str, reason: str, ids: list[str]) -> None:
    # Without its salt, the digest of a record's labels confirms no guess.
    salt = {} if taken == Tombstone.Taken.CONTENT else {"labels_salt": ""}
    for batch in records.in_batches(ids):
        tombstone = Tombstone.objects.create(taken=taken, reason=reason, record_ids=batch)
        writer.add(list(records.load([tombstone.id]).values()))
        Leaf.objects.filter(id__in=batch).update(**{_POINTERS[taken]: tombstone.id}, **salt)


def _drop_content(runs: QuerySet[Run]) -> None:
    for run_ids in records.in_batches(list(runs.filter(erased_at=None).values_list("id", flat=True))):
        outbox.hand_to(FILES, "files.erased", {"run_ids": run_ids})
    parts.drop_unless_still_held(runs)
    entries.erase_words(runs)
    staying = Run.objects.filter(thread=OuterRef("id"), erased_at=None).exclude(id__in=runs.values("id"))
    Thread.objects.filter(~Exists(staying), id__in=runs.values("thread_id")).exclude(title="").update(
        title=""
    )
    _delete(Content.objects.filter(run__in=runs))
    _delete(Artifact.objects.filter(run__in=runs))


def _keep_opening_costs(runs: QuerySet[Run]) -> None:
    """A conversation's budget reads its opening call's own costs, which are about to go."""
    followed = Run.objects.filter(conversation=OuterRef("conversation")).exclude(id__in=runs.values("id"))
    for run in runs.filter(Exists(followed)).annotate(spent=Sum("costs__amount")):
        if run.spent and run.conversation_id == run.id_of_own_conversation:
            ConversationSpend.objects.bulk_create([row := ConversationSpend.of(run)], ignore_conflicts=True)
            ConversationSpend.objects.filter(key=row.key).update(amount=F("amount") + run.spent)


def _dependants(rows: QuerySet[Any], above: tuple[Any, ...] = ()) -> Iterator[QuerySet[Any]]:
    """Yields querysets of all rows that refer to `rows`, in any app, deepest first, and then `rows`."""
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
