"""Validation and saving of budgets, a workspace's and a tenant's, for the manifest, the API and the form."""

from collections.abc import Mapping
from typing import Any

from rest_framework import serializers

from apps.core.data import money
from apps.core.data.text import suggest
from apps.core.drf.serializers import Amount, Distinct, Name
from apps.ledger.access.references import SubjectName
from apps.ledger.labels import TAG_FORM, is_tag
from apps.policy.budgets import Coverage
from apps.policy.models import Budget
from apps.tenancy.cost_centers import CostCenter
from apps.tenancy.definitions import NamedDefinition, NameOf, Section
from apps.tenancy.groups import MemberEmail
from apps.tenancy.inheritance import workspace_in_scope
from apps.tenancy.models import Group, ServiceAccount, named_among
from apps.tenancy.roles import Action
from apps.tenancy.tenants import workspaces_of

#: The filters that name something of one workspace, which a tenant's budget cannot.
OF_ONE_WORKSPACE = ("agent", "workflow", "service_account", "api_key", "end_user")

_ANY: dict[str, Any] = {"default": None, "allow_null": True}


class _GroupName(NameOf):
    """For a tenant's budget, any name: it stands for the group that has it in each workspace."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if data not in (None, serializers.empty) and workspace_in_scope().is_management:
            return Name().run_validation(data)
        return super().run_validation(data)


class _TenantsWorkspace(serializers.CharField):
    """One of the tenant's workspaces, given by name or id and shown by name."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if (given := super().run_validation(data)) is None:
            return None
        workspaces = workspaces_of(workspace_in_scope().tenant_id)
        if (found := named_among(workspaces, given)) is None:
            hint = suggest(given, list(map(str, workspaces))) or " Add it first."
            raise serializers.ValidationError(f"The tenant has no workspace {given!r}.{hint}")
        return found


class BudgetSerializer(NamedDefinition):
    amount = Amount(help_text="USD.")
    period = serializers.ChoiceField(Budget.Period.values, default=Budget.Period.MONTH.value)
    mode = serializers.ChoiceField(
        Budget.Mode.values,
        default=Budget.Mode.ENFORCE.value,
        help_text="`alert` announces its thresholds, and refuses nothing.",
    )
    per = serializers.ChoiceField(Budget.Per.values, **_ANY, help_text="Gives each their own.")
    agent = SubjectName(**_ANY)
    workflow = SubjectName(**_ANY)
    group = _GroupName(Group, **_ANY, help_text="The calls of those who were in it at the time.")
    member = MemberEmail(**_ANY)
    service_account = NameOf(ServiceAccount, **_ANY)
    api_key = serializers.CharField(
        max_length=100, **_ANY, help_text="An id, or the name of any number of keys."
    )
    cost_center = CostCenter(default=None, help_text="Covers only what is charged to it.")
    tag = serializers.CharField(max_length=64, **_ANY)
    end_user = serializers.CharField(max_length=256, **_ANY)
    models = Distinct(
        child=serializers.CharField(max_length=200),
        default=list,
        source="model_patterns",
        help_text="Names or patterns. With none, it covers every model and tool.",
    )
    workspace = _TenantsWorkspace(
        source="only_workspace", max_length=100, **_ANY, help_text="Only for a tenant's budget."
    )
    spent = serializers.SerializerMethodField(
        help_text="In this period, by all that it covers. Null for `run` and `conversation`."
    )
    reserved = serializers.SerializerMethodField(help_text="By calls in flight.")

    def get_spent(self, budget: Budget) -> str | None:
        return _usage(budget, "spent")

    def get_reserved(self, budget: Budget) -> str | None:
        return _usage(budget, "reserved")

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (errors := _out_of_place(data)):
            raise serializers.ValidationError(errors)
        return super().to_internal_value(data)

    def validate_cost_center(self, name: str) -> str | None:
        if not name and self.initial_data.get("cost_center") is not None:
            raise serializers.ValidationError("Name a cost centre, or leave this out for all.")
        return name or None

    def validate_tag(self, tag: str | None) -> str | None:
        if tag is not None and not is_tag(tag):
            raise serializers.ValidationError(TAG_FORM)
        return tag

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        needing_a_total = {
            "mode": attrs["mode"] == Budget.Mode.ALERT,
            "models": bool(attrs["model_patterns"]),
            # A run or a conversation has one member, so that is already so.
            "per": attrs["per"] not in (None, Budget.Per.MEMBER),
        }
        if attrs["period"] in Budget.WITHOUT_A_TOTAL and any(needing_a_total.values()):
            message = "This needs the period day, week, month or total."
            raise serializers.ValidationError({name: message for name, so in needing_a_total.items() if so})
        return attrs


def _out_of_place(data: Mapping[str, Any]) -> dict[str, list[str]]:
    if workspace_in_scope().is_management:
        message = "Each workspace has its own, so a tenant's budget cannot name one. Add the budget there."
        return {name: [message] for name in OF_ONE_WORKSPACE if data.get(name)}
    uses = {"workspace": data.get("workspace"), "per": data.get("per") == Budget.Per.WORKSPACE}
    return {name: ["Only a tenant's budget can go by workspace."] for name, so in uses.items() if so}


def _usage(budget: Budget, part: str) -> str | None:
    return money.as_text(getattr(Coverage.of(budget).usage(), part)) if budget.has_a_total else None


BUDGETS = Section("budgets", Budget, BudgetSerializer, Action.GOVERN)
