"""The run that embeds a whole base for a new model. The old index stays live until its last commit."""

from functools import partial
from typing import Any

from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.knowledge import disclosures, indexes, readers
from apps.knowledge.ingestion import base_runs, embeddings
from apps.knowledge.models import Edition, Index, KnowledgeBase, State
from apps.ledger.access import rights
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Level, Run
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import Status
from apps.ledger.worker import finish
from apps.tenancy.actors import Actor
from apps.tenancy.models import Workspace

KEY = "switch"


class _Incomplete(Exception):
    pass


async def execute(journal: Journal) -> dict[str, Any]:
    while KEY not in journal.outcomes:
        index, after = await in_database(_wanted, journal), ""
        while edition := await in_database(_next, journal, index, after):
            await embeddings.fill(journal, index, edition)
            after = edition.id
        await in_database(finish.close_calls, journal, base_runs.withdrawn(), Status.CANCELED, "embed/")
        await embeddings.copy(journal, index)
        await in_database(base_runs.begin, journal, KEY, {"index": index.id})
        try:
            done = Outcome({"embedding_model": index.model})
            await in_database(base_runs.end, journal, KEY, done, partial(_switch, journal))
        except _Incomplete:
            base_runs.raise_if_interrupted(journal)
    return dict(journal.outcomes[KEY].result)


def on_retry(actor: Actor, run: Run) -> None:
    assert run.subject is not None
    rights.require(actor, run.subject, Level.EDIT)
    KnowledgeBase.find(run.subject.id).locked()
    if readers.hidden_from(actor).filter(base_id=run.subject.id).exists():
        Run.objects.filter(id=run.id).update(is_withheld=True)
        run.is_withheld = True
    if not Index.objects.filter(run=run.source).exclude(state=State.GONE).update(run=run):
        raise SoitError(
            Code.CONFLICT, "Its index is complete or no longer wanted, so there is nothing to retry."
        )


def _wanted(journal: Journal) -> Index:
    wanted = Index.objects.filter(id=journal.pinned["index"]).exclude(state=State.GONE)
    if (index := wanted.select_related("base").first()) is None:
        raise base_runs.withdrawn()
    base_runs.require_editor(journal.run, index.base)
    return index


def _next(journal: Journal, index: Index, after: str) -> Edition | None:
    _wanted(journal)
    lacking = indexes.unembedded_editions(index).filter(id__gt=after).select_related("document")
    edition = lacking.order_by("id").first()
    if edition and edition.document and edition.document.restricted:
        disclosures.record(journal.run, [edition.document.id])
    return edition


def _switch(journal: Journal) -> None:
    Workspace(id=journal.run.workspace_id).lock()
    base = KnowledgeBase(id=journal.run.subject_id or "").locked()
    # Another document may have become ready while this run was embedding.
    if indexes.unembedded_editions(index := _wanted(journal)).exists():
        raise _Incomplete
    indexes.make_live(index)
    indexes.publish(base_runs.require_editor(journal.run, base), base)
