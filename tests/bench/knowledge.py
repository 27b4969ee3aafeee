"""Measures knowledge bases through the API of a real `soit serve`.

The results are in docs/guides/build/knowledge.md.
"""

import argparse
import csv
import math
import random
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import accumulate
from pathlib import Path

import numpy as np
import psycopg

from tests.support import programs
from tests.support.instances import Instance
from tests.support.knowledge import Base, add_embedder, extras, json_lines, pdf, public_data
from tests.support.upstream import Answer, Upstream

VOCABULARY = [f"w{rank}" for rank in range(1, 50_001)]
ZIPF = list(accumulate(1 / rank for rank in range(1, 50_001)))


@contextmanager
def instance(database, **variables):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if database == "postgres":
            variables["SOIT_DATABASE_URL"] = stack.enter_context(programs.postgres())
        soit = stack.enter_context(Instance(folder, SOIT_ACCESS_TOKEN_MINUTES="600", **variables))
        soit.process = soit.serve()
        yield soit


def ready(base, document):
    while (document := base.api.get(f"{base.path}/documents/{document['id']}?wait=30"))["status"] != "ready":
        assert not document["error"], document
    return document


def ndcg(base, folder, names):
    """Each question has one relevant document, which ranks where its best chunk does."""
    with (folder / "qrels.tsv").open() as file:
        relevant = {
            query: names[document] for query, document, _ in list(csv.reader(file, delimiter="\t"))[1:]
        }

    def gain(query):
        found = [*dict.fromkeys(one["document"] for one in base.query(query["text"], top_k=20)["results"])][
            :10
        ]
        wanted = relevant[query["_id"]]
        return 1 / math.log2(found.index(wanted) + 2) if wanted in found else 0

    with ThreadPoolExecutor(4) as clients:
        return statistics.mean(clients.map(gain, json_lines(folder / "queries.jsonl")))


def quality(database):
    with instance(database, **extras()) as soit:
        api = soit.admin()
        model = {"name": "small", "provider": "here", "kind": "embedding", "model": "Xenova/all-MiniLM-L6-v2"}
        api.apply(providers=[{"name": "here", "kind": "local"}], models=[model])
        for folder in sorted(public_data("retrieval").iterdir()):
            base, corpus = Base.create(api, folder.name), json_lines(folder / "corpus.jsonl")
            # A name is searched too, so these say nothing.
            names = {one["_id"]: f"doc{number}x.txt" for number, one in enumerate(corpus)}
            for document in [base.upload(names[one["_id"]], one["text"]) for one in corpus]:
                ready(base, document)
            by_keywords = ndcg(base, folder, names)
            api.patch(base.path, {"embedding_model": "small"})
            while not (index := base.index)["answers"]:
                assert not index["error"], index
                time.sleep(1)
            hybrid = ndcg(base, folder, names)
            print(
                f"{database} {folder.name}: nDCG@10 {by_keywords:.3f} by keywords, {hybrid:.3f} hybrid",
                flush=True,
            )


def words(chance, count):
    return " ".join(chance.choices(VOCABULARY, cum_weights=ZIPF, k=count))


def scale(database):
    """A text's vector is the sum of a random one for each of its words that is not among the commonest."""
    table, chance = np.random.default_rng(1).normal(size=(50_001, 384)).astype("f4"), random.Random(1)
    table[1:100] = 0

    def embeds(request):
        ranks = ([int(word[1:]) for word in text.split() if word[0] == "w"] for text in request.json["input"])
        vectors = [table[[0, *some]].sum(axis=0).astype(float).round(3).tolist() for some in ranks]
        upstream.received.clear()
        return Answer({"data": [{"index": index, "embedding": one} for index, one in enumerate(vectors)]})

    with instance(database) as soit, Upstream() as upstream:
        api = soit.admin()
        add_embedder(api, upstream)
        upstream.default = embeds
        for size in (10_000, 100_000):
            base, samples = Base.create(api, f"of-{size}", embedding_model="embedder"), []
            for number in range(size // 1000):
                texts = [words(chance, 80) for _ in range(1000)]
                samples += chance.sample(texts, 10)
                ready(base, base.upload(f"{number}.md", "".join(f"# -\n\n{text}\n\n" for text in texts)))
            if url := soit.environment.get("SOIT_DATABASE_URL"):
                with psycopg.connect(url, autocommit=True) as connection:
                    connection.execute("VACUUM ANALYZE")
            asked = [(" ".join(chance.sample(text.split(), 8)), text) for text in chance.sample(samples, 100)]
            report(base, asked, f"{database} {size} chunks, hybrid")
            api.patch(base.path, {"embedding_model": None})
            report(base, asked, f"{database} {size} chunks, keywords")


def report(base, asked, title):
    whole, searching, hits = [], [], 0
    for query, text in asked:
        started = time.perf_counter()
        answer = base.query(query, top_k=10)
        whole.append(time.perf_counter() - started)
        hits += any(text in one["text"] for one in answer["results"])
        [step] = [step for step in base.api.record(answer)["steps"] if step["key"] == "search"]
        began, ended = map(datetime.fromisoformat, (step["attempts"][0]["started_at"], step["ended_at"]))
        searching.append((ended - began).total_seconds())
    query_ms, search_ms = (statistics.median(times) * 1000 for times in (whole, searching))
    print(f"{title}: {query_ms:.0f} ms, of which the search {search_ms:.0f}; {hits} of 100 found", flush=True)


@contextmanager
def peak_memory(pid):
    """Yields the most MiB that the server, and that any child of it, has held."""
    peaks, stop = {"server": 0, "parser": 0}, threading.Event()

    def watch():
        while not stop.wait(0.05):
            for status in Path("/proc").glob("[0-9]*/status"):
                try:
                    facts = dict(line.split(":", 1) for line in status.read_text().splitlines())
                except OSError:
                    continue
                who = "server" if int(facts["Pid"]) == pid else "parser" if int(facts["PPid"]) == pid else ""
                # Until it has begun its own program, a child shows its parent's memory.
                if who and "VmRSS" in facts and (who == "server" or "python" in facts["Name"]):
                    peaks[who] = max(peaks[who], int(facts["VmRSS"].split()[0]) // 1024)

    threading.Thread(target=watch, daemon=True).start()
    yield peaks
    stop.set()


def ingestion(database):
    chance = random.Random(1)
    with instance(database) as soit:
        for pages in (1, 200, 2000):
            base = Base.create(soit.admin(), f"of-{pages}")
            file = pdf(*([words(chance, 12) for _ in range(45)] for _ in range(pages)))
            with peak_memory(soit.process.pid) as peaks:
                started = time.perf_counter()
                ready(base, base.upload("book.pdf", file))
                print(
                    f"{database} {pages} pages: {time.perf_counter() - started:.1f} s, MiB {peaks}",
                    flush=True,
                )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quality, scale, ingestion)}
    parser = argparse.ArgumentParser()
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("--database", choices=["sqlite", "postgres"], action="append")
    chosen = parser.parse_args()
    for name in chosen.part or parts:
        for database in chosen.database or ["sqlite", "postgres"]:
            parts[name](database)
