"""An agent's draft as the manifest and the API have it."""

from typing import Any

from rest_framework import serializers

from apps.agents.models import Agent
from apps.core.serializers import Distinct, Prose
from apps.llm.models import Model
from apps.tenancy.definitions import NamedDefinition, Reference, Section
from apps.tenancy.roles import Action
from apps.tools.models import Tool


class ModelName(Reference):
    def __init__(self) -> None:
        super().__init__(Model)

    def run_validation(self, data: Any = serializers.empty) -> Any:
        return super().run_validation(data).name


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
    max_iterations = serializers.IntegerField(
        min_value=1, max_value=100, default=10, help_text="The most model calls in one run."
    )
    version = serializers.IntegerField(
        source="published.number", read_only=True, allow_null=True, help_text="The published version."
    )
    has_unpublished_changes = serializers.SerializerMethodField()

    def get_has_unpublished_changes(self, agent: Agent) -> bool:
        return published_definition(agent) != AGENTS.describe(agent)


AGENTS = Section("agents", Agent, AgentSerializer, Action.BUILD)


def published_definition(agent: Agent) -> dict[str, Any] | None:
    return None if agent.published is None else definition_in(agent.published.spec)


def definition_in(spec: dict[str, Any]) -> dict[str, Any]:
    """A version's spec as a draft. Fields that it does not have take their defaults."""
    defaults = AGENTS.describe(Agent())
    return {name: spec.get(name, default) for name, default in defaults.items()}
