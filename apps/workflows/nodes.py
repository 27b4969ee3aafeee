"""Serializers for each type of node, and for edges. Omitted fields are not filled with defaults.

The editor's forms are built from these, with each field's `label`, `help_text` and `style`. See
`editor_forms.py`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, ClassVar

from rest_framework import serializers

from apps.approvals.requirements import Requirement
from apps.core.data.text import map_text, storable
from apps.core.drf.serializers import Definition, Number, Prose
from apps.knowledge.indexes import DEFAULT_TOP_K, MAX_QUERY, MAX_TOP_K
from apps.ledger.access.references import SubjectName
from apps.ledger.actions.options import MAX_DEADLINE_SECONDS
from apps.ledger.models import KNOWLEDGE_BASE
from apps.llm.references import ModelName
from apps.llm.requests import REASONING_EFFORTS
from apps.policy.definitions import ApproversSerializer, default_approvers
from apps.tools.references import ToolRef
from apps.tools.schemas.validation import InputSchema
from apps.workflows.graphs import ON_ERROR, Type

DEFAULT_CONCURRENCY = 4
DEFAULT_APPROVAL_SECONDS = 86400
ID = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,47}")

_TEMPLATES_HELP = "Text may hold templates, such as {{ input.order }} or {{ nodes.ID.output }}."


class ValueTemplate(serializers.JSONField):
    """Any value, or only one of some `kinds`. Text may stand for any of them."""

    def __init__(self, *kinds: type, expected: str = "", **kwargs: Any) -> None:
        self.kinds, self._expected = kinds, expected
        super().__init__(**kwargs)

    def to_internal_value(self, data: Any) -> Any:
        is_of_kind = type(data) in self.kinds or (isinstance(data, str) and "{{" in data)
        if self.kinds and not is_of_kind:
            raise serializers.ValidationError(f"Expected {self._expected}, or a template that gives one.")
        if map_text(data, storable) != data:
            raise serializers.ValidationError("Remove the NUL character or the lone surrogate.")
        return map_text(data, lambda text: text.replace("\r\n", "\n"))


class Expression(Prose):
    def to_internal_value(self, data: Any) -> str:
        # YAML reads a bare `true` as a boolean.
        return super().to_internal_value(str(data).lower() if isinstance(data, bool) else data)


class Id(serializers.CharField):
    def to_internal_value(self, data: Any) -> str:
        if not ID.fullmatch(given := super().to_internal_value(data)):
            raise serializers.ValidationError(
                "Use up to 48 letters, digits, underscores and dashes, starting with a letter."
            )
        return given


def _text(**kwargs: Any) -> Prose:
    return Prose(max_length=200_000, **kwargs)


@dataclass(frozen=True)
class Kind:
    """How the editor and a run's graph present a type of node."""

    title: str
    #: The name of a Material Symbol.
    icon: str
    about: str
    #: Lines for the node's box, with field names in braces. It shows the first whose fields are filled in.
    summaries: tuple[str, ...] = ()
    #: The JSON Schema of its output, as far as its type decides that.
    output: dict[str, Any] | None = None


def _always(**types: str) -> dict[str, Any]:
    properties = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "properties": properties, "required": list(types)}


class NodeSerializer(Definition):
    kind: ClassVar[Kind]

    id = Id()
    type = serializers.ChoiceField([kind.value for kind in Type])
    description = Prose(max_length=2000, required=False, allow_blank=True, style={"control": "line"})


class _Llm(NodeSerializer):
    kind = Kind(
        "Ask a model",
        "neurology",
        "Sends a prompt, for text or fields",
        summaries=("{model}: {prompt}", "Asks {model}"),
        output={"type": "string"},
    )

    model = ModelName()
    instructions = _text(required=False, allow_blank=True)
    prompt = _text(help_text=_TEMPLATES_HELP)
    output_schema = InputSchema(
        required=False, label="Fields of the answer", help_text="With none, the output is the model's text."
    )
    temperature = Number(min_value=0, max_value=2, required=False)
    reasoning_effort = serializers.ChoiceField(
        REASONING_EFFORTS, required=False, style={"blank": "The model's own"}
    )


