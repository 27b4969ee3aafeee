"""Finds the runs that have every word of a search, and puts the index's hits in a list's order."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from django.db.models import Q, QuerySet

from apps.core.data.terms import terms_to_find
from apps.core.errors import Invalid
from apps.ledger.access import rights
from apps.ledger.models import Run
from apps.observe.index import blocks, entries, facts, postings
from apps.observe.index.postings import Hits
from apps.observe.models import RunIndex
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

T = TypeVar("T")

#: So many hits are named in one query.
FEW = 2000
#: If the filters let too few of so many hits through, it is quicker to start from the filters.
_MOST_TRIED = 20_000


def hits_for(actor: Actor, index: RunIndex | None, text: str, *, only_own: bool = False) -> Hits:
    """The runs with these words. It may have some that the actor may not read, so filter what it leads to."""
    if not (terms := terms_to_find(text, entries.LANGUAGE)):
        raise Invalid({"q": "Give at least one word or number to search for."})
    if index is None:
        return Hits({})
    # This saves trying each of other people's runs, and the time that it would take tells nothing of them.
    owners = [] if actor.can(Action.AUDIT) else [actor.user_id, *rights.debugged_by(actor)[0]]
    owners = [actor.user_id] if only_own else owners
    return postings.find(index.numbers, terms, [*map(entries.owner_term, owners)])


def newest_among(hits: Hits, runs: QuerySet[Run], most: int) -> list[str]:
    """The ids of the runs that are hits, the last to be indexed first."""
    runs = runs.order_by("-indexed__number")
    if (found := _try_in_order(iter(hits), runs, most)) is not None:
        return found
    numbers = (min(hits.blocks) * postings.BLOCK, next(iter(hits)))
    return _walk(hits, runs.filter(indexed__number__range=numbers), most)


def highest_ids_among(
    index: RunIndex, hits: Hits, runs: QuerySet[Run], *, before: str | None, most: int
) -> list[str] | None:
    """The highest ids of the runs that are hits. None if too few of the hits are of these runs."""
    spans = blocks.of(index).filter(Q(lowest_id__lt=before) if before else Q())
    highest = dict(spans.values_list("block", "highest_id"))
    left = sorted(hits.in_blocks(highest).blocks, key=highest.__getitem__)
    found: list[str] = []
    tried = 0
    while left and (len(found) < most or highest[left[-1]] > found[-1]):
        if tried >= _MOST_TRIED + most:
            return None
        numbers: list[int] = []
        while left and len(numbers) < max(most - len(found), min(tried, FEW), 1):
            numbers += hits.in_blocks([left.pop()])
        for start in range(0, len(numbers), FEW):
            # With an order or a limit, PostgreSQL might walk all runs by their ids instead.
            some = runs.filter(indexed__number__in=numbers[start : start + FEW]).order_by()
            found += some.values_list("id", flat=True)
        found, tried = sorted(found, reverse=True)[:most], tried + len(numbers)
    return found


def first_among(
    index: RunIndex, hits: Hits, runs: QuerySet[Run], *, numbers: QuerySet[Any], sort: str, most: int
) -> list[str]:
    """The ids of the runs that are hits, in the queryset's order. `numbers` is the index, in that order."""
    if len(hits) <= FEW:
        return _first_of_few(hits, runs, most)
    top = (number for (number,) in numbers[:FEW] if number in hits)
    if len(found := _try_in_order(top, runs, most) or []) == most:
        return found
    found = []
    for values, some in _by_magnitude(index, hits, sort):
        in_order = (number for (number,) in _rows(numbers.filter(**{f"{sort}__range": values})))
        if len(some) <= FEW:
            more: list[str] | None = _first_of_few(some, runs, most - len(found))
        else:
            more = _try_in_order(_once_each(filter(some.__contains__, in_order)), runs, most - len(found))
        if more is None:
            return _walk(hits, runs, most)
        if len(found := found + more) == most:
            break
    return found


def _first_of_few(hits: Hits, runs: QuerySet[Run], most: int) -> list[str]:
    return list(runs.filter(indexed__number__in=list(hits)).values_list("id", flat=True)[:most])


def _by_magnitude(index: RunIndex, hits: Hits, sort: str) -> Iterator[tuple[tuple[int, int], Hits]]:
    """Splits the hits by the length of their values, the highest first. Each part comes with its bounds.

    So a list skips the top of the order if all of its runs come late in it.
    """
    if hits.in_blocks(blocks.of(index).exclude(key_check=blocks.key_check()).values_list("block", flat=True)):
        yield (-entries.LARGEST, entries.LARGEST), hits
        return
    parts = {0: hits}
    for bit in range(facts.MAGNITUDE_BITS):
        having = postings.narrow(hits, [[facts.magnitude_term(sort, bit)]])
        halves = (((low, part - having), (low | 1 << bit, part & having)) for low, part in parts.items())
        parts = {magnitude: half for pair in halves for magnitude, half in pair if half.blocks}
    for magnitude in sorted(parts, reverse=True):
        least = 1 << magnitude - 1 if magnitude else -entries.LARGEST
        yield (least, (1 << magnitude) - 1), parts[magnitude]


def _try_in_order(numbers: Iterator[int], runs: QuerySet[Run], most: int) -> list[str] | None:
    """None if too few of the first numbers are of these runs."""
    found: list[str] = []
    tried, size = 0, min(most, FEW)
    while len(found) < most and (some := list(islice(numbers, size))):
        if tried >= _MOST_TRIED:
            return None
        found += runs.filter(indexed__number__in=some).values_list("id", flat=True)
        tried, size = tried + len(some), min(4 * size, FEW)
    return found[:most]


def _walk(hits: Hits, runs: QuerySet[Run], most: int) -> list[str]:
    rows = _rows(runs.values_list("id", "indexed__number"))
    return list(islice(_once_each(run_id for run_id, number in rows if number in hits), most))


def _once_each(values: Iterable[T]) -> Iterator[T]:
    """A run that is indexed between two slices of `_rows` moves another one into both."""
    seen = set()
    for value in values:
        if value not in seen:
            seen.add(value)
            yield value


def _rows(rows: QuerySet[Any]) -> Iterator[Any]:
    """Reads in growing slices, since PostgreSQL would work out all of the rows to give the first."""
    start, size = 0, 2000
    while True:
        yield from (some := list(rows[start : start + size]))
        if len(some) < size:
            return
        start, size = start + size, min(4 * size, 200_000)
