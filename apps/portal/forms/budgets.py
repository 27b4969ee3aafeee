from typing import Any

from django import forms

from apps.console.forms.base import SectionForm
from apps.console.forms.derived import Derived
from apps.core.forms import Lines
from apps.ledger.models import Subject
from apps.policy.budget_definitions import BUDGETS, OF_ONE_WORKSPACE
from apps.policy.models import Budget
from apps.portal.forms.policy import member_addresses
from apps.tenancy.models import ApiKey, Group, ServiceAccount
from apps.tenancy.tenants import workspaces_of

_WHO = ["workspace", "cost_center", "group", "member", "service_account", "api_key", "end_user"]


class BudgetForm(SectionForm):
    section = BUDGETS
    groups = [
        ("", ["name", "amount", "period", "per", "mode"]),
        ("Only for these callers", _WHO),
        ("Only for these calls", ["agent", "workflow", "models", "tag"]),
    ]
    folded = (*_WHO, *groups[2][1])
    about_folded = "Only for some callers, agents, models or tags"

    amount = Derived(help_text="In USD. What the period has already spent counts.")
    period = Derived(labels=Budget.Period)
    per = Derived(
        label="Shared",
        blank="One amount for all",
        labels=lambda per: f"Each {Budget.Per(per).label} has the full amount",
    )
    mode = Derived(labels=Budget.Mode)
    workspace = Derived(widget=forms.Select)
    cost_center = Derived(label="Cost centre", help_text="Leave it empty for any.")
    group = Derived(help_text="The calls of those who were in it at the time.")
    member = Derived(widget=forms.Select)
    service_account = Derived()
    api_key = Derived(label="API key", widget=forms.Select, help_text="Every key of that name.")
    end_user = Derived(help_text="As your program names them. Whoever reads the policy sees this.")
    agent = Derived(widget=forms.Select, help_text="With all that it calls.")
    workflow = Derived(widget=forms.Select, help_text="With all that it calls.")
    models = Lines(
        whole=True, help_text="Names or patterns, one a line. Leave it empty for every model and tool."
    )
    tag = Derived(help_text="Leave it empty for any.")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.fields["models"].widget.attrs["rows"] = 2
        offered = self._fit_to_tenant() if self.actor.workspace.is_management else self._fit_to_workspace()
        for field, rows in offered.items():
            self.offer(field, {*map(str, rows), self.initial.get(field)} - {None}, blank="Any")

    def _fit_to_workspace(self) -> dict[str, Any]:
        del self.fields["workspace"]
        per: Any = self.fields["per"]
        per.choices = [choice for choice in per.choices if choice[0] != Budget.Per.WORKSPACE]
        return {
            **{kind: Subject.present().filter(kind=kind) for kind in ("agent", "workflow")},
            "group": Group.objects.all(),
            "member": member_addresses(),
            "service_account": ServiceAccount.objects.all(),
            "api_key": ApiKey.objects.all(),
        }

    def _fit_to_tenant(self) -> dict[str, Any]:
        for name in OF_ONE_WORKSPACE:
            del self.fields[name]
        self.fields["group"] = forms.CharField(
            required=False, help_text="The group of this name in each workspace. Leave it empty for any."
        )
        self.fields["member"] = forms.CharField(
            required=False, help_text="Their address. Leave it empty for anyone."
        )
        return {"workspace": workspaces_of(self.actor.workspace.tenant_id)}
