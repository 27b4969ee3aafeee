"""An agent's draft, as manifests and the API read and write it."""

from typing import Any

from rest_framework import serializers

from apps.agents.models import Agent
from apps.core.drf.serializers import Distinct, Number, Prose
from apps.knowledge.metadata import FilterField
from apps.ledger.access.references import SubjectName
from apps.ledger.actions.options import Deadline
from apps.ledger.models import KNOWLEDGE_BASE
from apps.ledger.subjects.sections import Restricted
from apps.ledger.subjects.versioned_section import VersionedSection
from apps.llm.models import Model
from apps.llm.references import ModelName
from apps.llm.requests import REASONING_EFFORTS
from apps.tenancy.definitions import NamedDefinition, NameOf, Sibling
from apps.tenancy.roles import Action
from apps.tools.models import Skill
from apps.tools.references import ToolRef, expanded, pins_of
from apps.tools.schemas.validation import InputSchema


class AgentSerializer(NamedDefinition):
    description = Prose(max_length=2000, allow_blank=True, default="")
    model = ModelName()
    instructions = Prose(max_length=200_000, allow_blank=True, default="")
    tools = Distinct(child=ToolRef(), default=list, help_text="Refs, such as tool:http:refund.")
    agents = Distinct(child=Sibling(Agent), default=list, help_text="Other agents that it may call as tools.")
    workflows = Distinct(
        child=SubjectName("workflow"), default=list, help_text="Workflows that it may call as tools."
    )
    skills = Distinct(
        child=NameOf(Skill), default=list, help_text="It is told of these, and reads one when it asks."
    )
    knowledge = Distinct(
        child=SubjectName(KNOWLEDGE_BASE), default=list, help_text="Knowledge bases that it may search."
    )
    knowledge_filters = serializers.DictField(
        child=FilterField(),
        default=dict,
        help_text="By a knowledge base's name, the metadata that a document must have for it to be searched.",
    )
    memory = serializers.BooleanField(default=False, help_text="It may keep notes about each user.")
    output_schema = InputSchema(
        default=None,
        allow_null=True,
        help_text="A JSON Schema. A run's output is then an object that fits it.",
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
    restricted = Restricted()
    version = serializers.IntegerField(
        source="published.number", read_only=True, allow_null=True, help_text="The published version."
    )
    has_unpublished_changes = serializers.SerializerMethodField()

    def validate_output_schema(self, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        return {"type": "object"} if schema == {} else schema

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if stray := sorted(attrs["knowledge_filters"].keys() - attrs["knowledge"]):
            message = f"It does not search {stray[0][:64]!r}. Add that knowledge base, or remove its filter."
            raise serializers.ValidationError({"knowledge_filters": message})
        return attrs

    def get_has_unpublished_changes(self, agent: Agent) -> bool:
        return has_unpublished_changes(agent)


class _Agents(VersionedSection[Agent]):
    text_name = "instructions"
    diffed_elsewhere = ("instructions", "tools", "agents", "skills", "workflows", "knowledge", "memory")

    def spec_of(self, definition: dict[str, Any]) -> dict[str, Any]:
        """Builds a version's spec, with the model's current fallbacks and each MCP tool's current pin."""
        named = [ref for given in Agent(**definition).refs for ref in expanded(given)]
        model = Model.lookup(definition["model"])
        allowlist = [*dict.fromkeys([named[0], *(model.fallback_refs if model else []), *named[1:]])]
        later = ("skills", "workflows", "knowledge", "knowledge_filters", "memory", "output_schema")
        added = {name: definition[name] for name in later}
        added["pins"] = pins_of(allowlist)
        frozen = {name: value for name, value in definition.items() if name not in ("restricted", *added)}
        # Empty fields are left out, so that a version from before they existed keeps its digest.
        return {**frozen, "allowlist": allowlist, **{name: value for name, value in added.items() if value}}

    def with_model(self, definition: dict[str, Any], model: str) -> dict[str, Any]:
        return {**definition, "model": model}

    def text_of(self, definition: dict[str, Any]) -> str:
        return str(definition["instructions"])


AGENTS = _Agents("agents", Agent, AgentSerializer, Action.BUILD)

spec_of = AGENTS.spec_of
definition_in = AGENTS.definition_in
published_definition = AGENTS.published_definition
has_unpublished_changes = AGENTS.has_unpublished_changes
