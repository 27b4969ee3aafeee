"""Reads the answers of embedding and reranking models. An incomplete answer raises ValueError."""

from typing import Any

from apps.llm.pricing import Usage, count


def checked_vectors(vectors: list[Any], texts: int) -> list[list[float]]:
    if len(vectors) != texts or len({len(vector) for vector in vectors}) != 1 or not vectors[0]:
        raise ValueError("Expected one vector for each text, all of one length.")
    if not all(set(map(type, vector)) <= {float, int} for vector in vectors):
        raise ValueError("Expected numbers.")
    return vectors


def ranking_in(body: Any, documents: int) -> list[dict[str, Any]]:
    """The ranking, best first.

    Cohere, Jina, vLLM and llama.cpp answer with `results`, and Voyage with `data`.
    """
    items = body["results"] if "results" in body else body["data"]
    scores = {item["index"]: float(item.get("relevance_score", item.get("score"))) for item in items}
    if (
        not scores
        or len(scores) != len(items)
        or not all(type(index) is int and 0 <= index < documents for index in scores)
    ):
        raise ValueError("Expected each document at most once.")
    return [
        {"index": index, "score": scores[index]} for index in sorted(scores, key=lambda index: -scores[index])
    ]


def input_usage(usage: Any) -> Usage | None:
    tokens = count(usage, "prompt_tokens") or count(usage, "total_tokens")
    return Usage(tokens) if tokens else None
