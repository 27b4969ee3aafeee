"""Adds, changes, retries and deletes documents, for every entry point."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from django.db import transaction
from django.db.models import Count, Prefetch, QuerySet
from django.utils.functional import cached_property

from apps.audit import services as audit
from apps.core.data.text import storable
from apps.core.drf.serializers import validated
from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.core.http.bodies import document_too_large
from apps.core.limits import MAX_DOCUMENT_BYTES
from apps.knowledge import document_settings, files, readers, removal
from apps.knowledge.ingestion import base_runs, concurrency, runs
from apps.knowledge.models import KIND, POSITION_BITS, Document, Edition, KnowledgeBase, State
from apps.knowledge.names import MAX_NAME, as_stored
from apps.ledger.access import rights
from apps.ledger.actions import control
from apps.ledger.models import Level, Run
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents
from apps.tenancy.actors import Actor

QUEUED, PROCESSING, READY, FAILED = STATUSES = ("queued", "processing", "ready", "failed")


@dataclass
class DocumentStatus:
    """A document's status, taken from its newest edition. An older edition may still be the live one."""

    document: Document
    #: The same file was uploaded again, so nothing changed.
    unchanged: bool = False

    @cached_property
    def editions(self) -> list[Edition]:
        return sorted(self.document.editions.all(), key=lambda edition: edition.state != State.LIVE)

    @property
    def latest(self) -> Edition:
        return self.editions[-1]

    @property
    def live(self) -> Edition | None:
        return self.editions[0] if self.editions[0].state == State.LIVE else None

    @property
    def status(self) -> str:
        if not (run := self.latest.run).has_ended:
            return QUEUED if run.status == Status.QUEUED else PROCESSING
        return READY if self.latest.state == State.LIVE else FAILED

    @property
    def error(self) -> dict[str, str] | None:
        return self.latest.run.error if self.status == FAILED else None

    @property
    def readers(self) -> dict[str, Any] | None:
        return readers.of_document(self.document)

    @property
    def reader_names(self) -> list[str]:
        named = self.readers or {}
        groups = [f"the group {name}" for name in named.get("groups", ())]
        return [*groups, *named.get("members", ()), *named.get("service_accounts", ())]

    @property
    def has_waiting_readers(self) -> bool:
        return self.latest.next_readers is not None


def of_base(actor: Actor, base: KnowledgeBase) -> QuerySet[Document]:
    """The documents that the actor may read."""
    return readers.documents_of(actor, base).prefetch_related(
        Prefetch("editions", Edition.objects.select_related("run")), Prefetch("readers", readers.with_names())
    )


def statuses_of(documents: list[Document]) -> list[DocumentStatus]:
    """Returns the status of each document, except any that was deleted after it was read."""
    return [standing for document in documents if (standing := DocumentStatus(document)).editions]


def find(actor: Actor, base: KnowledgeBase, document_id: str) -> DocumentStatus:
    if not (found := statuses_of(list(of_base(actor, base).filter(id=storable(document_id))))):
        raise not_found("document", document_id)
    return found[0]


def add_uploads(
    actor: Actor, base: KnowledgeBase, uploads: Sequence[Any], name: str = "", **settings: Any
) -> list[DocumentStatus]:
    """Adds uploaded files as documents, each with the same `folder`, `metadata` and `readers`, if given.

    All are checked before any is added.
    """
    if not uploads:
        raise Invalid({"file": "Send one or more files as the multipart field `file`."})
    names = [_checked(name or upload.name) for upload in uploads]
    if len(set(names)) < len(names):
        raise Invalid({"name": "Two of the files have the same name, so one would replace the other."})
    if any(upload.size > MAX_DOCUMENT_BYTES for upload in uploads):
        raise document_too_large()
    _require_names(actor, base, names)
    return [
        add_file(actor, base, one, upload.read(), **settings)
        for one, upload in zip(names, uploads, strict=True)
    ]


