"""Ranks a base's chunks by keywords and, given a vector, by meaning too."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Q

from apps.knowledge import chunks
from apps.knowledge.models import Chunk, Edition, Index, KnowledgeBase, State
from apps.knowledge.search import keywords, vectors

#: How many chunks are taken from each of the two rankings.
CANDIDATES = 100

_HAS_UNSEEN_CHUNKS = Q(state__in=[State.BUILDING, State.GONE]) | Q(state=State.WAITING, chunk_count__gt=0)


def search(
    base: KnowledgeBase, text: str, count: int, index: Index | None = None, vector: bytes = b""
) -> list[dict[str, Any]]:
    for _ in range(3):
        unready = base.editions.filter(_HAS_UNSEEN_CHUNKS)
        hidden = set(unready.values_list("number", flat=True))
        results = _search(base, text, count, index, vector, hidden)
        # If a new edition went live during the search, both it and the old one may have been missed.
        if not (hidden and Edition.objects.filter(number__in=hidden, state=State.LIVE).exists()):
            break
    return results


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


def _search(
    base: KnowledgeBase, text: str, count: int, index: Index | None, vector: bytes, hidden: set[int]
) -> list[dict[str, Any]]:
    query = keywords.query_of(base, text)
    scores = by_words = keywords.best(query, hidden, max(CANDIDATES, count))
    by_meaning: dict[int, float] = {}
    if index is not None:
        by_meaning = vectors.nearest(index, vector, hidden, max(CANDIDATES, count))
        by_words = by_words | keywords.scores(query, by_meaning.keys() - by_words.keys())
        by_meaning |= vectors.cosines(index, vector, by_words.keys() - by_meaning.keys())
        # A chunk that this model has not embedded is neither near nor far.
        middle = sorted(by_meaning.values())[len(by_meaning) // 2] if by_meaning else 0
        scores = fused(by_words, dict.fromkeys(by_words if by_meaning else (), middle) | by_meaning)
    best = sorted(scores, key=lambda number: (-scores[number], number))[:count]
    live = Chunk.objects.filter(number__in=best).select_related("edition__document").defer("keys")
    found = {
        chunk.number: chunk
        for chunk in live
        if chunk.edition.base_id == base.id and chunk.edition.state == State.LIVE
    }
    return [
        _result(found[number], scores[number], by_words.get(number, 0), by_meaning.get(number))
        for number in best
        if number in found
    ]


def _result(chunk: Chunk, score: float, by_words: float, by_meaning: float | None) -> dict[str, Any]:
    passage = chunks.decrypt_chunk(chunk)
    return {
        "document": str(chunk.edition.document),
        "page": chunk.page,
        "heading": passage.piece.heading,
        "text": passage.text,
        "score": round(score, 4),
        "keyword_score": round(by_words, 4),
        "vector_score": None if by_meaning is None else round(by_meaning, 4),
        "document_id": chunk.edition.document_id,
        "chunk_id": chunk.id,
    }
