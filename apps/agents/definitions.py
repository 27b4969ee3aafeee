"""An agent's draft as the manifest and the API have it."""

import re
from typing import Any

from rest_framework import serializers

from apps.agents.models import Agent
from apps.core.serializers import Distinct, Number, Prose
from apps.ledger.sections import SubjectSection
from apps.ledger.starting import Deadline
from apps.llm.models import Model
from apps.llm.requests import REASONING_EFFORTS
from apps.tenancy.definitions import NamedDefinition, NameOf, Reference, Sibling
from apps.tenancy.roles import Action
from apps.tools.models import MCP_PREFIX, McpServer, Skill, Tool, name_in

_EVERY_TOOL_OF = re.compile(rf"{MCP_PREFIX}([\w.-]+):\*")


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
    """A tool's ref, name or id, read as its ref. `mcp_tool:SERVER:*` stands for all of a server's."""

    def __init__(self) -> None:
        super().__init__(Tool, max_length=210)

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if isinstance(data, str) and (named := _EVERY_TOOL_OF.fullmatch(data.strip())):
            return f"{MCP_PREFIX}{Reference(McpServer).run_validation(named[1]).name}:*"
        return super().run_validation(data).ref

    def missing(self, name: str, known: list[str]) -> str:
        server = McpServer.lookup(name.split(":")[1]) if name.startswith(MCP_PREFIX) else None
        if server is not None and server.pinned_at is None:
            return f"The server {server} has no pinned tools yet. {server.last_error}".strip()
        return super().missing(name, [tool.ref for tool in Tool.present()] if ":" in name else known)


class AgentSerializer(NamedDefinition):
    description = Prose(max_length=2000, allow_blank=True, default="")
    model = ModelName()
    instructions = Prose(max_length=200_000, allow_blank=True, default="")
    tools = Distinct(child=ToolRef(), default=list, help_text="Refs, such as tool:http:refund.")
    agents = Distinct(child=Sibling(Agent), default=list, help_text="Other agents that it may call as tools.")
    skills = Distinct(
        child=NameOf(Skill), default=list, help_text="It is told of these, and reads one when it asks."
    )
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
    """What a version freezes: with the model's fallbacks and each MCP tool's pin, as they are now."""
    named = [ref for given in Agent(**definition).refs for ref in _expanded(given)]
    model = Model.lookup(definition["model"])
    allowlist = [*dict.fromkeys([named[0], *(model.fallback_refs if model else []), *named[1:]])]
    pinned = Tool.objects.filter(name__in=[name_in(ref) for ref in allowlist if ref.startswith(MCP_PREFIX)])
    added = {"skills": definition["skills"], "pins": {tool.ref: tool.pin_digest for tool in pinned}}
    frozen = {name: value for name, value in definition.items() if name not in ("restricted", *added)}
    # Empty, they are left out, so that a version from before they existed keeps its digest.
    return {**frozen, "allowlist": allowlist, **{name: value for name, value in added.items() if value}}


def _expanded(ref: str) -> list[str]:
    if (named := _EVERY_TOOL_OF.fullmatch(ref)) is None:
        return [ref]
    return sorted(tool.ref for tool in Tool.objects.filter(server__name=named[1]))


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