def add_file(
    actor: Actor, base: KnowledgeBase, name: str, data: bytes, *, folder: str = "", **settings: Any
) -> DocumentStatus:
    """Adds a file as a document, or as a new edition of the document with the same name."""
    rights.require(actor, base, Level.EDIT)
    settings = validated(document_settings.SettingsSerializer, settings)
    folder = folder and _checked(folder, "folder")
    edition = Edition(workspace_id=base.workspace_id, sha256=hashlib.sha256(data).hexdigest(), size=len(data))
    named = readers.documents_of(actor, base).filter(name=name)
    known = Edition.objects.filter(document__in=named, sha256=edition.sha256).first()
    if known is not None and not files.is_stored(known):
        files.save(known, data)
    is_kept = False
    try:
        # Where possible, write the file before locking the base.
        if known is None:
            files.save(edition, data)
        with transaction.atomic():
            _require_names(actor, base := _locked(base), [name], folder)
            if (before := _as_before(actor, base, name, edition.sha256)) is not None:
                _set_folder(actor, base, before.document, folder)
                standing = _with_settings(actor, base, before.document, settings)
                return replace(standing, unchanged=before.unchanged)
            if known is not None:
                files.save(edition, data)
            standing = _with_settings(
                actor, base, _queue(actor, base, name, edition, {}, folder=folder), settings
            )
        is_kept = True
        return standing
    finally:
        if not is_kept:
            files.remove(edition)


def add_url(actor: Actor, base: KnowledgeBase, url: str, name: str = "", **settings: Any) -> DocumentStatus:
    rights.require(actor, base, Level.EDIT)
    settings = validated(document_settings.SettingsSerializer, settings)
    parts = urlsplit(url)
    # A query may hold a token, and may be all that tells two documents apart.
    mark = f" ({hashlib.sha256(parts.query.encode()).hexdigest()[:8]})" if parts.query else ""
    name = _checked(name or (parts.netloc + unquote(parts.path).rstrip("/"))[-200:] + mark)
    edition = Edition(
        workspace_id=base.workspace_id, url=parts._replace(query="", fragment="").geturl()[:2000]
    )
    with transaction.atomic():
        _require_names(actor, base := _locked(base), [name])
        return _with_settings(actor, base, _queue(actor, base, name, edition, {"url": url}), settings)


@transaction.atomic
def change(actor: Actor, base: KnowledgeBase, document_id: str, data: Any) -> DocumentStatus:
    """Replaces a document's `metadata`, its `readers` or both."""
    rights.require(actor, base, Level.EDIT)
    document = find(actor, _locked(base), document_id).document
    settings = validated(document_settings.SettingsSerializer, data)
    document_settings.change(actor, document, settings, with_upload=False)
    return find(actor, base, document_id)


@transaction.atomic
def retry(actor: Actor, base: KnowledgeBase, document_id: str) -> DocumentStatus:
    rights.require(actor, base, Level.EDIT)
    base = _locked(base)
    if (standing := find(actor, base, document_id)).status != FAILED:
        raise SoitError(
            Code.CONFLICT, f"The document is {standing.status}. Only a failed one can be retried."
        )
    failed = standing.latest.run
    if not failed.erased_at:
        run_input = Contents([failed], [failed.input_digest]).value(failed.id, failed.input_digest)
        _start(actor, base, standing.latest, run_input, failed)
    elif standing.latest.url:
        raise SoitError(Code.CONFLICT, "Its address was erased with its run's content. Add the URL again.")
    else:
        _start(actor, base, standing.latest, {"document": standing.document.name}, None)
    audit.record(actor, "document.retried", standing.document, {KIND: base.name})
    return find(actor, base, document_id)


def delete(actor: Actor, base: KnowledgeBase, document_id: str) -> None:
    rights.require(actor, base, Level.EDIT)
    with transaction.atomic():
        standing = find(actor, _locked(base), document_id)
        audit.record(actor, "document.deleted", standing.document, {KIND: base.name})
        withdraw(standing.document.editions.all())
        Document.objects.filter(id=standing.document.id).delete()
    for edition in standing.editions:
        transaction.on_commit(partial(removal.try_to_remove, edition))


def withdraw(editions: QuerySet[Edition]) -> None:
    """Takes editions out of search and cancels their runs.

    Lock their base first. The clock removes their data later.
    """
    for run_id in Run.objects.filter(id__in=editions.values("run_id"), ended_at=None).values_list(
        "id", flat=True
    ):
        transaction.on_commit(partial(control.withdraw, run_id), robust=True)
    editions.update(state=State.GONE, document=None)


