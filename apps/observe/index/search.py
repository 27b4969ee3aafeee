"""Finds the runs that have every word of a search, among those whose content the reader may read."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from django.db.models import QuerySet

from apps.core.data.terms import terms_to_find
from apps.core.errors import Invalid
from apps.ledger.access import rights
from apps.ledger.models import Run
from apps.observe.index import entries, postings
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


def first_among(hits: Hits, runs: QuerySet[Run], numbers: QuerySet[Any], most: int) -> list[str]:
    """The ids of the runs that are hits, in the queryset's order. `numbers` is the index, in that order."""
    if len(hits) <= FEW:
        return list(runs.filter(indexed__number__in=list(hits)).values_list("id", flat=True)[:most])
    found = _try_in_order(_once_each(number for (number,) in _rows(numbers) if number in hits), runs, most)
    return _walk(hits, runs, most) if found is None else found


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
