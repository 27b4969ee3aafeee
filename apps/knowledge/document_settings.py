"""Changes a document's metadata and readers. Neither is in an index, so nothing is embedded again."""

from typing import Any

from apps.audit import services as audit
from apps.core.data.canonical import differ
from apps.core.drf.serializers import Strict
from apps.knowledge import disclosures, readers
from apps.knowledge.metadata import MetadataField
from apps.knowledge.models import KIND, Document, Edition, State
from apps.tenancy.actors import Actor


class SettingsSerializer(Strict):
    metadata = MetadataField(
        required=False, help_text="Names and values that a search can filter by. Left out, it stays as it is."
    )
    readers = readers.ReadersSerializer(
        required=False,
        allow_null=True,
        help_text="Who reads it, besides owners, admins and auditors. Null is everyone who can reach the "
        "base. Left out, it stays as it is.",
    )


def change(actor: Actor, document: Document, settings: dict[str, Any], *, with_upload: bool) -> None:
    """Applies what `SettingsSerializer` gives. Lock the document's base first.

    Readers who are added along with a new version wait for it, so that they never read the old one.
    """
    if "metadata" in settings:
        _set_metadata(actor, document, settings["metadata"])
    if "readers" in settings:
        ids = readers.checked_ids(actor, settings["readers"])
        states = set(Edition.objects.filter(document=document).values_list("state", flat=True))
        is_replacing = with_upload and State.LIVE in states and len(states) > 1
        must_wait = is_replacing and readers.admit_more(ids, readers.ids_of(document))
        waiting = {"ids": None if ids is None else sorted(ids)} if must_wait else None
        Edition.objects.filter(document=document).exclude(state=State.LIVE).update(next_readers=waiting)
        if not must_wait:
            _set_readers(actor, document, ids)
    _close_ingestions(document)


def admit_waiting_readers(actor: Actor, edition: Edition) -> None:
    """Call it as the edition goes live, with its base locked."""
    own = Edition.objects.filter(id=edition.id)
    if (fresh := own.filter(next_readers__isnull=False).first()) and fresh.document:
        _set_readers(actor, fresh.document, waiting_ids(fresh))
        own.update(next_readers=None)


def waiting_ids(edition: Edition) -> readers.Ids:
    ids = edition.next_readers["ids"]
    return None if ids is None else frozenset(ids)


def _set_metadata(actor: Actor, document: Document, given: dict[str, Any]) -> None:
    before = document.metadata
    if names := sorted(name for name in {*before, *given} if differ(before.get(name), given.get(name))):
        document.metadata = given
        document.save(update_fields=["metadata"])
        # Only the names, since a value could never be erased from the audit.
        audit.record(actor, "document.metadata_changed", document, {KIND: document.base.name, "names": names})


def _set_readers(actor: Actor, document: Document, ids: readers.Ids) -> None:
    if ids != (before := readers.ids_of(document)):
        readers.replace(document, ids)
        # A document that is being added has no past to look through.
        begun = Edition.objects.filter(document=document).exclude(state=State.WAITING, run__source=None)
        if before is None and begun.exists():
            disclosures.record_past(document)
        details = {"before": readers.described(before), "after": readers.described(ids)}
        audit.record(actor, "document.readers_changed", document, {KIND: document.base.name, **details})


def _close_ingestions(document: Document) -> None:
    """An ingestion's run has the document's name, and perhaps its address."""
    if document.restricted:
        for edition in Edition.objects.filter(document=document).select_related("run"):
            disclosures.record(edition.run, [document.id])
