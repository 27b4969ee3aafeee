"""A search gives the results and the scores that it would if the base had no hidden document."""

import random
from importlib import import_module

import pytest
from django.db import connection

from apps.knowledge.models import Edition, State
from apps.knowledge.search import keywords, ranking
from tests.support.knowledge import Base

WORDS = [f"w{rank}" for rank in range(1, 61)]


def markdown(chance, chunks):
    """Each document favours other words, so that each one moves the statistics."""
    weights = [chance.random() / rank for rank in range(1, 61)]
    texts = (" ".join(chance.choices(WORDS, weights, k=chance.randint(3, 30))) for _ in range(chunks))
    return "".join(f"# -\n\n{text}\n\n" for text in texts)


def answers(base, queries, **fields):
    return [base.query(query, top_k=top_k, **fields)["results"] for query, top_k in queries]


@pytest.mark.parametrize("embedding_model", [None, "embedder"])
@pytest.mark.parametrize(("seed", "hidden_chunks"), [(1, 8), (2, 90)], ids=["few hidden", "most hidden"])
def test_a_search_ranks_as_if_the_hidden_documents_had_been_deleted(
    workspace, api, embedder, monkeypatch, *, embedding_model, seed, hidden_chunks
):
    # Small enough for these bases to reach both bounds.
    monkeypatch.setattr(ranking, "CANDIDATES", 15)
    monkeypatch.setattr(keywords, "POSTINGS_READ", 30)
    chance, base = random.Random(seed), Base.create(api, embedding_model=embedding_model)
    dev = workspace.member("dev")
    for number, readers in enumerate([None, None, {"members": [dev.email]}]):
        base.add(f"shown{number}.md", markdown(chance, 20), readers=readers, metadata={"kept": True})
    hidden = [base.add(f"hidden{one}.md", markdown(chance, hidden_chunks), readers={}) for one in range(3)]
    with workspace.scope():
        # As an ingestion leaves it that stops between indexing and going live.
        Edition.objects.filter(document=hidden[0]["id"]).update(state=State.BUILDING)
    queries = [
        (" ".join(chance.sample([*WORDS, "hidden1"], chance.randint(1, 8))), chance.choice([1, 5, 40]))
        for _ in range(8)
    ]
    queries.append(("hidden1 hidden2", 5))

    by_readers, by_filter = answers(Base(dev), queries), answers(base, queries, filter={"kept": True})
    with_all = answers(base, queries[:3])
    for document in hidden:
        api.ok("DELETE", f"{base.path}/documents/{document['id']}")

    # With no filter pgvector would use its approximate index, whose results may vary.
    exactly = {"filter": {"kept": True}} if embedding_model and connection.vendor == "postgresql" else {}
    assert by_readers == by_filter == answers(base, queries, **exactly)
    assert with_all != by_readers[:3]
    assert sum(map(len, by_readers)) > 20


def test_an_upgrade_counts_each_editions_share_of_the_index_as_ingestion_does(workspace, base):
    base.add("long.md", markdown(random.Random(1), 120))
    migration = import_module("apps.knowledge.migrations.0004_metadata_and_readers")
    with workspace.scope(), connection.cursor() as cursor:
        shares = Edition.objects.values_list("indexed_chunks", "indexed_words")
        before = shares.get()
        Edition.objects.update(indexed_chunks=0, indexed_words=0)

        cursor.execute(f"{migration.COUNT_INDEXED} WHERE workspace_id = %s", [workspace.id])

        assert (shares.get(), before[0]) == (before, 120)