def _require_names(actor: Actor, base: KnowledgeBase, names: list[str], folder: str = "") -> None:
    """Raises unless each name is of one document that the actor may read, or is new to them.

    A hidden document counts only if they uploaded it, or if it came from the folder that they are syncing.
    Then they have its file, and a second copy would be open to everyone.
    """
    readers.require(actor, base=base, name__in=names, editions__run__principal_id=actor.user_id)
    if folder:
        readers.require(actor, base=base, name__in=names, folder=folder)
    named = readers.documents_of(actor, base).filter(name__in=names).values("name")
    if shared := named.annotate(count=Count("id")).filter(count__gt=1).order_by("name").first():
        message = (
            f"Several documents are named {shared['name']}, and they have different readers. "
            "Delete the one that is not wanted, or choose another name."
        )
        raise SoitError(Code.CONFLICT, message, {"field": "name"})


def _with_settings(
    actor: Actor, base: KnowledgeBase, document: Document, settings: dict[str, Any]
) -> DocumentStatus:
    document_settings.change(actor, document, settings, with_upload=True)
    return find(actor, base, document.id)


def _set_folder(actor: Actor, base: KnowledgeBase, document: Document, folder: str) -> None:
    if folder != document.folder:
        Document.objects.filter(id=document.id).update(folder=folder)
        audit.record(actor, "document.folder_changed", document, {KIND: base.name, "folder": folder})


def _as_before(actor: Actor, base: KnowledgeBase, name: str, sha256: str) -> DocumentStatus | None:
    """Handles a file that the document already has, by retrying or reverting if needed. Otherwise None."""
    if (document := of_base(actor, base).filter(name=name).first()) is None:
        return None
    if (standing := DocumentStatus(document, unchanged=True)).latest.sha256 == sha256:
        return retry(actor, base, document.id) if standing.status == FAILED else standing
    if standing.live is None or standing.live.sha256 != sha256:
        return None
    withdraw(Edition.objects.filter(id=standing.latest.id))
    audit.record(actor, "document.reverted", document, {KIND: base.name, "sha256": sha256})
    return find(actor, base, document.id)


def _queue(
    actor: Actor, base: KnowledgeBase, name: str, edition: Edition, more: dict[str, str], *, folder: str = ""
) -> Document:
    named = readers.documents_of(actor, base)
    document, is_new = named.get_or_create(base=base, name=name, defaults={"folder": folder})
    _set_folder(actor, base, document, folder)
    unready = document.editions.exclude(state=State.LIVE)
    edition.next_readers = unready.values_list("next_readers", flat=True).first()
    withdraw(unready)
    edition.base, edition.document = base, document
    while not edition.number or Edition.objects.filter(number=edition.number).exists():
        edition.number = secrets.randbits(62 - POSITION_BITS)
    _start(actor, base, edition, {"document": name, **more}, None)
    details = {KIND: base.name, **({"url": edition.url} if edition.url else {"sha256": edition.sha256})}
    audit.record(actor, "document.added" if is_new else "document.replaced", document, details)
    return document


def _start(actor: Actor, base: KnowledgeBase, edition: Edition, run_input: object, after: Run | None) -> None:
    live = Edition.objects.filter(document=edition.document, state=State.LIVE).values_list("id", flat=True)
    pinned = {"edition": edition.id, "replaces": live.first()}
    concurrency.enqueue(edition, base_runs.start(actor, base, runs.MODE, run_input, pinned, after))


def _locked(base: KnowledgeBase) -> KnowledgeBase:
    if (base := base.locked()).deleted_at:
        raise not_found("knowledge base", base.name)
    return base


def _checked(name: str, field: str = "name") -> str:
    name = as_stored(name)
    if not 0 < len(name) <= MAX_NAME or re.search("[\x00-\x1f\x7f\ud800-\udfff]", name):
        raise Invalid({field: f"Give the document a {field} of up to {MAX_NAME} characters, on one line."})
    return name
