"""Embeds an edition's chunks. A batch's vectors are stored in the commit that settles its call."""

from functools import partial
from typing import Any

from django.db.models import Max

from apps import ports
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database, in_threads
from apps.knowledge import chunks
from apps.knowledge.ingestion import base_runs
from apps.knowledge.models import Edition, Index, State, Vector
from apps.knowledge.search import vectors
from apps.knowledge.stores import StoreDown, store_for
from apps.ledger.journal.journal import Journal
from apps.ledger.models import StepType
from apps.ledger.outcomes import Outcome
from apps.llm import targets as models
from apps.ports.targets import ResultToStore

COPY_KEY = "store"


async def fill(journal: Journal, index: Index, edition: Edition) -> None:
    """Embeds the chunks that have no vector yet. Stops if the index or the edition is withdrawn."""
    while texts := await in_database(_next_batch, index, edition):
        first = min(texts) - edition.first
        call = ports.Call(
            f"embed/{edition.id}/{first}",
            StepType.MODEL,
            f"model:{index.model}",
            {"input": list(texts.values())},
            models.resolve,
            # So that the ledger keeps nothing of a document that is deleted.
            record_as={"document_id": edition.document_id, "first_chunk": first, "chunks": len(texts)},
            store_result=partial(_store_result, index, edition, list(texts)),
        )
        if (outcome := await ports.call(journal, call)).error:
            raise outcome.error
        await in_database(require_fit, index, outcome.result["dimensions"])


def require_fit(index: Index, dimensions: int) -> None:
    expected = Index.objects.filter(id=index.id).values_list("dimensions", flat=True).first()
    if expected not in (None, dimensions):
        raise SoitError(
            Code.PROVIDER_ERROR,
            f"The model {index.model} now gives vectors of {dimensions} numbers, and gave {expected} before. "
            "Add it under a new name, and make that the base's embedding_model.",
        )


async def copy(journal: Journal, index: Index, editions: list[Edition] | None = None) -> None:
    """Copies vectors to the vector store, if there is one. If it is down, the clock copies them later."""
    if COPY_KEY in journal.outcomes or not await in_database(_has_store, index):
        return
    await in_database(base_runs.begin, journal, COPY_KEY, {"index": index.id})
    copied = 0
    try:
        store = await in_threads(base_runs.COPIERS, vectors.prepared_store, index)
        assert store is not None
        for edition in editions or await in_database(lambda: [*vectors.uncopied_editions(index, store)]):
            while count := await in_threads(base_runs.COPIERS, vectors.copy_some, index, store, edition.span):
                copied += count
                base_runs.raise_if_interrupted(journal)
        outcome = Outcome({"store": store.name, "vectors": copied})
    except StoreDown as error:
        outcome = Outcome(error=error)
    await in_database(base_runs.end, journal, COPY_KEY, outcome)


def _has_store(index: Index) -> bool:
    if (fresh := _wanted(index).first()) is not None:
        index.dimensions = fresh.dimensions
    return fresh is not None and store_for(index) is not None


def _wanted(index: Index) -> Any:
    return Index.objects.filter(id=index.id).exclude(state=State.GONE)


def _next_batch(index: Index, edition: Edition) -> dict[int, str]:
    """The next texts to embed, by chunk number."""
    last = index.vectors.filter(number__range=edition.span).aggregate(last=Max("number"))["last"]
    start = 0 if last is None else last + 1 - edition.first
    passages = chunks.passages_of(edition, start, index.batch_size)
    # Checked after the read: a batch that was read during a removal would be incomplete.
    if not (
        _wanted(index).exists() and Edition.objects.filter(id=edition.id).exclude(state=State.GONE).exists()
    ):
        return {}
    return {passage.chunk.number: passage.with_heading for passage in passages}


def _store_result(index: Index, edition: Edition, numbers: list[int], result: Any) -> ResultToStore:
    dimensions = len(result["embeddings"][0])
    rows = [
        Vector(index=index, number=number, data=vectors.packed(vector))
        for number, vector in zip(numbers, result["embeddings"], strict=True)
    ]

    def store() -> None:
        _wanted(index).filter(dimensions=None).update(dimensions=dimensions)
        fits = _wanted(index).filter(dimensions=dimensions).select_for_update(no_key=True)
        if fits.values_list("id") and base_runs.is_wanted(edition):
            Vector.objects.bulk_create(rows, ignore_conflicts=True)
            done = (numbers[-1] + 1 - edition.first) / edition.chunk_count
            Edition.objects.filter(id=edition.id, state=State.BUILDING).update(progress=10 + int(70 * done))

    return ResultToStore({"vectors": len(rows), "dimensions": dimensions}, store)
