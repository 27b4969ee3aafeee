from django.contrib import admin

from apps.core.data import money
from apps.policy.budgets import Coverage
from apps.policy.models import Budget
from apps.portal.definition_admin import BacktestedAdmin
from apps.portal.forms.budgets import BudgetForm
from apps.tenancy.levels import Level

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
    list_display = ("name", "covers", "allows", "spent")

    def covers(self, budget: Budget) -> str:
        parts = [f"{label} {value}" for name, label in _FILTERS.items() if (value := getattr(budget, name))]
        parts += [f"model {pattern}" for pattern in budget.model_patterns]
        return ", ".join(parts) or ("every workspace" if budget.workspace.is_management else "the workspace")

    def allows(self, budget: Budget) -> str:
        period = "in total" if budget.period == Budget.Period.TOTAL else f"a {budget.period}"
        each = f", for each {budget.per_label}" if budget.per else ""
        return f"${budget.amount} {period}{each}" + (" (only alerts)" if budget.only_alerts else "")

    def spent(self, budget: Budget) -> str:
        if not budget.has_a_total:
            return ""
        spent = Coverage.of(budget).usage().spent
        share = " by all" if budget.per else f" ({spent / budget.ceiling:.0%})" if budget.ceiling else ""
        return f"${money.as_text(spent)}{share}"
