from typing import Any

from django import forms

from apps.agents import services
from apps.agents.definitions import AGENTS
from apps.agents.models import Agent
from apps.console.forms import attachments
from apps.console.forms.base import SectionForm
from apps.console.forms.derived import Derived
from apps.console.forms.documents import filters_by_base, filters_in, rows_by_base
from apps.console.forms.schema_fields import as_json, json_box, json_in, property_rows
from apps.console.forms.tool_picker import ToolPicker, pickable_tools
from apps.core.data.text import storable
from apps.core.errors import Invalid
from apps.core.forms import Rows, in_order_of
from apps.ledger.access import rights
from apps.ledger.access.runs import find_run
from apps.ledger.labels import Labels
from apps.ledger.models import KNOWLEDGE_BASE, Run, Subject, Thread
from apps.llm.models import Model
from apps.tenancy.roles import Action
from apps.tools.models import Skill
from apps.tools.schemas import table

_CHECKBOX_LISTS = ("tools", "knowledge", "skills", "agents", "workflows")
_ANSWER_FIELDS = ("answer_form", "answer_rows", "output_schema")


class AgentForm(SectionForm):
    section = AGENTS
    #: Set if publishing created a release, because the release gate applies to this agent.
    release_id: str | None = None
    #: Set if the submission also ran the draft.
    trial: Run | None = None
    groups = [
        ("", ["name", "description", "model", "instructions", *_CHECKBOX_LISTS, "memory"]),
        ("Knowledge filters", ["knowledge_filters"]),
        ("Answer", [*_ANSWER_FIELDS]),
        (
            "Behaviour",
            [
                "max_iterations",
                "deadline_seconds",
                "temperature",
                "reasoning_effort",
                "context_overflow",
                "verify",
            ],
        ),
        ("Access", ["restricted"]),
    ]
    shown_when = {"answer_rows": ("answer_form", ["table"]), "output_schema": ("answer_form", ["json"])}

    description = Derived(rows=2, help_text="For people, and for agents that call it.")
    model = Derived()
    instructions = Derived(rows=8, help_text="The model reads these before every message.")
    tools = Derived(help_text="It can call these and nothing else.")
    skills = Derived(help_text="It is told of these, and reads one when it asks.")
    agents = Derived(
        label="Other agents", help_text="It can hand work to these, and through them reach their tools."
    )
    workflows = Derived(help_text="It can call these as tools.")
    knowledge = Derived(help_text="It can search these, as far as whoever runs it may.")
    knowledge_filters = Rows()
    memory = Derived(help_text="It can keep notes about each user, which they can read and erase.")
    answer_form = forms.ChoiceField(
        label="It answers with",
        choices={"": "Text", "table": "Fields, from a table", "json": "Fields, from a JSON Schema"},
        required=False,
        help_text="Fields suit a workflow or a program. A model whose answer does not fit is asked again.",
    )
    answer_rows = property_rows(label="Fields of the answer")
    output_schema = json_box("JSON Schema", help_text="For lists, choices, nested values and limits.")
    max_iterations = Derived(help_text="The most turns of the model in one run.")
    deadline_seconds = Derived(
        label="Deadline in seconds",
        help_text="A run that has not ended by then expires. Waiting counts too. Leave it empty for none.",
    )
    temperature = Derived(help_text="From 0 to 2. Leave it empty for the model's own.")
    reasoning_effort = Derived(blank="The model's own")
    verify = Derived(
        label="Verify its answers", help_text="One more model call judges each answer, and may send it back."
    )
    context_overflow = Derived(label="When a conversation outgrows the model", labels=Agent.Overflow)
    restricted = Derived(
        help_text="Only owners, admins, auditors and those with a grant reach it and its runs. It applies "
        "at once."
    )

    def __init__(self, *args: Any, thread: Thread | None = None, uploads: attachments.Uploads = ()) -> None:
        """`thread` is the chat with the draft that is open beside the form, and `uploads` are for that."""
        super().__init__(*args)
        self.thread, self.uploads = thread, uploads
        self.offer("model", Model.objects.filter(kind=Model.Kind.CHAT))
        chosen = self.initial.get("agents", [])
        others = {*chosen, *(agent.name for agent in AGENTS.visible(self.actor) if agent != self.row)}
        self.fields["restricted"].disabled = self.row is not None and not self.actor.can(
            Action.MANAGE_MEMBERS
        )
        self.offer("agents", others)
        if not others:
            del self.fields["agents"]
        for field, kind in {"workflows": "workflow", "knowledge": KNOWLEDGE_BASE}.items():
            visible = rights.visible(self.actor, Subject.present().filter(kind=kind))
            names = {*self.initial.get(field, []), *map(str, visible)}
            self.offer(field, names)
            if not names:
                del self.fields[field]
        if "knowledge" in self.fields:
            self.fields["knowledge_filters"] = filters_by_base(self.fields["knowledge"].choices)  # type: ignore[attr-defined]
        else:
            del self.fields["knowledge_filters"]
        tools = pickable_tools()
        self.fields["tools"].widget = ToolPicker(tools)
        self.fields["tools"].choices = [(tool.ref, tool.name) for tool in tools]  # type: ignore[attr-defined]
        skills = Skill.objects.values_list("name", flat=True)
        self.offer("skills", skills)
        if not skills:
            del self.fields["skills"]
        if self.initial.get("answer_form") == "json":
            self.fields["answer_rows"].label = "Fields of the answer: only part of its schema"
            self.fields["answer_rows"].help_text = (
                "A table cannot hold lists, choices, nested values or limits, and saving it drops them. "
                "To keep them, go back to the JSON Schema."
            )

    def describe(self) -> dict[str, Any]:
        schema = self.row.output_schema
        rows = table.rows_of(schema or {})
        return {
            **super().describe(),
            "answer_form": "" if schema is None else "table" if table.schema_of(rows) == schema else "json",
            "answer_rows": rows,
            "knowledge_filters": rows_by_base(self.row.knowledge_filters),
            "output_schema": as_json(schema) if schema else "",
        }

    def definition(self) -> dict[str, Any]:
        return {
            **self.given(*(name for name in self.fields if name not in _ANSWER_FIELDS)),
            **{name: self._checked(name) for name in _CHECKBOX_LISTS},
            "output_schema": self._output_schema(),
            "knowledge_filters": self._knowledge_filters(),
        }

    def _knowledge_filters(self) -> dict[str, Any]:
        rows = self.cleaned_data.get("knowledge_filters", [])
        # Rows that are untouched must not count as a change to what a manifest wrote.
        is_untouched = self.row is not None and rows == self.initial["knowledge_filters"]
        return self.row.knowledge_filters if is_untouched else filters_in(rows)

    def _output_schema(self) -> Any:
        if self.is_shown("output_schema"):
            return json_in(self, "output_schema")
        if not self.is_shown("answer_rows"):
            return None
        if not (rows := self.cleaned_data["answer_rows"]) and self.initial.get("answer_form") != "table":
            raise Invalid({"answer_rows": "Name at least one field, or let it answer with text."})
        return table.schema_of(rows)

    def _checked(self, field: str) -> list[str]:
        return in_order_of(self.initial.get(field, []), self.cleaned_data.get(field, []))

    def perform(self) -> Any:
        agent = super().perform()
        if "publish" in self.data:
            self.release_id = AGENTS.submit(self.actor, agent).release_id
        elif "send" in self.data or "regenerate" in self.data:
            # In the transaction of the save, so that what runs is what the page showed.
            self.trial = self._try(agent)
        return agent

    def _try(self, agent: Agent) -> Run:
        if run_id := self.data.get("regenerate"):
            return services.regenerate(self.actor, find_run(self.actor, storable(run_id)), Labels())
        text, files = attachments.message_with(self.data.get("message", ""), self.uploads)
        if not text:
            raise Invalid({"": "Nothing was saved or sent. Type a message for the draft."})
        return services.try_draft(
            self.actor, agent, text, Labels(), thread=self.thread.id if self.thread else "", attachments=files
        )
