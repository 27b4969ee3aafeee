"""A list of runs for one reader: searched, filtered, sorted and added up."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from django.db.models import Q, QuerySet
from django.utils.functional import cached_property
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.data import money
from apps.core.drf.filters import not_before
from apps.core.drf.serializers import validated
from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.access import rights
from apps.ledger.access.runs import hidden_run, reach_of, readable_runs, visible_runs
from apps.ledger.models import Run
from apps.observe.index import indexer, search
from apps.observe.index.postings import Hits
from apps.observe.models import IndexedRun, RunIndex
from apps.observe.runs.candidates import Candidates
from apps.observe.runs.filters import RunQuery, for_the_audit, narrow, only_subject, query_in
from apps.observe.runs.shares import Share, Shares
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

NEWEST = "newest"
SORTS = (NEWEST, *IndexedRun.SORTS)
#: How many matching runs a total adds up, by the kind that was asked for.
MOST_ADDED_UP = {"quick": 1000, "long": 10_000}
#: A quick total looks through at most so many runs beyond the first page.
MOST_LOOKED_AT = 20_000
#: A list tries its filters on so many runs before it asks the index which may pass them.
_FIRST_TRIED = 1000
#: With no help from the index, a sorted list tries so many before it starts from the filters.
_TOP_TRIED = 10_000
MOST_EXPORTED = 10_000
SEARCHED = "content.searched"


class SearchQuery(RunQuery):
    q = serializers.CharField(
        required=False,
        allow_blank=True,
        max_length=200,
        help_text="Words that were all asked or answered in the run. It finds only runs that have ended, "
        "and whose content you may read.",
    )


class ListQuery(SearchQuery):
    sort = serializers.ChoiceField(
        SORTS,
        default=NEWEST,
        help_text="The others put the highest first, and list only runs that have ended.",
    )
    total = serializers.ChoiceField(
        list(MOST_ADDED_UP), required=False, help_text="Adds up the newest 1,000 or 10,000 runs that match."
    )


@dataclass(frozen=True)
class Total:
    runs: int
    share: Share
    #: `newest` if older runs may match too. `ended` is all of the workspace's runs that have ended.
    covers: Literal["all", "newest", "ended"]

    def as_json(self) -> dict[str, Any]:
        return {
            "covers": self.covers,
            "runs": self.runs,
            "cost": money.as_text(self.share.cost),
            "unpriced_entries": self.share.unpriced,
            "tokens": self.share.tokens,
        }


class Listing:
    def __init__(self, actor: Actor, parameters: Mapping[str, str]) -> None:
        own = {name: value for name, value in parameters.items() if name in ("q", "sort", "total")}
        self._actor, self._asked = actor, validated(ListQuery, own)
        self.filters = {name: value for name, value in parameters.items() if name not in own}
        self._query = query_in(self.filters)
        self.words, self.sort = self._asked.get("q", ""), self._asked["sort"]
        self._runs = narrow(readable_runs(actor) if self.words else visible_runs(actor), self.filters)
        self._hits = self._search() if self.words else None
        # Even a count, or no match at all, tells something of other people's content.
        if self.words and (actor.can(Action.AUDIT) or rights.debugged_by(actor)[0]):
            audit.record(actor, SEARCHED, actor.workspace, {"filters": for_the_audit(self.filters)})

    @cached_property
    def _index(self) -> RunIndex | None:
        return RunIndex.objects.first()

    @cached_property
    def _candidates(self) -> Candidates | None:
        """None if the index can tell nothing about these filters."""
        reach, hidden = reach_of(self._actor), rights.hidden_from(self._actor)
        found = self._index and Candidates(self._index, self.filters, reach=reach, hidden=hidden)
        return found if found and found.can_help else None

    def _search(self) -> Hits:
        hits = search.hits_for(self._actor, self._index, self.words)
        return self._candidates.among(hits) if len(hits) > _FIRST_TRIED and self._candidates else hits

    @cached_property
    def shares(self) -> Shares:
        return Shares(self.filters)

    @property
    def uses_the_index(self) -> bool:
        return bool(self.words) or self.sort != NEWEST

    @cached_property
    def is_catching_up(self) -> bool:
        return indexer.is_catching_up(self._index)

    @property
    def page(self) -> list[Run]:
        return self._page_and_one[: self._query["limit"]]

    @property
    def has_more(self) -> bool:
        return len(self._page_and_one) > len(self.page)

    def all_runs(self) -> QuerySet[Run]:
        """Every run that matches, in no order."""
        if self._hits is None:
            return self._runs
        if len(ids := search.newest_among(self._hits, self._runs, MOST_EXPORTED + 1)) > MOST_EXPORTED:
            message = f"Over {MOST_EXPORTED:,} runs have these words. Add a word, or give `from` and `to`."
            raise SoitError(Code.TOO_LARGE, message)
        return self._runs.filter(id__in=ids)

    def total(self, by_default: str = "") -> Total | None:
        """Adds up the runs on all pages, or as many as it can in a bounded time."""
        if not (kind := self._asked.get("total", by_default)):
            return None
        most = MOST_ADDED_UP[kind]
        if whole := self._total_of_the_workspace(most):
            return whole
        if not (self.has_more or "before" in self._query):
            ids, is_all = [run.id for run in self.page], True
        elif self._hits is not None:
            ids, is_all = search.newest_among(self._hits, self._runs, most + 1), True
        else:
            ids, is_all = self._newest_ids(most + 1, is_quick=kind == "quick")
        share = self.shares.of_all(ids[:most])
        return Total(len(ids[:most]), share, "all" if is_all and len(ids) <= most else "newest")

    @cached_property
    def _page_and_one(self) -> list[Run]:
        most, before = self._query["limit"] + 1, self._query.get("before")
        if not self.uses_the_index:
            return self._in_order(self._highest_ids(self._runs, most, before))
        if self._index is None:
            return []
        last = self._entry_of(before) if before else None
        if self._hits is None:
            ids = self._first_sorted(self._index, last, most)
        elif self.sort == NEWEST:
            ids = search.newest_among(self._hits.below(last.number) if last else self._hits, self._runs, most)
        else:
            ids = search.first_among(
                self._index,
                self._hits,
                self._sorted(last),
                numbers=self._numbers(last, index_number=self._index.number),
                sort=self.sort,
                most=most,
            )
        return self._in_order(ids)

    def _in_order(self, ids: list[str]) -> list[Run]:
        found = visible_runs(self._actor).in_bulk(ids)
        return [found[one] for one in ids if one in found]

    def _entry_of(self, run_id: str) -> IndexedRun:
        run = visible_runs(self._actor).filter(id=run_id)
        if (entry := IndexedRun.objects.filter(run__in=run).first()) is None:
            raise Invalid({"before": "The last page ended with a run that is not here. Start again."})
        return entry

    def _after(self, last: IndexedRun | None, through: str = "indexed__") -> Q:
        """A filter for what follows the last page's last run, in the order of the sort."""
        if last is None:
            return Q()
        column, value = through + self.sort, getattr(last, self.sort)
        is_later = Q(**{f"{column}__lt": value}) | Q(**{f"{through}number__lt": last.number})
        return Q(**{f"{column}__lte": value}) & is_later

    def _sorted(self, last: IndexedRun | None) -> QuerySet[Run]:
        runs = self._runs.filter(self._after(last), indexed__isnull=False)
        return runs.order_by(f"-indexed__{self.sort}", "-indexed__number")

    def _numbers(self, last: IndexedRun | None, **whose: Any) -> QuerySet[Any]:
        """Of all a workspace's runs or a subject's, in the order of the sort."""
        entries = IndexedRun.objects.filter(self._after(last, ""), **whose)
        return entries.order_by(f"-{self.sort}", "-number").values_list("number")

    def _first_sorted(self, index: RunIndex, last: IndexedRun | None, most: int) -> list[str]:
        """Tries the top of the order. If few of those runs pass the filters, it starts from the filters."""
        subject_id = only_subject(self._query)
        whose = {"subject_id": subject_id} if subject_id else {"index_number": index.number}
        ids, numbers = self._sorted(last).values_list("id", flat=True), self._numbers(last, **whose)
        for tried in (most, _FIRST_TRIED):
            if len(found := list(ids.filter(indexed__number__in=numbers[:tried])[:most])) == most:
                return found
        if self._candidates:
            hits = self._candidates.among()
            return search.first_among(
                index, hits, self._sorted(last), numbers=numbers, sort=self.sort, most=most
            )
        found = list(ids.filter(indexed__number__in=numbers[:_TOP_TRIED])[:most])
        return found if len(found) == most else list(ids[:most])

    def _highest_ids(self, runs: QuerySet[Run], most: int, before: str | None = None) -> list[str]:
        """Tries the newest runs. If few of those pass the filters, it asks the index."""
        runs = runs.filter(Q(id__lt=before) if before else Q())
        ids = runs.order_by("-id").values_list("id", flat=True)
        floor = self._id_after(_FIRST_TRIED, before)
        if len(found := list(ids.filter(id__gt=floor or "")[:most])) == most or floor is None:
            return found
        if self._index and self._candidates and (missing := _missing_from(self._index)) is not None:
            hits = self._candidates.among()
            indexed = search.highest_ids_among(self._index, hits, runs, before=before, most=most)
            if indexed is not None:
                untried = [one for one in missing if one <= floor]
                return _with_those_of(untried, runs, found={*found, *indexed}, most=most)
        return list(ids[:most])

    def _id_after(self, count: int, before: str | None) -> str | None:
        """Skips so many of the period's runs, whether or not they pass the other filters."""
        older = Run.objects.filter(
            not_before(self._query, Run.id_prefix), Q(id__lt=before) if before else Q()
        )
        return older.order_by("-id").values_list("id", flat=True)[count:].first()

    def _newest_ids(self, most: int, *, is_quick: bool) -> tuple[list[str], bool]:
        """Also returns whether it looked through all runs."""
        runs = self._runs if self.sort == NEWEST else self._runs.filter(indexed__isnull=False)
        if not is_quick:
            return self._highest_ids(runs, most), True
        if self.sort == NEWEST and "before" not in self._query:
            first = [run.id for run in self._page_and_one]
        else:
            first = self._highest_ids(runs, self._query["limit"] + 1)
        if len(first) <= self._query["limit"]:
            return first, True
        floor = self._id_after(MOST_LOOKED_AT, first[-1])
        older = runs.filter(id__lt=first[-1], id__gt=floor or "").order_by("-id").values_list("id", flat=True)
        return [*first, *older[: max(most - len(first), 0)]], floor is None

    def _total_of_the_workspace(self, most: int) -> Total | None:
        """The index's own sums, if the list is of a whole workspace that is too large to add up now."""
        if self.words or self.filters.keys() - {"limit", "before"} or self._index is None:
            return None
        sums, sees_all = self._index.sums, not reach_of(self._actor) and hidden_run(self._actor) is None
        if not sees_all or sums.get("runs", 0) <= most or self.is_catching_up:
            return None
        cost = Decimal(sums.get("cost", 0)).scaleb(-money.PLACES)
        return Total(sums["runs"], Share(cost, sums.get("unpriced", 0), sums.get("tokens", 0)), "ended")


def _missing_from(index: RunIndex) -> list[str] | None:
    """The ids of the runs that the index lacks. None if it is about as quick to try all runs."""
    return indexer.missing_from(index, or_up_to=index.size // 4)


def _with_those_of(ids: list[str], runs: QuerySet[Run], *, found: set[str], most: int) -> list[str]:
    """The highest of the ids that were found, and of those sorted `ids` that are of these runs."""
    highest = sorted(found, reverse=True)[:most]
    while ids and (len(highest) < most or ids[-1] > highest[-1]):
        ids, some = ids[: -search.FEW], ids[-search.FEW :]
        more = runs.filter(id__in=some).order_by().values_list("id", flat=True)
        highest = sorted({*highest, *more}, reverse=True)[:most]
    return highest


def to_export(actor: Actor, parameters: Mapping[str, str]) -> QuerySet[Run]:
    """The runs that match the parameters of `SearchQuery`."""
    validated(SearchQuery, {name: parameters[name] for name in parameters.keys() & {"sort", "total"}})
    return Listing(actor, parameters).all_runs()
