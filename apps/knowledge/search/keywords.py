"""The keyword index, and BM25 over it. The SQL suits both databases, and only numbers go into it."""

# ruff: noqa: S608

import hashlib
import math
import struct
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from django.db import connection
from django.db.models import F

from apps.core.data.terms import terms_in
from apps.knowledge.models import POSITION_BITS, Chunk, Edition, KnowledgeBase, Posting, Term
from apps.knowledge.search.selection import Selection

K1, B = 1.2, 0.75
#: How many postings a query reads to find its candidates, however large the base is.
POSTINGS_READ = 30_000
MAX_TERMS = 128
#: Looking up one edition's postings of a term takes about as long as reading this many.
_POSTINGS_FOR_A_LOOKUP = 5

#: No text has these terms, so their rows count the base's chunks and words.
_CHUNKS, _WORDS = "", " "
_POSTINGS, _TERMS = Posting._meta.db_table, Term._meta.db_table


@dataclass(frozen=True)
class Entry:
    """A chunk, and how often it has each term."""

    chunk: Chunk
    counts: Counter[int]


@dataclass(frozen=True)
class Query:
    #: The weight of each query term that occurs in the base, rarest first.
    weights: Mapping[int, float]
    #: The terms whose postings are all read. The others only add to the scores of what these find.
    leading: Sequence[int]
    average_length: float


def entries_of(base: KnowledgeBase, texts: Iterable[tuple[Chunk, str]]) -> list[Entry]:
    key = cache(partial(_key, base))
    return [Entry(chunk, Counter(map(key, terms_in(text, base.language)))) for chunk, text in texts]


def add(base: KnowledgeBase, entries: Sequence[Entry]) -> None:
    """Indexes chunks of one edition that have no postings yet. Call it in a transaction."""
    rows = []
    for entry in entries:
        chunk, counts = entry.chunk, entry.counts
        chunk.keys, chunk.length = struct.pack(f"<{len(counts)}q", *counts), min(counts.total(), 2**15 - 1)
        rows += [(key, chunk.number, min(count, chunk.length), chunk.length) for key, count in counts.items()]
    Chunk.objects.bulk_update([entry.chunk for entry in entries], ["keys", "length"])
    if rows:
        _insert(f"INSERT INTO {_POSTINGS} (term, chunk, count, length) VALUES {{}}", rows)
    _count(base, [entry.chunk for entry in entries], 1)


def remove(base: KnowledgeBase, chunks: Sequence[Chunk]) -> None:
    """Removes the postings of consecutive chunks, given in order. Call it in a transaction."""
    if indexed := [chunk for chunk in chunks if chunk.keys is not None]:
        keys, first, last = _listed(_count(base, indexed, -1)), indexed[0].number, indexed[-1].number
        _execute(f"DELETE FROM {_POSTINGS} WHERE term IN ({keys}) AND chunk BETWEEN {first:d} AND {last:d}")
        _execute(f"DELETE FROM {_TERMS} WHERE term IN ({keys}) AND total = 0")


def query_of(base: KnowledgeBase, text: str, selection: Selection) -> Query:
    """Weighs the text's terms by the selected editions alone."""
    keys = {_key(base, term) for term in (_CHUNKS, _WORDS, *terms_in(text, base.language))}
    totals = dict(Term.objects.filter(term__in=keys).values_list("term", "total"))
    chunks, words = (totals.pop(_key(base, term), 0) for term in (_CHUNKS, _WORDS))
    chunks, words = selection.share_of(chunks, selection.chunks), selection.share_of(words, selection.words)
    listed = _totals_in(selection, totals)
    shares = {key: selection.share_of(total, listed.get(key, 0)) for key, total in totals.items()}
    totals = {key: total for key, total in shares.items() if total}
    rarest = sorted(totals, key=lambda key: (totals[key], key))[:MAX_TERMS]
    leading: list[int] = []
    read = 0
    for key in rarest:
        read += totals[key]
        # With too few leading terms, the chunks that have all of them would not stand out.
        if not leading or read <= POSTINGS_READ or (len(leading) < 3 and totals[key] <= chunks / 4):
            leading.append(key)
    weights = {key: rarity(totals[key], chunks) for key in rarest}
    return Query(weights, leading, max(words, 1) / max(chunks, 1))


def rarity(having: int, among: int) -> float:
    return math.log(1 + (among - having + 0.5) / (having + 0.5))


