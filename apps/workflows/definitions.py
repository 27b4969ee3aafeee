"""A workflow's draft, as manifests and the API read and write it."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, cast

from rest_framework import serializers

from apps.core.data import yaml_files
from apps.core.drf.serializers import Prose
from apps.core.errors import Invalid
from apps.ledger.actions.options import Deadline
from apps.ledger.subjects.sections import Restricted
from apps.ledger.subjects.versioned_section import VersionedSection
from apps.llm.targets import fallbacks_of
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import NamedDefinition
from apps.tenancy.roles import Action
from apps.tools.references import pins_of
from apps.tools.schemas.validation import InputSchema
from apps.workflows import arguments, guards
from apps.workflows.graphs import Graph, Type, every_node
from apps.workflows.models import Workflow, any_object
from apps.workflows.nodes import ValueTemplate
from apps.workflows.validation import checked


class WorkflowSerializer(NamedDefinition):
    description = Prose(max_length=2000, allow_blank=True, default="")
    input_schema = InputSchema(default=any_object)
    nodes = serializers.ListField(help_text="Each with `id`, `type` and the fields of that type.")
    edges = serializers.ListField(default=list, help_text="Each with `from`, `to` and optionally `when`.")
    output = ValueTemplate(default=None, allow_null=True, help_text="By default, that of the last node.")
    deadline_seconds = Deadline()
    restricted = Restricted()
    version = serializers.IntegerField(
        source="published.number", read_only=True, allow_null=True, help_text="The published version."
    )
    has_unpublished_changes = serializers.SerializerMethodField()

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        try:
            return {**attrs, **checked(attrs, self.context)}
        except Invalid as error:
            raise serializers.ValidationError(error.problems) from None

    def get_has_unpublished_changes(self, workflow: Workflow) -> bool:
        return WORKFLOWS.has_unpublished_changes(workflow)


class _Workflows(VersionedSection[Workflow]):
    text_name = "graph"
    diffed_elsewhere = ("input_schema", "nodes", "edges", "output")

    def spec_of(self, definition: dict[str, Any]) -> dict[str, Any]:
        """Builds a version's spec, with each model's current fallbacks and each MCP tool's current pin."""
        named = Workflow(**definition).refs
        fallbacks = [other for ref in named if ref.startswith("model:") for other in fallbacks_of(ref)]
        allowlist = [*dict.fromkeys([*named, *fallbacks])]
        frozen = {name: value for name, value in definition.items() if name != "restricted"}
        return {**frozen, "allowlist": allowlist, "pins": pins_of(allowlist)}

    def check_change(self, actor: Actor, before: dict[str, Any], row: Workflow) -> None:
        super().check_change(actor, before, row)
        if problems := arguments.problems_in(row.nodes, [*before.get("nodes", []), *row.published_nodes]):
            raise Invalid(problems)

    def check_publishing(self, row: Workflow, spec: dict[str, Any]) -> None:
        # A tool's schema may have changed since the draft was saved.
        if problems := arguments.problems_in(spec["nodes"], row.published_nodes):
            raise Invalid(problems)

    def with_model(self, definition: dict[str, Any], model: str) -> dict[str, Any]:
        changed = deepcopy(definition)
        for node in every_node(changed["nodes"]):
            if node["type"] == Type.LLM:
                cast("dict[str, Any]", node)["model"] = model
        return changed

    def text_of(self, definition: dict[str, Any]) -> str:
        parts = {name: definition[name] for name in self.diffed_elsewhere}
        return yaml_files.write(parts) if parts["nodes"] else ""


def warnings_in(graph: Mapping[str, Any]) -> dict[str, str]:
    """Returns what is valid in a graph but will not work as it seems to, by place."""
    nodes = graph["nodes"]
    idle = {
        place: f"In the node {node.id}: This approval guards nothing, since no call waits for it. "
        "Put it on the edge that leads to the call."
        for place, node in guards.idle_approvals(Graph(graph))
    }
    return idle | arguments.problems_in(nodes) | arguments.unknown_in(nodes)


WORKFLOWS = _Workflows("workflows", Workflow, WorkflowSerializer, Action.BUILD)
