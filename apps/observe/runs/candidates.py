"""Asks the index which runs may pass a list's filters, so that a filter that few pass need not try them all.

Every indexed run that passes is a candidate. The list's own query still decides, so too many cost only time.
"""

from collections.abc import Iterator, Mapping

from django.db.models import Q
from django.utils.functional import cached_property

from apps.ledger.statuses import FAILURES
from apps.observe.costs import stamps
from apps.observe.index import blocks, facts, postings, search
from apps.observe.index.postings import Hits
from apps.observe.models import IndexedRun, RunIndex
from apps.observe.runs import filters

#: The ledger has an index for each of these.
_QUICK_WITHOUT = ("parent_run_id", "source_run_id", "thread_id", "rating")
_PERIOD = {"from": "latest__gte", "active_from": "latest__gte", "to": "earliest__lt"}


class Candidates:
    def __init__(self, index: RunIndex, parameters: Mapping[str, str], reach: Mapping[str, str]) -> None:
        """`reach` has the values that the reader's rights require of a run's columns."""
        self._index, self._reach = index, reach
        self._query, self._labels = filters.query_in(parameters), filters.labels_in(parameters)

    @cached_property
    def can_help(self) -> bool:
        if self._query.keys() & {*_QUICK_WITHOUT}:
            return False
        return bool(self._choices or self._query.keys() & _PERIOD.keys()) or self._listed is not None

    def among(self, hits: Hits | None = None) -> Hits:
        """Of these hits, or of all the indexed runs."""
        period = (Q(**{lookup: self._query[name]}) for name, lookup in _PERIOD.items() if name in self._query)
        checks = dict(blocks.of(self._index).filter(*period).values_list("block", "key_check"))
        found = Hits.of_range(self._index.numbers) if hits is None else hits
        found = found.in_blocks(checks) if self._listed is None else found.in_blocks(checks) & self._listed
        check = blocks.key_check()
        under_other_keys = found.in_blocks([block for block in checks if checks[block] != check])
        return postings.narrow(found, self._choices) | under_other_keys

    @cached_property
    def _listed(self) -> Hits | None:
        """The only runs that can pass, for the filters that have no terms. None if there are many."""
        query = self._query
        if query.get("waiting"):
            return Hits({})
        if "min_duration_ms" not in query or query.keys() & {"tool", "model"}:
            return None
        slow = IndexedRun.objects.filter(
            index_number=self._index.number, duration__gte=query["min_duration_ms"]
        )
        numbers = list(slow.order_by("-duration").values_list("number", flat=True)[: search.FEW + 1])
        return Hits.of(numbers) if len(numbers) <= search.FEW else None

    @cached_property
    def _choices(self) -> list[list[str]]:
        """A run that passes has a term from each list. Those that fewer runs tend to have come first."""
        return [*self._of_labels(), *self._of_callers(), *self._of_subjects(), *self._of_columns()]

    def _of_labels(self) -> Iterator[list[str]]:
        query, gate = self._query, self._query.get("gate", "")
        for label in self._labels.items():
            yield [facts.label_term(*label), facts.UNREAD_LABEL]
        if "end_user" in query:
            yield [facts.term("end_user", query["end_user"]), facts.UNREAD_LABEL]
        if tool := query.get("tool"):
            yield [facts.call_term(tool=tool, gate=gate), facts.UNREAD_LABEL]
        if model := query.get("model"):
            yield [facts.call_term(model=model, gate=gate)]
        if gate and not (tool or model):
            yield [facts.call_term(gate=gate)]

    def _of_callers(self) -> Iterator[list[str]]:
        for by_column in (
            *stamps.wanted(self._query),
            *({one: [value]} for one, value in self._reach.items()),
        ):
            yield [facts.term(column, value) for column, values in by_column.items() for value in values]

    def _of_subjects(self) -> Iterator[list[str]]:
        own = []
        for ids in filters.subjects_named_in(self._query):
            yield [facts.term("lineage", one) for one in ids]
            own += ids
        if own and not self._query.get("with_children"):
            yield [facts.term("subject_id", one) for one in own]
        if "subject_id" in self._query:
            yield [facts.term("subject_id", self._query["subject_id"])]

    def _of_columns(self) -> Iterator[list[str]]:
        for name, column in filters.COLUMNS.items():
            if name in self._query and name != "end_user" and column in facts.SINGLE:
                yield [facts.term(column, self._query[name])]
        if self._query.get("failed"):
            yield [facts.term("status", status) for status in FAILURES]
