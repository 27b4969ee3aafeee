from typing import Any, ClassVar

from django import forms

from apps.accounts.terms import DAYS
from apps.core.forms import Column, Lines, Rows, ServiceForm, in_order_of
from apps.tenancy import invitations, keys, members, service_accounts, sign_in_policy, workspaces
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Section
from apps.tenancy.groups import GROUPS
from apps.tenancy.models import Membership, Named, ServiceAccount
from apps.tenancy.roles import Action, Role

ROLE_HELP = (
    "A viewer reads. An auditor also reads the audit and other people's chats. A dev builds and runs agents. "
    "An admin also governs, and only an owner manages owners."
)


class RowForm(ServiceForm):
    """Adds a row for an actor, or changes one."""

    def __init__(self, actor: Actor, row: Any = None, data: Any = None) -> None:
        self.actor, self.row = actor, row
        super().__init__(data, initial=self.describe() if row is not None else None)
        if isinstance(row, Named):
            self.fields["name"].disabled = True
            self.fields["name"].help_text = "Allowlists and the ledger rely on the name, so it cannot change."

    def describe(self) -> dict[str, Any]:
        return {name: getattr(self.row, name) for name in self.base_fields if hasattr(self.row, name)}

    def offer(self, field: str, rows: Any, blank: str | None = None) -> None:
        """Makes `field` a picker of some definitions' names."""
        names = [(name, name) for name in sorted(map(str, rows))]
        self.fields[field].choices = names if blank is None else [("", blank), *names]  # type: ignore[attr-defined]


class SectionForm(RowForm):
    section: ClassVar[Section[Any]]

    name = forms.CharField(max_length=64, help_text="Letters, digits, dots, dashes and underscores.")

    def describe(self) -> dict[str, Any]:
        return self.section.describe(self.row)

    def definition(self) -> dict[str, Any]:
        """The input as a manifest would have it."""
        return {
            name: in_order_of(self.initial.get(name) or [], value) if isinstance(value, list) else value
            for name, value in self.given(*self.fields).items()
        }

    def perform(self) -> Any:
        return self.section.save(self.actor, self.definition(), self.row)[0]


class GroupForm(SectionForm):
    section = GROUPS

    description = forms.CharField(required=False, widget=forms.Textarea({"rows": 1}))
    members = forms.MultipleChoiceField(required=False, widget=forms.CheckboxSelectMultiple)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("members", Membership.of_people())


class MemberForm(RowForm):
    role = forms.ChoiceField(choices=Role, help_text=ROLE_HELP)

    def perform(self) -> Any:
        return members.change_role(self.actor, self.row, self.cleaned_data)


class InvitationForm(RowForm):
    email = forms.EmailField()
    role = forms.ChoiceField(choices=Role, initial=Role.DEV, help_text=ROLE_HELP)

    def perform(self) -> Any:
        return invitations.invite(self.actor, self.cleaned_data)


_SCOPES = {
    "run": "run: call models and tools, start runs, and read only its own",
    "read": "read: read definitions, runs and costs",
    "write": "write: both of those, and build",
    "admin": "admin: govern too",
}


class KeyForm(RowForm):
    name = forms.CharField(max_length=100, help_text="What the key is for.")
    scopes = forms.MultipleChoiceField(
        choices=_SCOPES,
        initial=["run"],
        widget=forms.CheckboxSelectMultiple,
        help_text="Never more than its holder's role.",
    )
    expires_in_days = forms.IntegerField(initial=90, min_value=1, max_value=365)
    allowed_models = Lines(help_text="Names or patterns, one a line. Leave it empty for any.")
    allowed_tools = Lines(help_text="Refs or patterns, such as tool:http:*. Leave it empty for any.")
    service_account = forms.ChoiceField(label="Held by", required=False)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        accounts = list(ServiceAccount.objects.all()) if self.actor.can(Action.MANAGE_MEMBERS) else []
        self.offer("service_account", accounts, blank="You")
        if not accounts:
            del self.fields["service_account"]

    def perform(self) -> Any:
        return keys.create_key(self.actor, {name: value or None for name, value in self.cleaned_data.items()})


class WorkspaceForm(RowForm):
    name = forms.CharField(max_length=64, help_text="You will be its owner.")

    def perform(self) -> Any:
        return workspaces.create_workspace(self.actor, self.cleaned_data)


class TenantForm(RowForm):
    name = forms.CharField(
        max_length=64, help_text="It starts with a workspace of this name, which you will own."
    )

    def perform(self) -> Any:
        return workspaces.create_tenant(self.actor, self.cleaned_data)


class ServiceAccountForm(SectionForm):
    section = service_accounts.SERVICE_ACCOUNTS

    description = forms.CharField(required=False, widget=forms.Textarea({"rows": 1}))
    role = forms.ChoiceField(
        choices=[(role, role.capitalize()) for role in service_accounts.ROLES],
        initial=Role.VIEWER.value,
        help_text="A viewer with a grant can run that one agent, and call nothing else.",
    )


class SignInPolicyForm(RowForm):
    groups = [
        ("", ["require_mfa", "session_hours", "idle_minutes"]),
        ("Weekly cut-off", ["day", "time", "timezone"]),
        ("Single sign-on", ["sso_groups"]),
    ]
    places = {f"weekly_cutoff.{name}": name for name in ("day", "time", "timezone")}
    shown_when = dict.fromkeys(["time", "timezone"], ("day", DAYS))

    require_mfa = forms.BooleanField(
        label="Require a second factor",
        required=False,
        help_text="Members without one, and their API keys, are refused until they have set one up.",
    )
    session_hours = forms.IntegerField(
        label="Longest session, in hours", required=False, help_text="Leave it empty for the instance's own."
    )
    idle_minutes = forms.IntegerField(label="Idle timeout, in minutes", required=False)
    day = forms.ChoiceField(
        required=False,
        choices=[("", "None"), *((day, day.capitalize()) for day in DAYS)],
        help_text="Every session that began earlier ends then.",
    )
    time = forms.CharField(required=False, widget=forms.TextInput({"type": "time"}))
    timezone = forms.ChoiceField(label="Time zone", required=False)
    sso_groups = Rows(
        Column("group", "Group at the identity provider"),
        Column("role", "Role here", [(role, role) for role in Role.values]),
        label="Roles for groups",
        help_text="Applied at each sign-in. The highest role wins, and members who were invited are left "
        "alone.",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("timezone", sign_in_policy.time_zones())

    def describe(self) -> dict[str, Any]:
        policy = sign_in_policy.present()
        return {**policy, "time": "00:00", "timezone": "UTC", **(policy["weekly_cutoff"] or {})}

    def perform(self) -> Any:
        policy = self.given("require_mfa", "session_hours", "idle_minutes", "sso_groups")
        sign_in_policy.replace(
            self.actor, {**policy, "weekly_cutoff": self.given("day", "time", "timezone") or None}
        )
        return "the sign-in policy"
