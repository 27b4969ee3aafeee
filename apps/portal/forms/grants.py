from typing import Any

from django import forms

from apps.console.forms.base import RowForm
from apps.console.forms.derived import Derived
from apps.ledger.access import grants
from apps.ledger.models import ALL_KINDS, Level, Subject
from apps.tenancy.models import Group, Membership, ServiceAccount


class GrantForm(RowForm):
    serializer = grants.GrantSerializer
    places = dict.fromkeys(grants.HOLDERS, "holder")

    agent = Derived(widget=forms.Select)
    workflow = Derived(widget=forms.Select, help_text="Choose this or an agent.")
    knowledge_base = Derived(widget=forms.Select, help_text="Or this. To run one is to search it.")
    holder = forms.ChoiceField(label="For")
    permission = Derived(
        labels=Level, initial=Level.RUN.value, help_text="Run includes view, and edit includes both."
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        kinds = {"agent", *Subject.present().values_list("kind", flat=True)}
        for kind in ALL_KINDS:
            self.offer(kind, Subject.present().filter(kind=kind), blank="" if len(kinds) > 1 else None)
            if kind not in kinds:
                del self.fields[kind]
        holders: dict[str, Any] = {
            "group": Group.objects.all(),
            "member": Membership.of_people(),
            "service_account": ServiceAccount.objects.all(),
        }
        self.fields["holder"].choices = [  # type: ignore[attr-defined]
            (
                f"{kind.replace('_', ' ').capitalize()}s",
                [(f"{kind}:{name}", name) for name in sorted(map(str, rows))],
            )
            for kind, rows in holders.items()
            if rows
        ]

    def perform(self) -> Any:
        kind, _, name = self.cleaned_data["holder"].partition(":")
        return grants.give(self.actor, {**self.given(*(self.fields.keys() - {"holder"})), kind: name})
