from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from apps.console.templatetags.soit import short_usd
from apps.observe.metrics import budget_shares
from apps.policy.models import Budget
from apps.portal.definition_admin import BacktestedAdmin
from apps.portal.forms.budgets import BudgetForm
from apps.tenancy.levels import Level
from apps.tenancy.pages import actor_of

#: By the field that narrows a budget, what the list calls it.
_FILTERS = {
    "only_workspace": "workspace",
    "cost_center": "cost centre",
    "agent": "agent",
    "workflow": "workflow",
    "group": "group",
    "member": "member",
    "service_account": "service account",
    "api_key": "key",
    "end_user": "end user",
    "tag": "tag",
}


@admin.register(Budget)
class BudgetAdmin(BacktestedAdmin):
    level = Level.BOTH
    purpose = "No call is sent unless its worst case fits every budget that covers it and is enforced."
    row_form = BudgetForm
    list_display = ("name", "covers", "allows", "spent", "reserved", "forecast")
    form_template = "admin/budget.html"

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listed = super().get_changelist_instance(request)
        for budget in listed.result_list:
            budget.report = budget_shares.report_on(actor_of(request), budget, most=1)
        return listed

    def edit(self, request: HttpRequest, row: Any, title: str, **context: Any) -> HttpResponse:
        actor = actor_of(request)
        if row is not None and (report := budget_shares.report_on(actor, row)):
            context["report"] = budget_shares.with_end_users_named(actor, report)
        return super().edit(request, row, title, **context)

    def covers(self, budget: Budget) -> str:
        parts = [f"{label} {value}" for name, label in _FILTERS.items() if (value := getattr(budget, name))]
        parts += [f"model {pattern}" for pattern in budget.model_patterns]
        return ", ".join(parts) or ("every workspace" if budget.workspace.is_management else "the workspace")

    def allows(self, budget: Budget) -> str:
        period = "in total" if budget.period == Budget.Period.TOTAL else f"a {budget.period}"
        each = f", for each {budget.per_label}" if budget.per else ""
        return f"${budget.amount} {period}{each}" + (" (only alerts)" if budget.only_alerts else "")

    def spent(self, budget: Any) -> str:
        return render_to_string("admin/budget_spent.html", {"budget": budget, "report": budget.report})

    def reserved(self, budget: Any) -> str:
        return short_usd(budget.report.whole.reserved) if budget.report else ""

    def forecast(self, budget: Any) -> str:
        return render_to_string("admin/budget_forecast.html", {"budget": budget, "report": budget.report})
