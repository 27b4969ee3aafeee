from typing import Any

from django import forms

from apps.console.forms.base import RowForm
from apps.console.forms.derived import Derived
from apps.ledger.access import grants, targets
from apps.ledger.models import ALL_KINDS, Level, Subject
from apps.tenancy.models import Group, Membership, ServiceAccount
from apps.tools.models import MCP_PREFIX, McpServer


class GrantForm(RowForm):
    serializer = grants.GrantSerializer
    places = dict.fromkeys(grants.HOLDERS, "holder")

    agent = Derived(widget=forms.Select)
    workflow = Derived(widget=forms.Select, help_text="Choose this or an agent.")
    knowledge_base = Derived(widget=forms.Select, help_text="Or this. To run one is to search it.")
    model = Derived(widget=forms.Select, help_text="Or a model, for users to call from their own programs.")
    tool = Derived(widget=forms.Select, help_text="Or a tool, likewise. An agent brings its own of both.")
    holder = forms.ChoiceField(label="For")
    permission = Derived(
        labels=Level,
        initial=Level.RUN.value,
        help_text="Each includes those before it. To debug is to read and replay other people's runs of it.",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        kinds = {"agent", *Subject.present().values_list("kind", flat=True)}
        for kind in ALL_KINDS:
            self.offer(kind, Subject.present().filter(kind=kind), blank="")
            if kind not in kinds:
                del self.fields[kind]
        patterns = {
            "model": [("*", "Every model")],
            "tool": [
                ("*", "Every tool"),
                *(
                    (f"{MCP_PREFIX}{one}:*", f"Every tool of {one}")
                    for one in McpServer.objects.order_by("name")
                ),
            ],
        }
        for kind in targets.KINDS:
            self.offer(kind, targets.tables[kind].present(), blank="")
            self.fields[kind].choices += patterns[kind]  # type: ignore[attr-defined]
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
