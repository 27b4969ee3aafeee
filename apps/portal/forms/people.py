"""Forms for members, groups, invitations, service accounts, workspaces and tenants."""

from dataclasses import replace
from typing import Any

from django import forms

from apps.accounts.requirements import DAYS
from apps.console.confirmations import ConfirmedForm
from apps.console.forms.base import RowForm, SectionForm
from apps.console.forms.derived import Derived
from apps.console.presenters import consequences
from apps.core.data.zones import zones
from apps.core.forms import Column, Lines, Rows
from apps.core.scope import unscoped
from apps.tenancy import (
    invitations,
    keys,
    members,
    service_accounts,
    supervision,
    tenant_groups,
    workspaces,
)
from apps.tenancy.cost_centers import CostCenterChange
from apps.tenancy.groups import GROUPS
from apps.tenancy.mappings import NO_ROLE
from apps.tenancy.models import Membership, ServiceAccount, Workspace
from apps.tenancy.roles import Role
from apps.tenancy.sign_in_policy import SIGN_IN_POLICY

ROLE_HELP = (
    "A user chats, and calls only what a grant gives them. "
    "A viewer reads. An auditor also reads the audit and other people's chats. A dev builds and runs agents. "
    "An admin also governs, and only an owner manages owners."
)
_COST_CENTER_HELP = "Calls are charged to it from now on, unless their key has its own. Earlier costs stay."


class GroupForm(SectionForm):
    section = GROUPS

    description = Derived(rows=1)
    members = Derived()
    service_accounts = Derived(help_text="They count for rules, grants and budgets, and never approve.")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        mapped = self.row.mapped_members if self.row else []
        self.offer("members", set(map(str, Membership.of_people())))
        if mapped:
            more = f" and {len(mapped) - 20} more" if mapped[20:] else ""
            self.fields[
                "members"
            ].help_text = (
                f"The identity provider's groups also put these here: {', '.join(mapped[:20])}{more}."
            )
        self.offer("service_accounts", ServiceAccount.objects.all())


class MemberForm(RowForm):
    serializer = members.MemberChange

    role = Derived(labels=Role, help_text=ROLE_HELP)
    cost_center = Derived(label="Cost centre", help_text=_COST_CENTER_HELP)

    def perform(self) -> Any:
        return members.change_member(self.actor, self.row, self.cleaned_data)


class KeyCostCenterForm(RowForm):
    serializer = CostCenterChange

    cost_center = Derived(
        label="Cost centre", help_text="Leave it empty for its holder's. Earlier costs stay where they are."
    )

    def perform(self) -> Any:
        return keys.change_key(self.actor, self.row, self.cleaned_data)


class InvitationForm(RowForm):
    serializer = invitations.NewInvitation

    email = forms.EmailField()
    role = Derived(labels=Role, initial=Role.DEV, help_text=ROLE_HELP)

    def perform(self) -> Any:
        return invitations.invite(self.actor, self.cleaned_data)


class TenantForm(RowForm):
    name = forms.CharField(
        max_length=64, help_text="It starts with a workspace of this name, which you will own."
    )

    def perform(self) -> Any:
        return workspaces.create_tenant(self.actor, self.cleaned_data)


class TenantSsoGroupsForm(ConfirmedForm):
    places = {"groups": "sso_groups"}

    sso_groups = Lines(
        whole=True, label="Groups", help_text="One a line, exactly as the identity provider names them."
    )

    def lock(self) -> None:
        self.row.lock()

    def perform(self) -> Any:
        mappings, people = self._counts()
        tenant_groups.replace(self.actor, self.row, {"groups": self.cleaned_data["sso_groups"]})
        mappings_left, people_left = self._counts()
        self.confirmation = consequences.of_tenant_groups(
            removed_mappings=mappings - mappings_left, removed_members=people - people_left
        )
        return "the tenant's groups"

    def _counts(self) -> tuple[int, int]:
        """The tenant's mappings and members."""
        mappings = sum(len(one.sso_mappings) for one in Workspace.objects.filter(tenant=self.row))
        with unscoped():
            return mappings, Membership.objects.filter(workspace__tenant=self.row).count()


