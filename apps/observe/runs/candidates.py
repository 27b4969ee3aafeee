"""Asks the index which runs may pass a list's filters, so that a filter that few pass need not try them all.

Every indexed run that passes is a candidate. The list's own query still decides, so too many cost only time.
"""

from collections.abc import Collection, Iterator, Mapping

from django.db.models import Q
from django.utils.functional import cached_property

from apps.ledger.statuses import ENDED, FAILURES
from apps.observe.costs import stamps
from apps.observe.index import blocks, facts, postings, slowest
from apps.observe.index.postings import Hits
from apps.observe.models import RunIndex
from apps.observe.runs import filters

#: The ledger has an index for each of these.
_QUICK_WITHOUT = ("parent_run_id", "source_run_id", "thread_id", "rating")
_PERIOD = {"from": "latest__gte", "active_from": "latest__gte", "to": "earliest__lt"}


class Candidates:
    def __init__(
        self,
        index: RunIndex,
        parameters: Mapping[str, str],
        reach: Mapping[str, str],
        hidden: Collection[str] = (),
    ) -> None:
        """`reach` has the values that the reader's rights require of a run's columns.

        `hidden` has the ids of the agents and workflows that the reader may not see.
        """
        self._index, self._reach, self._hidden = index, reach, hidden
        self._query, self._labels = filters.query_in(parameters), filters.labels_in(parameters)

    @cached_property
    def can_help(self) -> bool:
        if self._query.keys() & {*_QUICK_WITHOUT}:
            return False
        return bool(self._choices or self._hidden or self._query.keys() & {*_PERIOD, "min_duration_ms"})

    def among(self, hits: Hits | None = None) -> Hits:
        """Of these hits, or of all the indexed runs."""
        period = (Q(**{lookup: self._query[name]}) for name, lookup in _PERIOD.items() if name in self._query)
        checks = dict(blocks.of(self._index).filter(*period).values_list("block", "key_check"))
        found = Hits.of_range(self._index.numbers) if hits is None else hits
        found = found.in_blocks(checks)
        check = blocks.key_check()
        under_other_keys = found.in_blocks([block for block in checks if checks[block] != check])
        if "min_duration_ms" in self._query:
            for terms in self._timed():
                found = slowest.narrow(found, terms, self._query["min_duration_ms"])
        found = postings.narrow(found, self._choices)
        found -= postings.narrow(found, [[facts.term("lineage", one) for one in self._hidden]])
        return found | under_other_keys

    def _timed(self) -> list[list[str]]:
        """The terms that `min_duration_ms` is about. A run that passes was slow under one from each list."""
        if self._query.keys() & {"tool", "model"}:
            return list(self._of_calls())
        return [[facts.term("status", status) for status in self._statuses]]

    @cached_property
    def _statuses(self) -> frozenset[str]:
        """Those that an indexed run that passes may have."""
        query, statuses = self._query, frozenset[str](ENDED)
        if "failed" in query:
            statuses = statuses & FAILURES if query["failed"] else statuses - FAILURES
        if "status" in query:
            statuses &= {query["status"]}
        return frozenset() if query.get("waiting") else statuses

    @cached_property
    def _choices(self) -> list[list[str]]:
        """A run that passes has a term from each list. Those that fewer runs tend to have come first."""
        return [
            *self._of_labels(),
            *self._of_calls(),
            *self._of_callers(),
            *self._of_subjects(),
            *self._of_columns(),
        ]

    def _of_labels(self) -> Iterator[list[str]]:
        for label in self._labels.items():
            yield [facts.label_term(*label), facts.UNREAD_LABEL]
        if "end_user" in self._query:
            yield [facts.term("end_user", self._query["end_user"]), facts.UNREAD_LABEL]

    def _of_calls(self) -> Iterator[list[str]]:
        query, gate = self._query, self._query.get("gate", "")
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
            if name in self._query and name not in ("end_user", "status") and column in facts.SINGLE:
                yield [facts.term(column, self._query[name])]
        if self._statuses != ENDED:
            yield [facts.term("status", status) for status in self._statuses]
