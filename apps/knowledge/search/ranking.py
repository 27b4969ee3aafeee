"""Ranks a base's chunks by keywords and, given a vector, by meaning too."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from apps.core.db.transactions import repeatable_read
from apps.knowledge import chunks, metadata
from apps.knowledge.models import Chunk, Index, KnowledgeBase, State
from apps.knowledge.search import keywords, vectors
from apps.knowledge.search.selection import select
from apps.tenancy.actors import Actor

#: How many chunks are taken from each of the two rankings.
CANDIDATES = 100


@dataclass(frozen=True)
class Question:
    text: str
    count: int
    wanted: metadata.Filter = field(default_factory=dict)
    #: With an index, the text's vector by that index's model.
    index: Index | None = None
    vector: bytes = b""


@dataclass(frozen=True)
class Found:
    results: list[dict[str, Any]]
    #: The ids of those of the results' documents that have readers.
    restricted: set[str]


def fused(*rankings: Mapping[int, float]) -> dict[int, float]:
    """Merges rankings by the mean of their scores, each scaled to the range 0 to 1."""
    numbers = {number for ranking in rankings for number in ranking}
    total = dict.fromkeys(numbers, 0.0)
    for ranking in filter(None, rankings):
        low, high = min(ranking.get(number, 0) for number in numbers), max(ranking.values())
        for number in numbers:
            share = (ranking.get(number, 0) - low) / (high - low) if high > low else 1
            total[number] += share / len(rankings)
    return total


@repeatable_read()
def search(actor: Actor, base: KnowledgeBase, question: Question) -> Found:
    """Reads one snapshot, so that a document which changes meanwhile counts wholly or not at all."""
    selection, index, vector = select(actor, base, question.wanted), question.index, question.vector
    query, candidates = keywords.query_of(base, question.text, selection), max(CANDIDATES, question.count)
    scores = by_words = keywords.best(query, selection, candidates)
    by_meaning: dict[int, float] = {}
    if index is not None:
        by_meaning = vectors.nearest(index, vector, selection, candidates)
        by_words = by_words | keywords.scores(query, by_meaning.keys() - by_words.keys())
        by_meaning |= vectors.cosines(index, vector, by_words.keys() - by_meaning.keys())
        # A chunk that this model has not embedded is neither near nor far.
        middle = sorted(by_meaning.values())[len(by_meaning) // 2] if by_meaning else 0
        scores = fused(by_words, dict.fromkeys(by_words if by_meaning else (), middle) | by_meaning)
    best = sorted(scores, key=lambda number: (-scores[number], number))[: question.count]
    rows = Chunk.objects.filter(number__in=best).select_related("edition__document").defer("keys")
    live = [chunk for chunk in rows if chunk.edition.base_id == base.id and chunk.edition.state == State.LIVE]
    return Found(
        [
            _result(chunk, scores[chunk.number], by_words.get(chunk.number, 0), by_meaning.get(chunk.number))
            for chunk in sorted(live, key=lambda chunk: best.index(chunk.number))
        ],
        {document.id for chunk in live if (document := chunk.edition.document) and document.restricted},
    )


def _result(chunk: Chunk, score: float, by_words: float, by_meaning: float | None) -> dict[str, Any]:
    passage, document = chunks.decrypt_chunk(chunk), chunk.edition.document
    assert document is not None
    return {
        "document": document.name,
        "page": chunk.page,
        "heading": passage.piece.heading,
        "text": passage.text,
        "score": round(score, 4),
        "keyword_score": round(by_words, 4),
        "vector_score": None if by_meaning is None else round(by_meaning, 4),
        "document_id": chunk.edition.document_id,
        "chunk_id": chunk.id,
        "metadata": dict(document.metadata),
    }
