"""The server side of the console's workflow editor, which uses the manifest's format in JSON or YAML."""

from dataclasses import dataclass
from difflib import unified_diff
from typing import Any

from apps.core.data import yaml_files
from apps.core.data.canonical import differ
from apps.core.drf.serializers import validated
from apps.core.errors import Invalid
from apps.ledger.access import rights
from apps.ledger.models import ALL_KINDS, Subject
from apps.llm.models import Model
from apps.tenancy.actors import Actor
from apps.tenancy.models import Group, Membership
from apps.tools.http.request import offered_schema
from apps.tools.models import Tool
from apps.tools.schemas.properties import types_in
from apps.workflows import arguments
from apps.workflows.definitions import WORKFLOWS, warnings_in
from apps.workflows.merging import Merge, merge
from apps.workflows.models import Workflow
from apps.workflows.validation import checked


@dataclass(frozen=True)
class Conflict:
    """Someone else has saved the draft since the editor was opened."""

    stored: dict[str, Any]
    #: What they changed, as a unified diff of the YAML.
    lines: list[str]
    merge: Merge


def definition_of(workflow: Workflow | None) -> dict[str, Any]:
    described = WORKFLOWS.describe(workflow or Workflow())
    return {name: value for name, value in described.items() if value is not None}


def choices_for(actor: Actor) -> dict[str, Any]:
    """The workspace's names for the editor's pickers.

    `fields` has each ref's input keys and types, and `outputs` the schema of each agent that gives objects.
    """
    subjects = rights.visible(actor, Subject.present()).order_by("name")
    tools = Tool.present().order_by("name")
    schemas = {tool.ref: offered_schema(tool) for tool in tools}
    schemas |= {one.ref: one.published.spec.get("input_schema", {}) for one in subjects if one.published}
    return {
        **{kind: [one.name for one in subjects if one.kind == kind] for kind in ALL_KINDS},
        "model": sorted(map(str, Model.objects.filter(kind=Model.Kind.CHAT))),
        "tool": [tool.ref for tool in tools],
        "groups": sorted(map(str, Group.objects.all())),
        "members": sorted(map(str, Membership.of_people())),
        "fields": {ref: list(types_in(one).items()) for ref, one in schemas.items()},
        "outputs": {
            one.name: one.published.spec["output_schema"]
            for one in subjects
            if one.published and "output_schema" in one.published.spec
        },
    }


def read(text: str) -> dict[str, Any]:
    """Parses a YAML definition. Raises unless the editor can at least draw it."""
    if not isinstance(definition := yaml_files.read(text.encode(errors="replace")), dict):
        raise Invalid({"": "A workflow is a mapping, with a name and nodes."})
    _require_drawable(definition, "")
    return definition


def problems_in(definition: dict[str, Any], workflow: Workflow | None) -> dict[str, str]:
    """Returns all that would keep the definition from being saved, by place."""
    stored = [*workflow.nodes, *workflow.published_nodes] if workflow else []
    problems = arguments.problems_in(definition.get("nodes") or [], stored)
    try:
        validated(WORKFLOWS.serializer, definition)
    except Invalid as error:
        problems |= error.problems
    else:
        return problems
    # A mistake in the name would hide those in the nodes.
    try:
        checked({"output": definition.get("output"), **_graph_in(definition)}, {})
    except Invalid as error:
        problems |= error.problems
    return problems


def warnings_for(definition: dict[str, Any]) -> dict[str, str]:
    try:
        return warnings_in(checked(_graph_in(definition), {}))
    except Invalid:
        return {}


def conflict_in(workflow: Workflow, opened: dict[str, Any], typed: dict[str, Any]) -> Conflict | None:
    """Returns what has changed since the editor was opened, if anything has. Lock the workspace first."""
    if not differ(stored := definition_of(Workflow.find(workflow.id)), opened):
        return None
    before, after = (yaml_files.write(side).splitlines() for side in (opened, stored))
    lines = list(unified_diff(before, after, lineterm=""))[3:]
    return Conflict(stored, lines, merge(opened, stored, typed))


def _graph_in(definition: dict[str, Any]) -> dict[str, Any]:
    return {part: definition.get(part) or [] for part in ("nodes", "edges")}


def _require_drawable(graph: dict[str, Any], place: str) -> None:
    for part, names in (("nodes", ["id", "type"]), ("edges", ["from", "to"])):
        items = [] if graph.get(part) is None else graph[part]
        if not (
            isinstance(items, list)
            and all(
                isinstance(item, dict) and isinstance(item.get(name), str) for item in items for name in names
            )
        ):
            raise Invalid({place + part: f"Expected a list, each entry with {' and '.join(names)} as text."})
    for index, node in enumerate(graph.get("nodes") or []):
        _require_drawable(node, f"{place}nodes[{index}].")
