from typing import Any

from django import forms

from apps.agents import services
from apps.agents.definitions import AGENTS
from apps.llm.models import Model
from apps.tenancy.forms import SectionForm
from apps.tools.models import Tool


class AgentForm(SectionForm):
    section = AGENTS

    description = forms.CharField(required=False, widget=forms.Textarea({"rows": 2}), help_text="For people.")
    model = forms.ChoiceField()
    instructions = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 8}),
        help_text="The model reads these before every message.",
    )
    tools = forms.MultipleChoiceField(
        required=False, widget=forms.CheckboxSelectMultiple, help_text="It can call these and nothing else."
    )
    max_iterations = forms.IntegerField(
        initial=10, required=False, help_text="The most model calls in one run."
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("model", Model.objects.all())
        self.fields["tools"].choices = [  # type: ignore[attr-defined]
            (tool.ref, f"{tool.name} ({tool.effect})") for tool in Tool.objects.order_by("name")
        ]

    def definition(self) -> dict[str, Any]:
        # Ticking boxes must not reorder a list that a manifest wrote: that would make a new version.
        chosen = self.cleaned_data["tools"]
        kept = [ref for ref in self.initial.get("tools", []) if ref in chosen]
        return {**super().definition(), "tools": list(dict.fromkeys([*kept, *chosen]))}

    def perform(self) -> Any:
        agent = super().perform()
        if "publish" in self.data:
            agent.published, _ = services.publish(self.actor, agent)
        return agent
