from typing import Any, ClassVar

from django import forms

from apps.core.forms import ServiceForm, in_order_of
from apps.tenancy import members
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Section
from apps.tenancy.groups import GROUPS
from apps.tenancy.models import Membership, Named
from apps.tenancy.roles import Role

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
        self.offer("members", Membership.objects.select_related("user"))


class MemberForm(RowForm):
    role = forms.ChoiceField(choices=Role, help_text=ROLE_HELP)

    def perform(self) -> Any:
        return members.change_role(self.actor, self.row, self.cleaned_data)


class InvitationForm(RowForm):
    email = forms.EmailField()
    role = forms.ChoiceField(choices=Role, initial=Role.DEV, help_text=ROLE_HELP)

    def perform(self) -> Any:
        return members.invite(self.actor, self.cleaned_data)
