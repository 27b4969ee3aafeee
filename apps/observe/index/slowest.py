"""The slowest runs of each block, by status and by what they called, for `min_duration_ms`.

A row lists the `KEPT` slowest of a posting's runs, so its size does not grow with them. A filter finds all
that pass it in that list, or else at least `KEPT` pass in that block. The row is stored beside its posting,
under the term's complement, which is negative.
"""

import struct
from collections import defaultdict
from collections.abc import Collection, Mapping

from apps.observe.index import postings
from apps.observe.index.postings import BLOCK, Hits

KEPT = 64
#: A row is a bound, which each run that it leaves out is under, and then its runs, the slowest first.
_BOUND, _RUN = struct.Struct("<I"), struct.Struct("<IH")
#: In milliseconds, which is 49 days. Anything longer counts as this.
_LONGEST = 2**32 - 2

#: Each run's duration and its position in the block.
Runs = list[tuple[int, int]]


def add(durations_by_number: Mapping[int, Mapping[str, int]]) -> None:
    """Takes each run's milliseconds by term. Lock the index and add the runs to their postings first."""
    by_block: dict[int, dict[str, Runs]] = defaultdict(lambda: defaultdict(list))
    for number, durations in durations_by_number.items():
        block, position = divmod(number, BLOCK)
        for term, duration in durations.items():
            by_block[block][term].append((min(max(duration, 0), _LONGEST), position))
    for block, by_term in by_block.items():
        added = {_key(term): runs for term, runs in by_term.items()}
        stored = {key: _unpacked(data) for _, key, data in postings.read([block], added)}
        sizes, changed = postings.sizes(block, [~key for key in added if key not in stored]), {}
        for key, new in added.items():
            # A new row would hide the runs that its posting already had. With no row, all of them are tried.
            if sizes.get(~key, 0) > len(new):
                continue
            bound, runs = stored.get(key, (0, []))
            if new := [run for run in new if run[0] >= bound]:
                changed[key] = _packed(bound, runs + new)
        postings.write(block, changed)


def remove(keys_by_number: Mapping[int, bytes]) -> None:
    """Call it once these runs are out of their postings, so that a row goes with its posting."""
    for block, removed in postings.by_block(keys_by_number).items():
        stored = {~key: data for _, key, data in postings.read([block], [~term for term in removed])}
        left = {}
        for _, term, _ in postings.read([block], stored):
            (bound, runs), gone = _unpacked(stored[term]), set(removed[term])
            left[~term] = _packed(bound, [run for run in runs if run[1] not in gone])
        postings.write(block, left)
        postings.delete(block, [~term for term in stored if ~term not in left])


def narrow(hits: Hits, terms: Collection[str], milliseconds: int) -> Hits:
    """Those of the hits that have one of the terms, and may have lasted so long under it."""
    least, found = min(milliseconds, _LONGEST), Hits({})
    for term in terms:
        listed = {
            block: _at_least(least, data)
            for block, _, data in postings.read(hits.blocks, [_key(term)])
            if _BOUND.unpack_from(data)[0] <= least
        }
        others = hits.in_blocks(hits.blocks.keys() - listed.keys())
        found |= hits & Hits(listed) | postings.narrow(others, [[term]])
    return found


def _key(term: str) -> int:
    return ~int.from_bytes(postings.keys_of([term]))


def _at_least(milliseconds: int, data: bytes) -> int:
    bits = 0
    for duration, position in _RUN.iter_unpack(data[_BOUND.size :]):
        if duration < milliseconds:
            break
        bits |= 1 << position
    return bits


def _packed(bound: int, runs: Runs) -> bytes:
    runs = sorted(runs, reverse=True)
    if len(runs) > KEPT:
        bound = max(bound, runs[KEPT][0] + 1)
    return _BOUND.pack(bound) + b"".join(_RUN.pack(*run) for run in runs[:KEPT])


def _unpacked(data: bytes) -> tuple[int, Runs]:
    return _BOUND.unpack_from(data)[0], list(_RUN.iter_unpack(data[_BOUND.size :]))
