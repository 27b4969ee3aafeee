"""Serializers for each type of node, and for edges. Omitted fields are not filled with defaults."""

import re
from datetime import UTC, datetime
from typing import Any

from rest_framework import serializers

from apps.core.data.text import map_text, storable
from apps.core.drf.serializers import Definition, Number, Prose
from apps.knowledge.indexes import MAX_QUERY, MAX_TOP_K
from apps.ledger.access.references import SubjectName
from apps.ledger.actions.options import MAX_DEADLINE_SECONDS
from apps.ledger.models import KNOWLEDGE_BASE
from apps.llm.references import ModelName
from apps.llm.requests import REASONING_EFFORTS
from apps.policy.definitions import ApproversSerializer
from apps.tools.references import ToolRef
from apps.tools.schemas.validation import InputSchema
from apps.workflows.graphs import ON_ERROR, Type

DEFAULT_CONCURRENCY = 4
DEFAULT_APPROVAL_SECONDS = 86400
ID = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,47}")


class Template(serializers.JSONField):
    """Any value, or only one of some `kinds`. Text may stand for any of them."""

    def __init__(self, *kinds: type, expected: str = "", **kwargs: Any) -> None:
        self._kinds, self._expected = kinds, expected
        super().__init__(**kwargs)

    def to_internal_value(self, data: Any) -> Any:
        is_of_kind = type(data) in self._kinds or (isinstance(data, str) and "{{" in data)
        if self._kinds and not is_of_kind:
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


class NodeSerializer(Definition):
    id = Id()
    type = serializers.ChoiceField([kind.value for kind in Type])
    description = Prose(max_length=2000, required=False, allow_blank=True)


class _Llm(NodeSerializer):
    model = ModelName()
    instructions = _text(required=False, allow_blank=True)
    prompt = _text()
    output_schema = InputSchema(required=False)
    temperature = Number(min_value=0, max_value=2, required=False)
    reasoning_effort = serializers.ChoiceField(REASONING_EFFORTS, required=False)


class _Tool(NodeSerializer):
    tool = ToolRef()
    arguments = Template(dict, expected="an object", required=False)
    idempotency_key = serializers.CharField(max_length=1000, required=False)
    max_attempts = serializers.IntegerField(min_value=1, max_value=10, required=False)
    timeout_seconds = Number(min_value=0.1, max_value=3600, required=False)

    def validate_tool(self, ref: str) -> str:
        if ref.endswith(":*"):
            raise serializers.ValidationError("Name one of the server's tools.")
        return ref


class _Retrieve(NodeSerializer):
    knowledge = SubjectName(KNOWLEDGE_BASE)
    query = Prose(max_length=MAX_QUERY)
    top_k = serializers.IntegerField(min_value=1, max_value=MAX_TOP_K, required=False)


class _Agent(NodeSerializer):
    agent = SubjectName()
    input = Template()


class _Workflow(NodeSerializer):
    workflow = SubjectName()
    input = Template(dict, expected="an object", required=False)


class _Condition(NodeSerializer):
    when = Expression(max_length=4000)


class _Transform(NodeSerializer):
    value = Template(allow_null=True)


class _Foreach(NodeSerializer):
    items = Template(list, str, expected="a list")
    concurrency = serializers.IntegerField(min_value=1, max_value=100, required=False)
    on_error = serializers.ChoiceField(["stop", "continue"], required=False)
    nodes = serializers.ListField()
    edges = serializers.ListField(required=False)
    output = Template(required=False)


class _Approval(NodeSerializer):
    message = _text()
    approvers = ApproversSerializer(required=False)
    allow_self_approval = serializers.BooleanField(required=False)
    expires_in_seconds = serializers.IntegerField(min_value=1, max_value=90 * 86400, required=False)


class _Input(NodeSerializer):
    message = _text()
    schema = InputSchema(required=False)


class _Wait(NodeSerializer):
    seconds = Template(int, float, expected="a number", required=False)
    until = serializers.CharField(max_length=4000, required=False)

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
