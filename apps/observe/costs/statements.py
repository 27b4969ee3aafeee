"""Monthly statements. A month is closed once, by storing its statement, which then never changes.

A cost that is recorded after its month was closed is charged by the next statement, under its own month.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

from django.db.models import Exists, OuterRef
from django.utils import timezone

from apps.core.data import money
from apps.core.db.transactions import repeatable_read
from apps.core.errors import Invalid, not_found
from apps.core.scope import in_workspace, unscoped
from apps.observe.costs.reading import Selection, midnight, next_month, totals
from apps.observe.costs.reports import summary
from apps.observe.costs.sums import Total
from apps.observe.exports import as_csv
from apps.observe.models import Statement
from apps.tenancy.actors import Actor
from apps.tenancy.cost_centers import UNALLOCATED
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action
from apps.tenancy.tenants import workspaces_of

#: How long after its end a month closes, so that costs that were being recorded then are in it.
CLOSES_AFTER = timedelta(hours=1)

_MONTH = re.compile(r"2[0-9]{3}-(0[1-9]|1[0-2])")
_KEY = ("month", "workspace", "cost_center", "member", "source")
_COLUMNS = (*_KEY, "entries", "unpriced_entries", "amount")

Line = dict[str, Any]


def find(actor: Actor, month: str) -> Statement:
    """The statement of a month, such as 2026-03. That of an open month has the costs so far."""
    actor.require(Action.AUDIT)
    if not _MONTH.fullmatch(month):
        raise Invalid({"month": "Give a year and a month, such as 2026-03."})
    if month > _month_of(timezone.now()):
        raise not_found("statement", month)
    return _statement(actor.workspace, month)


def listed(actor: Actor) -> list[Statement]:
    """Every month's statement, newest first."""
    actor.require(Action.AUDIT)
    close(actor.workspace)
    closed = list(Statement.objects.order_by("-month").only("month", "total", "created_at"))
    open_months = list(
        _months_after(closed[0] if closed else None, actor.workspace, _month_of(timezone.now()))
    )
    return [*(_draft(actor.workspace, month) for month in reversed(open_months)), *closed]


def first_day(month: str) -> date:
    return date.fromisoformat(f"{month}-01")


def is_closed(statement: Statement) -> bool:
    return statement.month <= _last_closed_month()


def describe(statement: Statement) -> dict[str, Any]:
    whole, centers = Total(), defaultdict[str | None, Total](Total)
    for line in statement.lines:
        whole.add(Total.from_json(line))
        centers[line["cost_center"]].add(Total.from_json(line))
    return {
        "month": statement.month,
        "is_closed": is_closed(statement),
        **summary(whole),
        "csv_sha256": hashlib.sha256(statement.csv.encode()).hexdigest(),
        "cost_centers": [
            {"cost_center": name, **centers[name].as_json()}
            for name in sorted(centers, key=lambda name: (name is None, name))
        ],
        "lines": statement.lines,
    }


def close_due() -> None:
    """The clock's job. Reading a statement also closes what is due, so none depends on the clock."""
    month = _last_closed_month()
    with unscoped():
        is_done = Exists(Statement.objects.filter(workspace=OuterRef("id"), month__gte=month))
        due = list(Workspace.objects.filter(~is_done, created_at__lt=midnight(next_month(first_day(month)))))
    for workspace in due:
        with in_workspace(workspace.id):
            close(workspace)


def close(workspace: Workspace) -> None:
    """Stores the statement of each month that is due, in order. The workspace must be in scope."""
    for month in _months_after(_latest(), workspace, _last_closed_month()):
        # If another process has just closed the month, its statement is the one that counts.
        Statement.objects.bulk_create([_draft(workspace, month)], ignore_conflicts=True)


def _statement(workspace: Workspace, month: str) -> Statement:
    close(workspace)
    if month > _last_closed_month():
        return _draft(workspace, month)
    # A closed month with no statement is from before the workspace had anything.
    return Statement.objects.filter(month=month).first() or _with_lines(month, [], {})


