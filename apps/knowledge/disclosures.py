"""Remembers which runs hold text of a document that has readers, so that nobody else reads it there.

A grant to debug, and being an approver, would otherwise open those runs. A disclosure covers a whole thread,
or else a whole tree of runs, since a model repeats what it was told in its later turns and to its children.
"""

from collections.abc import Iterable

from django.db.models import Exists, OuterRef, Q

from apps.knowledge import readers
from apps.knowledge.models import Disclosure, Document
from apps.ledger.models import Run, Thread
from apps.tenancy.actors import Actor


def record(run: Run, document_ids: Iterable[str]) -> None:
    """Call it before the text is stored with the run. It is safe to repeat."""
    rows = [Disclosure(holder_id=_holder_of(run), document_id=one) for one in sorted(set(document_ids))]
    Disclosure.objects.bulk_create(rows, ignore_conflicts=True)


def carry(sources: Iterable[Run], run: Run) -> None:
    """For a run that is given a copy of what other runs said."""
    held = Disclosure.objects.filter(holder_id__in={_holder_of(source) for source in sources})
    record(run, held.values_list("document_id", flat=True))


def closed_to(actor: Actor) -> Exists:
    """A condition on runs: they hold text of a document that the actor may not read, or that is deleted."""
    columns = ("id", "root_id", "thread_id", "conversation_id", "root_thread_id")
    held = Disclosure.objects.filter(holder_id__in=[OuterRef(column) for column in columns])
    readable = Document.objects.filter(readers.readable_by(actor), id=OuterRef("document_id"))
    return Exists(held.filter(~Exists(readable)))


def remove_unneeded() -> None:
    """Deletes the disclosures whose run or thread retention has removed."""
    holders = (Exists(model.objects.filter(id=OuterRef("holder_id"))) for model in (Run, Thread))
    Disclosure.objects.exclude(Q(*holders, _connector=Q.OR)).delete()


def _holder_of(run: Run) -> str:
    return run.spending_thread_id or run.root_id or run.id
