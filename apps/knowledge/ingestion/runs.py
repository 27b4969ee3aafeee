"""The run that makes an edition ready. The database says what is done, and a resume does the rest."""

import sys
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from django.db import transaction

from apps.audit import services as audit
from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database, in_threads
from apps.knowledge import chunks, document_settings, indexes, readers, removal
from apps.knowledge.ingestion import base_runs, concurrency, embeddings, fetch, parser_process
from apps.knowledge.models import Chunk, Edition, Index, KnowledgeBase, State
from apps.knowledge.search import keywords
from apps.ledger.access import rights
from apps.ledger.journal.journal import Journal, Suspended
from apps.ledger.models import Level, Run
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import Status
from apps.ledger.storage.files import StorageDown
from apps.ledger.worker import finish
from apps.secrets.resolver import NOTHING, scrubber_for
from apps.tenancy.actors import Actor

MODE = "ingestion"

_INDEXED_AT_ONCE = 100


async def execute(journal: Journal) -> dict[str, Any]:
    try:
        return await _ingest(journal)
    finally:
        with suppress(*outages.ERRORS):
            if not isinstance(sys.exception(), Suspended | StorageDown):
                await in_database(concurrency.start_waiting, journal.run)


def on_retry(actor: Actor, run: Run) -> None:
    assert run.subject is not None
    rights.require(actor, run.subject, Level.EDIT)
    KnowledgeBase.find(run.subject.id).locked()
    if (edition := Edition.objects.filter(run=run.source).exclude(state=State.GONE).first()) is None:
        raise SoitError(
            Code.CONFLICT, "Its document has been deleted or replaced, so there is nothing to retry."
        )
    readers.require(actor, id=edition.document_id)
    concurrency.enqueue(edition, run)


async def _ingest(journal: Journal) -> dict[str, Any]:
    name, url = journal.input["document"], journal.input.get("url")
    if "compare" in journal.outcomes:
        return dict(journal.outcomes["compare"].result)
    edition, index = await in_database(_take, journal)
    scrubber = NOTHING.scrubber
    if url and not edition.chunk_count:
        scrubber = await scrubber_for(await fetch.fetch(journal, edition, url))
        edition, index = await in_database(_take, journal)
        if (same := await in_database(_drop_if_unchanged, journal, edition)) is not None:
            return same
    if not edition.chunk_count:
        await parser_process.read(journal, edition, name, scrubber)
    if edition.state != State.LIVE:
        if index is not None:
            await embeddings.fill(journal, index, edition)
        await in_database(finish.close_calls, journal, base_runs.withdrawn(), Status.CANCELED, "embed/")
        await in_database(base_runs.begin, journal, "index", {"chunks": edition.chunk_count})
        for start in range(0, edition.chunk_count, _INDEXED_AT_ONCE):
            base_runs.raise_if_interrupted(journal)
            await in_threads(base_runs.WRITER, _index_some, journal, edition, name, start)
        switch = partial(_switch, journal.run, edition, index)
        await in_database(base_runs.end, journal, "index", Outcome({"chunks": edition.chunk_count}), switch)
    if index is not None:
        await embeddings.copy(journal, index, [edition])
    if replaced := await in_database(
        Edition.objects.filter(id=journal.pinned["replaces"], state=State.GONE).first
    ):
        await in_threads(base_runs.COPIERS, removal.try_to_remove, replaced)
    return {"document_id": edition.document_id, "pages": edition.pages, "chunks": edition.chunk_count}


def _take(journal: Journal) -> tuple[Edition, Index | None]:
    """Returns the run's edition, now marked as building, and the index that its version embeds for."""
    own = Edition.objects.filter(id=journal.pinned["edition"])
    own.filter(state=State.WAITING).update(state=State.BUILDING)
    if (edition := own.exclude(state=State.GONE).select_related("base", "document").first()) is None:
        raise base_runs.withdrawn()
    base_runs.require_editor(journal.run, edition.base)
    assert journal.run.version is not None
    return edition, Index.objects.filter(id=journal.run.version.spec["embeds_for"]).first()


def _drop_if_unchanged(journal: Journal, edition: Edition) -> dict[str, Any] | None:
    if not Edition.objects.filter(
        document=edition.document, state=State.LIVE, sha256=edition.sha256
    ).exists():
        return None
    result = {"document_id": edition.document_id, "unchanged": True}
    base_runs.begin(journal, "compare", {"sha256": edition.sha256})
    base_runs.end(journal, "compare", Outcome(result), partial(_drop, journal.run, edition))
    return result


@transaction.atomic
def _drop(run: Run, edition: Edition) -> None:
    _admit_readers(run, edition.base.locked(), edition)
    Edition.objects.filter(id=edition.id).update(state=State.GONE, document=None)


def _admit_readers(run: Run, base: KnowledgeBase, edition: Edition) -> Actor:
    """Returns the run's actor, who must still be allowed to change the document."""
    actor = base_runs.require_editor(run, base)
    readers.require(actor, id=edition.document_id)
    document_settings.admit_waiting_readers(actor, edition)
    return actor


def _index_some(journal: Journal, edition: Edition, name: str, start: int) -> None:
    passages = [one for one in chunks.passages_of(edition, start, _INDEXED_AT_ONCE) if one.chunk.keys is None]
    title = PurePosixPath(name).stem
    entries = keywords.entries_of(
        edition.base, ((one.chunk, f"{title}\n{one.with_heading}") for one in passages)
    )

    def index() -> None:
        if not base_runs.is_wanted(edition):
            raise base_runs.withdrawn()
        if Chunk.objects.filter(id=passages[0].chunk.id, keys=None).exists():
            keywords.add(edition.base, entries)
            Edition.objects.filter(id=edition.id).update(progress=80 + 20 * start // edition.chunk_count)

    if passages:
        base_runs.write(journal, index)


@transaction.atomic
def _switch(run: Run, edition: Edition, index: Index | None) -> None:
    base = edition.base.locked()
    if not base_runs.is_wanted(edition):
        raise base_runs.withdrawn()
    actor = _admit_readers(run, base, edition)
    Edition.objects.filter(document=edition.document, state=State.LIVE).update(
        state=State.GONE, document=None
    )
    Edition.objects.filter(id=edition.id).update(state=State.LIVE, progress=100)
    details = {"knowledge_base": base.name, "sha256": edition.sha256, "chunks": edition.chunk_count}
    assert edition.document is not None
    audit.event(actor, "document.ready", edition.document, details, run_id=run.id).save()
    if indexes.target_of(base) != index:
        # The base has been given another model since this run was created.
        indexes.catch_up(actor, base)
