"""The controls that were in force when a period began and when it ended, and the policy's changes."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any

from django.db.models import Q

from apps.observe.seal.shapes import Values
from apps.oversight.audit_facts import masked
from apps.oversight.reports import wording
from apps.oversight.reports.records import Period, Records
from apps.oversight.reports.settings import Settings
from apps.policy import revisions
from apps.policy.models import Revision
from apps.tenancy.models import Workspace

COLUMNS = ("When", "Control", "Set by", "Name", "Terms")
CHANGE_COLUMNS = ("Time", "Who", "Control", "Name", "Change", "Before", "After", "Revision")

_REVISIONS_AT_ONCE = 20


@dataclass(frozen=True)
class Control:
    title: str
    set_by: str
    name: str
    #: Each a label and its value, in words.
    terms: list[tuple[str, str]]

    def as_row(self) -> list[str]:
        return [self.title, self.set_by, self.name, "; ".join(map(": ".join, self.terms))]


class Controls:
    def __init__(self, workspace: Workspace, period: Period, records: Records) -> None:
        self._workspace, self._period, self._records = workspace, period, records
        self._first = self._last = revisions.find(workspace, "1").document
        self.numbers = [1, 1]

    def changes(self) -> Iterator[list[list[str]]]:
        """Yields the policy's changes in batches. Exhaust it before asking what was in force."""
        ids = Revision.objects.order_by("number").values_list("id", flat=True)
        since = self._workspace.created_at
        if first := ids.filter(Q(created_at__lt=self._period.start) | Q(number=1)).last():
            for revision in self._records.checked([first]):
                self._first = self._last = revision["document"]
                self.numbers = [revision["number"]] * 2
                since = min(datetime.fromisoformat(revision["created_at"]), self._period.start)
        during = ids.filter(created_at__lt=self._period.end)
        while batch := list(during.filter(number__gt=self.numbers[1])[:_REVISIONS_AT_ONCE]):
            rows = []
            for revision in self._records.checked(batch):
                rows += [
                    _change(revision, one) for one in revisions.differences(self._last, revision["document"])
                ]
                self._last, self.numbers[1] = revision["document"], revision["number"]
            yield rows
        self._check_the_sequence()
        for _ in self._records.look_for_missing(Revision, Period(since, self._period.end)):
            yield []

    def _check_the_sequence(self) -> None:
        """A revision that was deleted, or given another time or number, would take its changes with it."""
        first, last = self.numbers
        rows = Revision.objects.order_by("number").values_list("number", "id")
        following = list(rows.filter(number__gt=last)[:1])
        skipped = rows.filter(number__gt=first, number__lt=last, created_at__gte=self._period.end)
        self._records.checked([one for _, one in (*skipped[:_REVISIONS_AT_ONCE], *following)])
        used = [(first - 1, ""), *rows.filter(number__range=(first, last)), *following]
        for (before, _), (number, revision_id) in pairwise(used):
            if number != before + 1:
                self._records.fault(revision_id, f"is revision {number}, and revision {number - 1} is gone")

    def in_force(self, settings: Sequence[Settings]) -> list[list[Control]]:
        """At the period's start, and at its end."""
        documents = zip((self._first, self._last), *(one.documents() for one in settings), strict=True)
        return [list(_listed(ChainMap(*parts), self._workspace)) for parts in documents]


def _listed(document: Mapping[str, Any], workspace: Workspace) -> Iterator[Control]:
    for section in sorted(document, key=wording.place_of):
        title, is_inherited = wording.control_named(section)
        set_by = "The tenant" if is_inherited or workspace.is_management else "The workspace"
        items = document[section] if isinstance(document[section], list) else [document[section]]
        for item in filter(None, masked(items)):
            terms = wording.terms_of({key: value for key, value in item.items() if key != "name"})
            if not is_inherited or _restricts(item):
                yield Control(title, set_by, item.get("name", ""), terms or [("Terms", "None set")])


def _restricts(item: Values) -> bool:
    """False for a setting that the tenant has left alone."""
    return any(
        value for key, value in item.items() if key not in ("grace_seconds", "workspaces_may_add")
    ) or (item.get("workspaces_may_add") is False)


def _change(revision: Values, difference: revisions.Difference) -> list[str]:
    title, is_inherited = wording.control_named(difference.section)
    old, new = ({k: v for k, v in side.items() if k != "name"} for side in (difference.old, difference.new))
    is_an_update = bool(old and new)
    if is_an_update:
        old, new = _differing(old, new), _differing(new, old)
    return [
        wording.time_in_words(revision["created_at"]),
        revision["author"],
        wording.of_the_tenant(title) if is_inherited else title,
        difference.name,
        {"created": "Added", "deleted": "Removed"}.get(difference.action, "Changed"),
        *(wording.in_a_line(masked(side), with_empty=is_an_update) for side in (old, new)),
        str(revision["number"]),
    ]


def _differing(side: Any, other: Any) -> Any:
    if not (isinstance(side, dict) and isinstance(other, dict)):
        return side
    return {key: _differing(value, other.get(key)) for key, value in side.items() if value != other.get(key)}