def _draft(workspace: Workspace, month: str) -> Statement:
    if workspace.is_management:
        lines: list[Line] = []
        for one in workspaces_of(workspace.tenant_id):
            with in_workspace(one.id):
                lines += _statement(one, month).lines
        return _with_lines(month, lines, {})
    with repeatable_read():
        previous = Statement.objects.filter(month__lt=month).order_by("month").only("month", "charged").last()
        charged = Counter[str](previous.charged if previous else {})
        late = _months_with_late_costs(workspace, previous) if previous else []
        lines = [line for one in (*late, month) for line in _uncharged(workspace, one, before=month)]
    for line in lines:
        charged[line["month"]] += line["entries"]
    return _with_lines(month, lines, dict(charged))


def _months_with_late_costs(workspace: Workspace, previous: Statement) -> list[str]:
    entries = _entries_by_month(
        Selection([workspace.id], until=midnight(next_month(first_day(previous.month))))
    )
    return [month for month, count in entries.items() if count != previous.charged.get(month)]


def _uncharged(workspace: Workspace, month: str, *, before: str) -> Iterator[Line]:
    """The lines for a month's costs, less what the statements before `before` have charged."""
    day, found = first_day(month), defaultdict[tuple[Any, ...], Total](Total)
    selection = Selection([workspace.id], since=midnight(day), until=midnight(next_month(day)))
    for row, total in totals(selection, ["cost_center", "principal", "source"]):
        found[month, workspace.name, row["cost_center"] or None, row["principal"], row["source"]].add(total)
    for lines in Statement.objects.filter(month__gte=month, month__lt=before).values_list("lines", flat=True):
        for line in (line for line in lines if line["month"] == month):
            # The workspace may have been renamed since.
            charged = {**line, "workspace": workspace.name}
            found[tuple(charged[name] for name in _KEY)].add(Total.from_json(line), -1)
    for key, total in found.items():
        if total.entries:
            yield {**dict(zip(_KEY, key, strict=True)), **total.as_json()}


def _with_lines(month: str, lines: list[Line], charged: dict[str, int]) -> Statement:
    lines = sorted(lines, key=lambda line: [(line[name] is None, line[name]) for name in _KEY])
    rows = [[month, *(_cell(line[name]) for name in _COLUMNS), money.CURRENCY] for line in lines]
    whole = Total()
    for line in lines:
        whole.add(Total.from_json(line))
    csv = as_csv([["statement", *_COLUMNS, "currency"], *rows]).decode()
    return Statement(month=month, total=money.as_text(whole.amount), lines=lines, csv=csv, charged=charged)


def _cell(value: Any) -> Any:
    return UNALLOCATED if value is None else value


def _latest() -> Statement | None:
    return Statement.objects.order_by("month").only("month").last()


def _months_after(statement: Statement | None, workspace: Workspace, last: str) -> Iterator[str]:
    """The months up to `last` that follow a statement, or else all of the workspace's."""
    day = next_month(first_day(statement.month)) if statement else first_day(_first_month(workspace))
    while (month := _month_of(day)) <= last:
        yield month
        day = next_month(day)


def _first_month(workspace: Workspace) -> str:
    spenders = list(workspaces_of(workspace.tenant_id)) if workspace.is_management else [workspace]
    with unscoped(), repeatable_read():
        until = midnight(workspace.created_at.date().replace(day=1))
        earlier = _entries_by_month(Selection([one.id for one in spenders], until=until))
    return min([_month_of(workspace.created_at), *earlier])


def _entries_by_month(selection: Selection) -> Counter[str]:
    entries = Counter[str]()
    for row, total in totals(selection, ["month"]):
        entries[row["month"]] += total.entries
    return entries


def _last_closed_month() -> str:
    return _month_of((timezone.now() - CLOSES_AFTER).date().replace(day=1) - timedelta(days=1))


def _month_of(day: date) -> str:
    return f"{day:%Y-%m}"
