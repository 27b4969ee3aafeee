from copy import copy
from typing import Any, cast

from django import forms
from django.http import QueryDict
from django.utils.functional import cached_property

from apps.console.forms.derived import Derived
from apps.core.forms import Lines, in_order_of
from apps.policy import definitions
from apps.policy.models import Rule
from apps.portal.forms.policy import TargetedForm, member_addresses
from apps.portal.forms.sentences import Builder
from apps.tenancy.models import Group
from apps.tenancy.roles import Role

_APPROVERS = ("roles", "groups", "members", "count")
_SETTINGS = ("allow_self_approval", "expires_in_seconds", "notify_arguments")


class RuleForm(TargetedForm):
    section = definitions.RULES
    groups = [
        ("", ["name", "description"]),
        ("Calls", ["tools", "tool_patterns", "models", "model_patterns"]),
        ("Condition", ["when", "action", "mode"]),
        (
            "Approval",
            [*(f"approver_{part}" for part in _APPROVERS), *_SETTINGS],
        ),
    ]
    folded = ("approver_groups", "approver_members", "approver_count", "expires_in_seconds")
    about_folded = "Approvers by group or by name, how many, how long they have"
    places = {f"approvers.{part}": f"approver_{part}" for part in _APPROVERS}
    shown_when = dict.fromkeys(groups[3][1], ("action", [Rule.Action.REQUIRE_APPROVAL.value]))

    description = Derived(rows=1, help_text="Callers and approvers are shown this.")
    when = Derived(
        label="When",
        initial=None,
        widget=forms.Textarea({"rows": 2, "class": "code", "spellcheck": "false"}),
        help_text="This is the condition in CEL, which you may edit. Leave it empty for always. "
        "If it cannot be worked out, the call is denied.",
    )
    action = Derived(label="Then", labels=Rule.Action, initial=Rule.Action.REQUIRE_APPROVAL.value)
    # A post that leaves it out gets the default.
    mode = Derived(label="For now", labels=Rule.Mode, required=False)
    approver_roles = Derived(
        label="Approvers by role", labels=Role, initial=[Role.OWNER.value, Role.ADMIN.value]
    )
    approver_groups = Derived(label="By group")
    approver_members = Derived(label="By name")
    approver_count = Derived(label="How many must approve")
    allow_self_approval = Derived(label="Callers may approve their own calls")
    expires_in_seconds = Derived(label="Seconds to decide in")
    notify_arguments = Lines(
        label="Arguments shown in notifications",
        whole=True,
        help_text="Their names, one a line, or * for all. Everyone in a Slack channel can read them, "
        "and mail cannot be erased. Leave it empty to show none.",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._approvers = self.initial.get("approvers", {})
        self.initial.update({f"approver_{part}": value for part, value in self._approvers.items()})
        groups = list(Group.objects.all())
        self.offer("approver_groups", groups)
        self.offer("approver_members", {*member_addresses(), *self._approvers.get("members", [])})
        self.fields["approver_groups"].help_text = (
            "" if groups else "There are none yet. Add them under Groups."
        )

        if self.data.get("built"):
            # The script may not have shown the latest sentences' condition yet.
            self.data = posted = copy(cast(QueryDict, self.data))
            posted["when"] = posted.get("when", "") if self.builder.problem else self.builder.source

    @cached_property
    def builder(self) -> Builder:
        covered = Rule(tools=self.chosen("tools"), model_patterns=self.chosen("models"))
        if self.data.get("built"):
            return Builder.from_pickers(self.actor, covered, self.data)
        return Builder.from_source(self.actor, covered, self["when"].value() or "")

    def clean_when(self) -> str:
        if self.data.get("built") and self.builder.problem:
            raise forms.ValidationError(self.builder.problem)
        return str(self.cleaned_data["when"])

    def definition(self) -> dict[str, Any]:
        approvers = {
            part: in_order_of(self._approvers.get(part, []), self.cleaned_data[f"approver_{part}"])
            for part in _APPROVERS[:3]
        }
        # Keep the approval settings even if the rule denies, so that they survive switching back.
        kept = {name: self.cleaned_data[name] for name in _SETTINGS}
        return {
            **self.given("name", "description", "when", "action", "mode"),
            **kept,
            **self.targets(),
            "approvers": {**approvers, "count": self.cleaned_data["approver_count"]},
        }