def best(query: Query, selection: Selection, count: int) -> dict[int, float]:
    """Returns scores by chunk number, best first."""
    shown = selection.sql("chunk")
    if len(query.leading) == len(query.weights):
        return _scores(query, query.leading, shown, count)
    return dict(list(scores(query, _scores(query, query.leading, shown, max(300, count))).items())[:count])


def scores(query: Query, numbers: Collection[int]) -> dict[int, float]:
    return _scores(query, query.weights, f"chunk IN ({_listed(numbers)})", len(numbers))


def _scores(query: Query, keys: Collection[int], condition: str, count: int) -> dict[int, float]:
    if not (keys and count):
        return {}
    weight = " ".join(f"WHEN {key:d} THEN {_real(query.weights[key] * (K1 + 1))}" for key in keys)
    damping = f"{_real(K1 * (1 - B))} + {_real(K1 * B / query.average_length)} * length"
    # Rounded, so that the order in which the database adds cannot break a tie.
    total = f"ROUND(1e9 * SUM(CASE term {weight} END * count / (count + {damping}))) / 1e9"
    return _pairs(
        f"SELECT chunk, {total} AS score FROM {_POSTINGS} WHERE term IN ({_listed(keys)}) AND {condition} "
        f"GROUP BY chunk ORDER BY score DESC, chunk LIMIT {count:d}"
    )


def _totals_in(selection: Selection, totals: Mapping[int, int]) -> dict[int, int]:
    """For each of these terms, how many chunks of the selection's listed editions have it."""
    if not selection.chunks:
        return {}
    found: dict[int, int] = {}
    most = _POSTINGS_FOR_A_LOOKUP * len(selection.numbers)
    if rare := [key for key, total in totals.items() if total <= most]:
        found |= _pairs(
            f"SELECT term, COUNT(*) FROM {_POSTINGS} WHERE term IN ({_listed(rare)}) "
            f"AND (chunk >> {POSITION_BITS}) IN ({_listed(selection.numbers)}) GROUP BY term"
        )
    if common := [key for key, total in totals.items() if total > most]:
        terms, firsts = _rows(common), _rows(number << POSITION_BITS for number in selection.numbers)
        span = f"chunk BETWEEN firsts.column1 AND firsts.column1 + {(1 << POSITION_BITS) - 1}"
        having = f"SELECT COUNT(*) FROM {_POSTINGS} WHERE term = terms.column1 AND {span}"
        found |= _pairs(
            f"SELECT terms.column1, CAST(SUM(({having})) AS bigint) "
            f"FROM ({terms}) AS terms, ({firsts}) AS firsts GROUP BY terms.column1"
        )
    return found


def _count(base: KnowledgeBase, chunks: Sequence[Chunk], sign: int) -> Collection[int]:
    """Adds one edition's chunks to the totals, or subtracts them. Returns the keys that changed."""
    changes = Counter(key for chunk in chunks for (key,) in struct.iter_unpack("<q", chunk.keys or b""))
    changes[_key(base, _CHUNKS)] = len(chunks)
    changes[_key(base, _WORDS)] = words = sum(chunk.length for chunk in chunks)
    Edition.objects.filter(id=chunks[0].edition_id).update(
        indexed_chunks=F("indexed_chunks") + sign * len(chunks),
        indexed_words=F("indexed_words") + sign * words,
    )
    _insert(
        f"INSERT INTO {_TERMS} (term, total) VALUES {{}} "
        f"ON CONFLICT (term) DO UPDATE SET total = {_TERMS}.total + excluded.total",
        [(key, sign * change) for key, change in changes.items()],
    )
    return changes


def _key(base: KnowledgeBase, term: str) -> int:
    digest = hashlib.blake2b(term.encode(errors="replace"), digest_size=8, key=base.salt).digest()
    return int.from_bytes(digest) >> 1


def _insert(sql: str, rows: Sequence[tuple[int, ...]]) -> None:
    # Sorted, so that two writers lock rows in the same order.
    rows = sorted(rows)
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            # SQLite would keep each long statement in its cache.
            cursor.executemany(sql.format(f"({','.join(['%s'] * len(rows[0]))})"), rows)
        else:
            cursor.execute(sql.format(",".join(map(str, rows))))


def _listed(numbers: Iterable[int]) -> str:
    return ",".join(f"{number:d}" for number in numbers)


def _rows(numbers: Iterable[int]) -> str:
    return "VALUES " + ",".join(f"({number:d})" for number in numbers)


def _pairs(sql: str) -> dict[int, Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return dict(cursor.fetchall())


def _real(number: float) -> str:
    return f"CAST({number:.17g} AS double precision)"


def _execute(sql: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(sql)
