"""An agent's draft as the manifest and the API have it."""

from typing import Any

from rest_framework import serializers

from apps.agents.models import Agent
from apps.core.serializers import Distinct, Number, Prose
from apps.ledger.sections import SubjectSection
from apps.ledger.starting import Deadline
from apps.llm.models import Model
from apps.llm.requests import REASONING_EFFORTS
from apps.tenancy.definitions import NamedDefinition, Reference, Sibling
from apps.tenancy.roles import Action
from apps.tools.models import Tool


class ModelName(Reference):
    def __init__(self) -> None:
        super().__init__(Model)

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if (model := super().run_validation(data)).kind != Model.Kind.CHAT:
            raise serializers.ValidationError(
                f"{model} is of kind {model.kind}. An agent needs a chat model."
            )
        return model.name


class ToolRef(Reference):
    """A tool's ref, name or id, read as its ref."""

    def __init__(self) -> None:
        super().__init__(Tool)

    def run_validation(self, data: Any = serializers.empty) -> Any:
        return super().run_validation(data).ref

    def missing(self, name: str, known: list[str]) -> str:
        return super().missing(name, [tool.ref for tool in Tool.present()] if ":" in name else known)


class AgentSerializer(NamedDefinition):
    description = Prose(max_length=2000, allow_blank=True, default="")
    model = ModelName()
    instructions = Prose(max_length=200_000, allow_blank=True, default="")
    tools = Distinct(child=ToolRef(), default=list, help_text="Refs, such as tool:http:refund.")
    agents = Distinct(child=Sibling(Agent), default=list, help_text="Other agents that it may call as tools.")
    max_iterations = serializers.IntegerField(
        min_value=1, max_value=100, default=10, help_text="The most turns of the model in one run."
    )
    deadline_seconds = Deadline()
    temperature = Number(min_value=0, max_value=2, default=None, allow_null=True)
    reasoning_effort = serializers.ChoiceField(REASONING_EFFORTS, default=None, allow_null=True)
    verify = serializers.BooleanField(
        default=False, help_text="The model judges its answer before giving it."
    )
    context_overflow = serializers.ChoiceField(Agent.Overflow.values, default=Agent.Overflow.FAIL.value)
    restricted = serializers.BooleanField(
        required=False,
        help_text="Only owners, admins, auditors and those with a grant reach it. Left out, it stays as it "
        "is.",
    )
    version = serializers.IntegerField(
        source="published.number", read_only=True, allow_null=True, help_text="The published version."
    )
    has_unpublished_changes = serializers.SerializerMethodField()

    def get_has_unpublished_changes(self, agent: Agent) -> bool:
        return has_unpublished_changes(agent)


AGENTS = SubjectSection("agents", Agent, AgentSerializer, Action.BUILD)


def spec_of(definition: dict[str, Any]) -> dict[str, Any]:
    """What a version freezes. Its allowlist takes in the fallbacks that the model has now."""
    named = Agent(**definition).refs
    model = Model.lookup(definition["model"])
    frozen = {name: value for name, value in definition.items() if name != "restricted"}
    return {**frozen, "allowlist": [named[0], *(model.fallback_refs if model else []), *named[1:]]}


def has_unpublished_changes(agent: Agent) -> bool:
    return agent.published is None or spec_of(AGENTS.describe(agent)) != agent.published.spec


def published_definition(agent: Agent) -> dict[str, Any] | None:
    if agent.published is None:
        return None
    return {**definition_in(agent.published.spec), "restricted": agent.restricted}


def definition_in(spec: dict[str, Any]) -> dict[str, Any]:
    """A version's spec as a draft. Fields that it does not have take their defaults."""
    defaults = AGENTS.describe(Agent())
    return {name: spec.get(name, default) for name, default in defaults.items()}
