"""Which runs have which terms. Runs are numbered, and a row covers one term in one block of those numbers."""

# ruff: noqa: S608

import hashlib
import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from django.db import connection

from apps.ledger import digest_keys
from apps.observe.models import RunPosting

#: A row holds a list of 2-byte positions until that would be as long as a bitmap, and then the bitmap.
BLOCK = 4096
_BITMAP_BYTES = BLOCK // 8
KEY_BYTES = 6
_TABLE = RunPosting._meta.db_table
_TERMS_AT_ONCE = 5000


@dataclass(frozen=True)
class Hits:
    """A set of runs' numbers."""

    #: By block, a bit for each of its runs.
    blocks: Mapping[int, int]

    @classmethod
    def of(cls, numbers: Iterable[int]) -> "Hits":
        blocks = defaultdict[int, int](int)
        for block, position in (divmod(number, BLOCK) for number in numbers):
            blocks[block] |= 1 << position
        return cls(blocks)

    @classmethod
    def of_range(cls, numbers: range) -> "Hits":
        """The range must start where a block does."""
        starts = range(numbers.start, numbers.stop, BLOCK)
        return cls({start // BLOCK: (1 << min(numbers.stop - start, BLOCK)) - 1 for start in starts})

    def __and__(self, other: "Hits") -> "Hits":
        return self._each(lambda block, bits: bits & other.blocks.get(block, 0))

    def __sub__(self, other: "Hits") -> "Hits":
        return self._each(lambda block, bits: bits & ~other.blocks.get(block, 0))

    def __or__(self, other: "Hits") -> "Hits":
        both = {block: bits | self.blocks.get(block, 0) for block, bits in other.blocks.items()}
        return Hits({**self.blocks, **both})

    def __len__(self) -> int:
        return sum(bits.bit_count() for bits in self.blocks.values())

    def __contains__(self, number: int) -> bool:
        block, position = divmod(number, BLOCK)
        return bool(self.blocks.get(block, 0) >> position & 1)

    def __iter__(self) -> Iterator[int]:
        """The highest first."""
        for block in sorted(self.blocks, reverse=True):
            yield from (block * BLOCK + position for position in _positions(self.blocks[block]))

    def below(self, number: int) -> "Hits":
        last, position = divmod(number, BLOCK)
        earlier = {block: bits for block, bits in self.blocks.items() if block < last}
        return Hits({**earlier, last: self.blocks.get(last, 0) & ((1 << position) - 1)})

    def in_blocks(self, blocks: Iterable[int]) -> "Hits":
        return Hits({block: self.blocks[block] for block in blocks if block in self.blocks})

    def _each(self, change: Callable[[int, int], int]) -> "Hits":
        return Hits({block: left for block, bits in self.blocks.items() if (left := change(block, bits))})


def keys_of(terms: Iterable[str]) -> bytes:
    """The terms' digests under the key of the workspace in scope, end to end."""
    keyed, keys = hashlib.blake2b(digest_size=KEY_BYTES, key=digest_keys.derived("run index")), []
    # Hashing the key is half of the work, so do it once.
    keyed.update(b"term ")
    for term in terms:
        hasher = keyed.copy()
        hasher.update(term.encode(errors="replace"))
        keys.append(hasher.digest())
    # Sorted, so that what is stored does not have the order of the text.
    return b"".join(sorted(set(keys)))


def add(keys_by_number: Mapping[int, bytes]) -> None:
    """Adds runs that have no postings for these terms yet. Lock the index first."""
    for block, added in by_block(keys_by_number).items():
        stored = {term: data for _, term, data in read([block], added)}
        write(block, {term: _extended(stored.get(term, b""), new) for term, new in added.items()})


def remove(keys_by_number: Mapping[int, bytes]) -> None:
    """Leaves no trace of these runs, nor of a term that only they had. Lock the index first."""
    for block, removed in by_block(keys_by_number).items():
        left = {term: _bits(data) & ~_bits_at(removed[term]) for _, term, data in read([block], removed)}
        write(block, {term: _packed(bits) for term, bits in left.items() if bits})
        delete(block, [term for term, bits in left.items() if not bits])


def find(numbers: range, all_of: Collection[str], one_of: Collection[str] = ()) -> Hits:
    """The runs that have all of the first terms and, if there are others, one of those."""
    return narrow(Hits.of_range(numbers), [*([term] for term in all_of), *([one_of] if one_of else [])])


def narrow(hits: Hits, choices: Iterable[Collection[str]]) -> Hits:
    """Those of the hits that have a term from each of the collections."""
    for terms in choices:
        having = defaultdict[int, int](int)
        for block, _, data in read(hits.blocks, list(_split(keys_of(terms)))):
            having[block] |= _bits(data)
        hits &= Hits(having)
    return hits


def sizes(block: int, terms: Collection[int]) -> dict[int, int]:
    """How many of the block's runs have each term."""
    return {term: _bits(data).bit_count() for _, term, data in read([block], terms)}


def _split(keys: bytes) -> Iterator[int]:
    return (int.from_bytes(keys[at : at + KEY_BYTES]) for at in range(0, len(keys), KEY_BYTES))


def by_block(keys_by_number: Mapping[int, bytes]) -> dict[int, dict[int, list[int]]]:
    """For each block, the positions of the runs that have each term."""
    blocks: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, keys in keys_by_number.items():
        block, position = divmod(number, BLOCK)
        for term in _split(keys):
            blocks[block][term].append(position)
    return blocks


def _extended(data: bytes, positions: list[int]) -> bytes:
    if len(data) + 2 * len(positions) < _BITMAP_BYTES:
        return data + struct.pack(f"<{len(positions)}H", *positions)
    return _packed(_bits(data) | _bits_at(positions))


def _packed(bits: int) -> bytes:
    if 2 * bits.bit_count() < _BITMAP_BYTES:
        return struct.pack(f"<{bits.bit_count()}H", *_positions(bits))
    return bits.to_bytes(_BITMAP_BYTES, "little")


def _bits(data: bytes) -> int:
    if len(data) == _BITMAP_BYTES:
        return int.from_bytes(data, "little")
    return _bits_at(struct.unpack(f"<{len(data) // 2}H", data))


def _bits_at(positions: Iterable[int]) -> int:
    bitmap = bytearray(_BITMAP_BYTES)
    for position in positions:
        bitmap[position >> 3] |= 1 << (position & 7)
    return int.from_bytes(bitmap, "little")


def _positions(bits: int) -> Iterator[int]:
    while bits:
        position = bits.bit_length() - 1
        yield position
        bits ^= 1 << position


def _listed(numbers: Collection[int]) -> Iterator[str]:
    ordered = sorted(numbers)
    for start in range(0, len(ordered), _TERMS_AT_ONCE):
        yield ",".join(f"{number:d}" for number in ordered[start : start + _TERMS_AT_ONCE])


def read(blocks: Collection[int], terms: Collection[int]) -> list[tuple[int, int, bytes]]:
    rows = []
    with connection.cursor() as cursor:
        for some_blocks in _listed(blocks):
            for some_terms in _listed(terms):
                cursor.execute(
                    f"SELECT block, term, positions FROM {_TABLE} "
                    f"WHERE block IN ({some_blocks}) AND term IN ({some_terms})"
                )
                rows += [(block, term, bytes(data)) for block, term, data in cursor.fetchall()]
    return rows


def delete(block: int, terms: Collection[int]) -> None:
    with connection.cursor() as cursor:
        for some_terms in _listed(terms):
            cursor.execute(f"DELETE FROM {_TABLE} WHERE block = {block:d} AND term IN ({some_terms})")


def write(block: int, by_term: Mapping[int, bytes]) -> None:
    insert = f"INSERT INTO {_TABLE} (block, term, positions)"
    replacing = "ON CONFLICT (block, term) DO UPDATE SET positions = excluded.positions"
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            rows = [(block, *row) for row in sorted(by_term.items())]
            cursor.executemany(f"{insert} VALUES (%s, %s, %s) {replacing}", rows)
        elif by_term:
            # Two texts, since psycopg writes a list slowly.
            cursor.execute(
                f"{insert} SELECT %s, term::bigint, decode(data, 'hex') "
                "FROM unnest(string_to_array(%s, ' '), string_to_array(%s, ' ')) AS new (term, data) "
                f"{replacing}",
                [block, " ".join(map(str, by_term)), " ".join(map(bytes.hex, by_term.values()))],
            )