class ServiceAccountForm(SectionForm):
    section = service_accounts.SERVICE_ACCOUNTS

    description = Derived(rows=1)
    role = Derived(
        labels=str.capitalize,
        initial=Role.VIEWER.value,
        help_text="A viewer with a grant can run that one agent, and call nothing else.",
    )
    cost_center = Derived(label="Cost centre", help_text=_COST_CENTER_HELP)


class SignInPolicyForm(ConfirmedForm):
    serializer = SIGN_IN_POLICY.serializer
    groups = [
        ("", ["require_mfa", "session_hours", "idle_minutes"]),
        ("Weekly cut-off", ["day", "time", "timezone"]),
        ("Single sign-on", ["sso_groups"]),
    ]
    places = {f"weekly_cutoff.{name}": name for name in ("day", "time", "timezone")}
    shown_when = dict.fromkeys(["time", "timezone"], ("day", DAYS))

    require_mfa = Derived(
        label="Require a second factor",
        help_text="Members without one, and their API keys, are refused until they have set one up.",
    )
    session_hours = Derived(
        label="Longest session, in hours", help_text="Leave it empty for the instance's own."
    )
    idle_minutes = Derived(label="Idle timeout, in minutes")
    day = Derived(
        labels=str.capitalize, blank="None", help_text="Every session that began earlier ends then."
    )
    time = Derived(widget=forms.TextInput({"type": "time"}))
    timezone = Derived(label="Time zone", widget=forms.Select, required=False)
    sso_groups = Rows(
        Column("group", "Group at the identity provider"),
        Column("role", "Role here", [(role, role) for role in (*Role.values, NO_ROLE)]),
        Column("member_of", "Groups here, with commas between"),
        label="Roles and groups for the provider's groups",
        help_text="Applied at each sign-in, and at once to changes by SCIM. The highest role wins, and "
        "members who were invited keep theirs. The role none only puts members in groups.",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("timezone", zones())
        if (allowed := tenant_groups.mappable_groups(self.actor.workspace.id)) is not None:
            self._offer_groups(allowed)

    def _offer_groups(self, allowed: list[str]) -> None:
        field = self.fields["sso_groups"]
        group, *others = field.widget.columns
        field.widget.columns = [replace(group, choices=[(name, name) for name in ["", *allowed]]), *others]
        field.help_text += (
            " You can choose the groups that SCIM has sent, and those that an instance admin lists under "
            "Tenant SSO groups."
        )

    def describe(self) -> dict[str, Any]:
        policy = SIGN_IN_POLICY.describe()
        rows = [{**one, "member_of": ", ".join(one.get("member_of", ()))} for one in policy["sso_groups"]]
        return {**policy, **(policy["weekly_cutoff"] or {}), "sso_groups": rows}

    def perform(self) -> Any:
        policy = self.given("require_mfa", "session_hours", "idle_minutes")
        policy["sso_groups"] = [
            {**row, "member_of": row["member_of"].replace(",", " ").split()}
            for row in self.cleaned_data["sso_groups"]
        ]
        self.lock()
        required_mfa = SIGN_IN_POLICY.describe()["require_mfa"]
        sessions, people = supervision.members_sessions().count(), Membership.objects.count()
        SIGN_IN_POLICY.replace(
            self.actor, {**policy, "weekly_cutoff": self.given("day", "time", "timezone") or None}
        )
        self.confirmation = consequences.of_sign_in_policy(
            self.actor,
            starts_requiring_mfa=policy["require_mfa"] and not required_mfa,
            ended_sessions=max(0, sessions - supervision.members_sessions().count()),
            removed_members=people - Membership.objects.count(),
        )
        return "the sign-in policy"
