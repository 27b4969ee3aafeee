"""The pages for costs and monthly statements. In a management workspace they cover the whole tenant."""

from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

from django.contrib import admin
from django.http import HttpRequest, HttpResponse

from apps.core.drf.filters import filled_in
from apps.core.drf.serializers import validated
from apps.core.errors import SoitError
from apps.core.form_errors import message_for_a_page
from apps.core.scope import unscoped
from apps.observe.costs import reports, statements
from apps.observe.costs.reading import next_month
from apps.observe.models import CostSum, Statement
from apps.portal.base import ScopedAdmin
from apps.tenancy.actors import Actor
from apps.tenancy.cost_centers import UNALLOCATED
from apps.tenancy.levels import Level
from apps.tenancy.models import ApiKey
from apps.tenancy.pages import actor_of
from apps.tenancy.tenants import workspaces_of

_ROWS_SHOWN, _LINES_SHOWN = 200, 500
_LABELS = {
    "cost_center": "Cost centre",
    "workspace": "Workspace",
    "member": "Member",
    "group": "Group",
    "key_id": "API key",
    "end_user": "End user",
    "tag": "Tag",
    "agent": "Agent",
    "workflow": "Workflow",
    "model": "Model",
    "tool": "Tool",
    "source": "Model or tool",
    "source_kind": "Kind of call",
    "run_source": "Entry point",
    "day": "Day (UTC)",
    "month": "Month (UTC)",
}
_PERIODS = ("day", "month")
_FIRST_FILTERS = ("cost_center", "workspace", "member")


@admin.register(CostSum)
class CostsAdmin(ScopedAdmin):
    level = Level.BOTH
    is_one_page = True

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        actor, filters, context = actor_of(request), dict[str, str](), dict[str, Any]()
        by = ["cost_center"]
        try:
            filters = filled_in(reports.parameters_in(request.GET)) if request.GET else reports.this_month()
            query = validated(reports.CostQuery, {"group_by": by[0], "limit": _ROWS_SHOWN, **filters})
            by, report = query["group_by"].split(","), reports.report(actor, query)
            context = {"report": report, "rows": _rows(actor, report["results"], by, filters)}
        except SoitError as error:
            context = {"problem": message_for_a_page(error, _LABELS)}
        offered = {
            name: label
            for name, label in _LABELS.items()
            if name != "workspace" or actor.workspace.is_management
        }
        fields = _fields(actor, offered, filters)
        more = [field for field in fields if field["name"] not in _FIRST_FILTERS]
        context |= {
            "filters": filters,
            "dimensions": offered,
            "chosen": [*by, "", ""][: max(3, len(by))],
            "headings": [_LABELS[name] for name in by],
            "first_fields": [field for field in fields if field["name"] in _FIRST_FILTERS],
            "more_fields": more,
            "has_more": any(field["value"] for field in more),
            "is_tenant": actor.workspace.is_management,
        }
        return self.page(request, "admin/costs.html", "Costs", **context)


def _fields(actor: Actor, dimensions: dict[str, str], filters: dict[str, str]) -> list[dict[str, Any]]:
    names = sorted(workspaces_of(actor.workspace.tenant_id).values_list("name", flat=True))
    choices = {
        "workspace": [("", "Any"), *zip(names, names, strict=True)],
        "sandbox": [("", "Real and sandbox"), ("false", "Real"), ("true", "Sandbox")],
    }
    return [
        {"name": name, "label": label, "value": filters.get(name, ""), "choices": choices.get(name)}
        for name, label in {**dimensions, "sandbox": "Runs"}.items()
        if name not in _PERIODS
    ]


def _rows(actor: Actor, results: list[dict[str, Any]], by: list[str], filters: dict[str, str]) -> list[Any]:
    """Each row with its cells, which are a text and the query string that narrows the page to it."""
    with unscoped():
        keys = ApiKey.objects.filter(
            workspace__tenant_id=actor.workspace.tenant_id, line__in=[row.get("key_id") for row in results]
        )
        key_names = dict(keys.values_list("line", "name"))

    def cell(name: str, value: str | None) -> tuple[str, str]:
        if value is None and name != "cost_center":
            return "None", ""
        text = key_names.get(value, value) if value and name == "key_id" else value
        narrowed = "" if name in _PERIODS else urlencode({**filters, name: value or UNALLOCATED})
        return text or "Unallocated", narrowed

    in_order = results if by[0] in _PERIODS else sorted(results, key=lambda row: -Decimal(row["amount"]))
    return [(row, [cell(name, row[name]) for name in by]) for row in in_order]


@admin.register(Statement)
class StatementAdmin(ScopedAdmin):
    level = Level.BOTH

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        rows = [
            (one, statements.first_day(one.month), statements.is_closed(one))
            for one in statements.listed(actor_of(request))
        ]
        return self.page(request, "admin/statements.html", "Statements", statements=rows)

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        actor = actor_of(request)
        shown, day = statements.describe(statements.find(actor, object_id)), statements.first_day(object_id)
        period = {"from": f"{day}T00:00Z", "to": f"{next_month(day)}T00:00Z"}
        context = {
            "statement": shown,
            "lines": shown["lines"][:_LINES_SHOWN],
            "has_late_lines": any(line["month"] != object_id for line in shown["lines"]),
            "period": urlencode(period),
            "is_tenant": actor.workspace.is_management,
        }
        return self.page(request, "admin/statement.html", f"Statement for {day:%B %Y}", **context)
