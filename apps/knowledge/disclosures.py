"""Remembers which runs hold text of a document that has readers, so that nobody else reads it there.

A grant to debug, and being an approver, would otherwise open those runs. A disclosure covers a whole thread,
or else a whole tree of runs, since a model repeats what it was told in its later turns and to its children.
"""

from collections.abc import Iterable

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from apps.knowledge import readers
from apps.knowledge.models import RECALL, Citation, Disclosure, Document, Edition, Note
from apps.ledger import copies
from apps.ledger.models import Run, Thread
from apps.tenancy.actors import Actor

_AT_ONCE = 500
_HOLDER_COLUMNS = ("id", "root_id", "thread_id", "conversation_id", "root_thread_id")


def record(run: Run, document_ids: Iterable[str]) -> None:
    """Call it before the text is stored with the run. It is safe to repeat."""
    rows = [Disclosure(holder_id=_holder_of(run), document_id=one) for one in sorted(set(document_ids))]
    Disclosure.objects.bulk_create(rows, ignore_conflicts=True)


def carry(sources: Iterable[Run], run: Run) -> None:
    """For a run that is given a copy of what other runs said."""
    held = Disclosure.objects.filter(holder_id__in={_holder_of(source) for source in sources})
    record(run, held.values_list("document_id", flat=True))


def record_past(document: Document) -> None:
    """For a document that has just been given readers: the runs that found it before, and their copies."""
    held = Disclosure.objects.filter(document_id=document.id).values("holder_id")
    searches = Citation.objects.filter(document_id=document.id).values("run_id")
    found = _holders_of(Run.objects.filter(id__in=searches)) | _ingestions_of(document)
    done: set[str] = set()
    while new := found - done:
        rows = [Disclosure(holder_id=one, document_id=document.id) for one in sorted(new)]
        Disclosure.objects.bulk_create(rows, ignore_conflicts=True, batch_size=_AT_ONCE)
        tops = Run.objects.filter(Q(id__in=held) | Q(thread__in=held) | Q(conversation__in=held)).values("id")
        holding = Run.objects.filter(Q(id__in=tops) | Q(root__in=tops))
        done |= new
        found = _holders_of(Run.objects.filter(source__in=holding), _recalling(holding))
        ids = list(holding.values_list("id", flat=True))
        for start in range(0, len(ids), _AT_ONCE):
            given = {
                one for kind in copies.registered for one in kind.runs_given(ids[start : start + _AT_ONCE])
            }
            found |= _holders_of(Run.objects.filter(id__in=given))


def _ingestions_of(document: Document) -> set[str]:
    """Its editions' latest ingestions, and the attempts that those retried."""
    run_ids: set[str] = set()
    for edition in Edition.objects.filter(document=document).select_related("run"):
        run: Run | None = edition.run
        while run is not None:
            run_ids.add(run.id)
            run = run.source
    return run_ids


def _recalling(writers: QuerySet[Run]) -> QuerySet[Run]:
    """The runs that may have recalled a note which one of these wrote."""
    notes = Note.objects.filter(step__run__in=writers)
    earlier = notes.filter(
        agent=OuterRef("subject"), principal_id=OuterRef("principal_id"), created_at__lte=OuterRef("at")
    )
    recalls = Run.objects.filter(subject__in=notes.values("agent"), steps__target=RECALL)
    return recalls.annotate(at=F("steps__created_at")).filter(Exists(earlier))


def closed_to(actor: Actor) -> Exists:
    """A condition on runs: they hold text of a document that the actor may not read, or that is deleted."""
    held = Disclosure.objects.filter(holder_id__in=[OuterRef(column) for column in _HOLDER_COLUMNS])
    readable = Document.objects.filter(readers.readable_by(actor), id=OuterRef("document_id"))
    return Exists(held.filter(~Exists(readable)))


def remove_unneeded() -> None:
    """Deletes the disclosures whose run or thread retention has removed."""
    holders = (Exists(model.objects.filter(id=OuterRef("holder_id"))) for model in (Run, Thread))
    Disclosure.objects.exclude(Q(*holders, _connector=Q.OR)).delete()


def _holders_of(*found: QuerySet[Run]) -> set[str]:
    return {_holder_of(run) for runs in found for run in runs.only("depth", *_HOLDER_COLUMNS).iterator()}


def _holder_of(run: Run) -> str:
    return run.spending_thread_id or run.root_id or run.id
