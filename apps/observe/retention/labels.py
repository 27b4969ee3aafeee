"""Erases what retention keeps of a run: its labels and error texts, and the copies of them in other rows."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.audit.models import AuditEvent
from apps.core.data.paths import emptied, map_at
from apps.core.data.refs import without_invented_name
from apps.ledger.labels import erased_key, pseudonym
from apps.ledger.models import Run, Thread
from apps.observe.costs import sums
from apps.observe.index import entries
from apps.observe.models import Erasure, Leaf, Tombstone
from apps.observe.retention import eraser, still_needed
from apps.observe.seal import logs, records
from apps.observe.seal.shapes import PARTS, RUN, Shape
from apps.outbox.models import Delivery
from apps.policy.models import HostRequest
from apps.schedules.models import Receipt

_IN_DELIVERIES = ("error.message", "idempotency_key")
#: Where the audit events of earlier releases have content.
IN_OLD_EVENTS = {
    "approval.approved": "note",
    "approval.rejected": "note",
    "call.refused": "reason",
    "host.requested": "reason",
    "run.kept_as_case": "case",
    "tool_call.resolved": "idempotency_key",
    "trigger.fired": "delivery_id",
}


def erase(roots: Collection[str], erasure: Erasure, count: Callable[[int], object]) -> None:
    """Erases the labels of those runs of the trees whose content is gone.

    `count` is called inside the transaction, with how many runs lost theirs.
    """
    due = still_needed.runs_of(roots).filter(labels_erased_at=None).exclude(erased_at=None)
    if not due.exists():
        return
    with logs.writing() as writer:
        locked = due.select_for_update(no_key=True).order_by("depth", "id")
        for ids in records.in_batches(list(locked.values_list("id", flat=True))):
            runs = Run.objects.filter(id__in=ids)
            if erasable := sorted(set(ids) - set(sealed_with_labels(runs))):
                eraser.write_tombstones(writer, Tombstone.Taken.LABELS, erasure.id, erasable)
                _erase_sealed(erasable, erasure.salt)
                entries.erase_labels(Run.objects.filter(id__in=erasable))
                count(len(erasable))
            runs.update(labels_erased_at=timezone.now())
            _erase_copies(runs)


def sealed_with_labels(runs: QuerySet[Run]) -> list[str]:
    """The ids of the runs whose seal would break if their labels were erased."""
    return list(Leaf.objects.filter(id__in=runs.values("id"), version=1).values_list("id", flat=True))


def count_events_with_content(runs: QuerySet[Run]) -> int:
    events = AuditEvent.objects.filter(run_id__in=runs.values("id"), action__in=IN_OLD_EVENTS)
    return sum(
        bool(details.get(IN_OLD_EVENTS[action]))
        for action, details in events.values_list("action", "details")
    )


def _erase_sealed(ids: list[str], salt: str) -> None:
    def what_is_left(run: Run) -> dict[str, str]:
        return {
            "end_user": run.end_user and pseudonym(run.end_user, salt),
            "idempotency_key": run.idempotency_key and erased_key(run.idempotency_key),
        }

    sums.rename_end_users(Run.objects.filter(id__in=ids), partial(pseudonym, salt=salt))
    _empty(RUN, Run.objects.filter(id__in=ids), what_is_left)
    for shape in (shape for shape in PARTS.values() if shape.encrypted):
        _empty(shape, shape.model.objects.filter(**{f"{shape.to_run}__in": ids}))


def _empty(shape: Shape, rows: QuerySet[Any], instead: Callable[[Any], Any] = lambda _: {}) -> None:
    fields, changed = {field.name: field for field in shape.encrypted.values()}, []
    for row in rows.only(*fields):
        before = {name: getattr(row, name) for name in fields}
        after = {name: field.without_content(before[name]) for name, field in fields.items()} | instead(row)
        if after != before:
            vars(row).update(after)
            changed.append(row)
    shape.model.objects.bulk_update(changed, list(fields), batch_size=50)


def _erase_copies(runs: QuerySet[Run]) -> None:
    HostRequest.objects.filter(step__run__in=runs).delete()
    for receipt in Receipt.objects.filter(run__in=runs):
        Receipt.objects.filter(id=receipt.id).update(delivery_id=erased_key(receipt.delivery_id))
    for delivery in Delivery.objects.filter(run_id__in=runs.values("id")).only("data"):
        data = map_at(map_at(delivery.data, _IN_DELIVERIES, emptied), ["tool"], without_invented_name)
        if data != delivery.data:
            Delivery.objects.filter(id=delivery.id).update(data=data)
    # A chat's title may quote any of its runs.
    Thread.objects.filter(id__in=runs.values("thread_id")).exclude(title="").update(title="")
    # A thread keeps its name while it has a run with content, which may be someone else's.
    whole = Run.objects.filter(Q(thread=OuterRef("id")) | Q(conversation=OuterRef("id")), erased_at=None)
    named = {one for pair in runs.values_list("thread_id", "conversation_id") for one in pair if one}
    for thread_id in (
        Thread.objects.filter(~Exists(whole), id__in=named).exclude(name="").values_list("id", flat=True)
    ):
        Thread.objects.filter(id=thread_id).update(name=thread_id)