class _Tool(NodeSerializer):
    kind = Kind(
        "Call a tool",
        "build",
        "Reads or changes another system",
        summaries=("{tool} with {arguments}", "Calls {tool}"),
    )

    tool = ToolRef()
    arguments = ValueTemplate(
        dict, expected="an object", required=False, help_text=_TEMPLATES_HELP, style={"keys_from": "tool"}
    )
    idempotency_key = serializers.CharField(
        max_length=1000, required=False, help_text="Sent to the remote system. Empty, each call has its own."
    )
    max_attempts = serializers.IntegerField(
        min_value=1,
        max_value=10,
        required=False,
        label="Attempts",
        help_text="A write gets no more than its tool allows.",
    )
    timeout_seconds = Number(min_value=0.1, max_value=3600, required=False, label="Timeout in seconds")

    def validate_tool(self, ref: str) -> str:
        if ref.endswith(":*"):
            raise serializers.ValidationError("Name one of the server's tools.")
        return ref


class _Retrieve(NodeSerializer):
    kind = Kind(
        "Search knowledge",
        "search",
        "Finds passages in a knowledge base",
        summaries=("{knowledge} for {query}", "Searches {knowledge}"),
        output={"type": "array"},
    )

    knowledge = SubjectName(KNOWLEDGE_BASE, label="Knowledge base", style={"source": KNOWLEDGE_BASE})
    query = Prose(max_length=MAX_QUERY, help_text=_TEMPLATES_HELP)
    top_k = serializers.IntegerField(
        min_value=1,
        max_value=MAX_TOP_K,
        required=False,
        label="Passages",
        help_text=f"{DEFAULT_TOP_K}, unless you say otherwise.",
    )
    filter = ValueTemplate(
        dict,
        expected="an object",
        required=False,
        label="Only documents with this metadata",
        help_text="Each name with its value, or with a list of values. " + _TEMPLATES_HELP,
    )


class _Agent(NodeSerializer):
    kind = Kind(
        "Run an agent",
        "smart_toy",
        "Hands a task to a published agent",
        summaries=("{agent}: {input}", "Runs {agent}"),
    )

    agent = SubjectName()
    input = ValueTemplate(help_text=_TEMPLATES_HELP, style={"control": "text"})


class _Workflow(NodeSerializer):
    kind = Kind(
        "Run a workflow", "account_tree", "Runs another published workflow", summaries=("Runs {workflow}",)
    )

    workflow = SubjectName()
    input = ValueTemplate(
        dict, expected="an object", required=False, help_text=_TEMPLATES_HELP, style={"keys_from": "workflow"}
    )


class _Condition(NodeSerializer):
    kind = Kind(
        "Choose a branch",
        "call_split",
        "Goes one way if true, another if false",
        summaries=("If {when}",),
        output={"type": "boolean"},
    )

    when = Expression(max_length=4000, label="Condition", help_text="CEL, such as input.amount > 100.")


class _Transform(NodeSerializer):
    kind = Kind(
        "Work out a value",
        "function",
        "Builds text or fields from earlier values",
        summaries=("Gives {value}",),
    )

    value = ValueTemplate(allow_null=True, help_text=_TEMPLATES_HELP)


class _Foreach(NodeSerializer):
    kind = Kind(
        "Repeat for each",
        "repeat",
        "Runs its nodes for each item of a list",
        summaries=("Goes through {items}",),
        output={"type": "array"},
    )

    items = ValueTemplate(
        list,
        str,
        expected="a list",
        help_text="A list, such as {{ input.orders }}. Its nodes see item and index.",
    )
    concurrency = serializers.IntegerField(
        min_value=1,
        max_value=100,
        required=False,
        label="Items at once",
        help_text=f"{DEFAULT_CONCURRENCY}, unless you say otherwise.",
    )
    on_error = serializers.ChoiceField(
        ["stop", "continue"], required=False, label="When an item fails", style={"blank": "stop"}
    )
    nodes = serializers.ListField()
    edges = serializers.ListField(required=False)
    output = ValueTemplate(
        required=False, label="Output of each item", help_text="Empty, it is that of its last node."
    )


class _Approval(NodeSerializer):
    kind = Kind(
        "Wait for approval",
        "check",
        "Goes on once someone approves",
        summaries=("{message}",),
        output=_always(approved="boolean", by="array", notes="array"),
    )

    message = _text(help_text=_TEMPLATES_HELP)
    approvers = ApproversSerializer(
        required=False,
        help_text="With nobody ticked, owners and admins.",
        style={"labels": {"count": "How many"}},
    )
    allow_self_approval = serializers.BooleanField(
        required=False, label="Whoever started the run may approve"
    )
    expires_in_seconds = serializers.IntegerField(
        min_value=1,
        max_value=90 * 86400,
        required=False,
        label="Expires after seconds",
        help_text="A day, unless you say otherwise.",
    )


class _Input(NodeSerializer):
    kind = Kind(
        "Ask a person",
        "person",
        "Waits for someone to fill in a form",
        summaries=("{message}",),
        output={"type": "object"},
    )

    message = _text(help_text=_TEMPLATES_HELP)
    schema = InputSchema(required=False, label="Fields to fill in")


class _Wait(NodeSerializer):
    kind = Kind(
        "Wait",
        "hourglass_empty",
        "Pauses for a while, or until a time",
        summaries=("For {seconds} seconds", "Until {until}"),
        output=_always(until="string"),
    )

    seconds = ValueTemplate(int, float, expected="a number", required=False)
    until = serializers.CharField(
        max_length=4000,
        required=False,
        label="Or until",
        help_text="A time such as 2030-01-31T08:00:00Z, or a template.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if len(given := attrs.keys() & {"seconds", "until"}) != 1:
            raise serializers.ValidationError({"seconds": "Give exactly one of seconds and until."})
        value = attrs[name := given.pop()]
        if "{{" not in str(value) and (problem := problem_with_wait(name, value)):
            raise serializers.ValidationError({name: problem})
        return attrs


SERIALIZERS: dict[str, type[NodeSerializer]] = {
    Type.LLM: _Llm,
    Type.TOOL: _Tool,
    Type.RETRIEVE: _Retrieve,
    Type.AGENT: _Agent,
    Type.WORKFLOW: _Workflow,
    Type.CONDITION: _Condition,
    Type.TRANSFORM: _Transform,
    Type.FOREACH: _Foreach,
    Type.APPROVAL: _Approval,
    Type.INPUT: _Input,
    Type.WAIT: _Wait,
}


class _When(serializers.Field[Any, Any, Any, Any]):
    def to_internal_value(self, data: Any) -> Any:
        known = {"true": True, "false": False, ON_ERROR: ON_ERROR}
        if (word := str(data).strip().lower()) not in known:
            raise serializers.ValidationError("Use true, false or error. A test belongs in a condition node.")
        return known[word]


class EdgeSerializer(Definition):
    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        ends = {name: serializers.CharField(max_length=100) for name in ("from", "to")}
        return {**ends, "when": _When(required=False)}


def requirement_of(node: Mapping[str, Any], key: str) -> Requirement:
    """Who must approve at an approval node, whose step has this key."""
    return Requirement(
        rule=key,
        description=node.get("description", ""),
        allow_self_approval=node.get("allow_self_approval", False),
        expires_in_seconds=node.get("expires_in_seconds", DEFAULT_APPROVAL_SECONDS),
        **node.get("approvers", default_approvers()),
    )


def problem_with_wait(name: str, value: Any) -> str:
    if name == "seconds":
        is_valid = type(value) in (int, float) and 0 <= value <= MAX_DEADLINE_SECONDS
        return "" if is_valid else f"Expected a number from 0 to {MAX_DEADLINE_SECONDS}."
    return "" if time_in(value) else "Expected a time with its offset, such as 2030-01-31T08:00:00Z."


def time_in(value: Any) -> datetime | None:
    try:
        time = datetime.fromisoformat(value)
        return time.astimezone(UTC) if time.tzinfo else None
    except (TypeError, ValueError, OverflowError):
        return None
