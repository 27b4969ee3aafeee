"""The server side of the console's workflow editor, which uses the manifest's format in JSON or YAML."""

from typing import Any

from django.db import transaction

from apps.core.data import yaml_files
from apps.core.data.canonical import digest
from apps.core.drf.serializers import validated
from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.access import rights
from apps.ledger.models import ALL_KINDS, Subject
from apps.llm.models import Model
from apps.tenancy.actors import Actor
from apps.tenancy.models import Group, Membership
from apps.tools.http.request import offered_schema
from apps.tools.models import Tool
from apps.workflows.definitions import WORKFLOWS
from apps.workflows.models import Workflow
from apps.workflows.validation import checked


def definition_of(workflow: Workflow | None) -> dict[str, Any]:
    described = WORKFLOWS.describe(workflow or Workflow())
    return {name: value for name, value in described.items() if value is not None}


def stamp_of(workflow: Workflow | None) -> str:
    """A digest of the draft, used to detect concurrent edits."""
    return digest(definition_of(workflow)) if workflow else ""


def choices_for(actor: Actor) -> dict[str, Any]:
    """The workspace's names for the editor's pickers, and under `fields` the input keys of each ref."""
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
        "fields": {ref: [*one.get("properties", one.get("required", []))] for ref, one in schemas.items()},
    }


def read(text: str) -> dict[str, Any]:
    """Parses a YAML definition. Raises unless the editor can at least draw it."""
    if not isinstance(definition := yaml_files.read(text.encode(errors="replace")), dict):
        raise Invalid({"": "A workflow is a mapping, with a name and nodes."})
    _require_drawable(definition, "")
    return definition


def problems_in(definition: dict[str, Any]) -> dict[str, str]:
    try:
        validated(WORKFLOWS.serializer, definition)
    except Invalid as error:
        problems = error.problems
    else:
        return {}
    # A mistake in the name would hide those in the nodes.
    try:
        checked(
            {
                "output": definition.get("output"),
                **{part: definition.get(part) or [] for part in ("nodes", "edges")},
            },
            {},
        )
    except Invalid as error:
        return problems | error.problems
    return problems


@transaction.atomic
def save(
    actor: Actor, workflow: Workflow | None, definition: Any, stamp: str, *, publishes: bool = False
) -> Workflow:
    actor.workspace.lock()
    if workflow is not None and stamp != stamp_of(Workflow.find(workflow.id)):
        message = "Someone has changed this draft since you opened it. Copy your YAML, and reload the page."
        raise SoitError(Code.CONFLICT, message)
    workflow, _ = WORKFLOWS.save(actor, definition, workflow)
    if publishes:
        WORKFLOWS.submit(actor, workflow)
    return Workflow.find(workflow.id)


def _require_drawable(graph: dict[str, Any], place: str) -> None:
    for part, names in (("nodes", ["id", "type"]), ("edges", ["from", "to"])):
        items = graph.get(part) or []
        if not (
            isinstance(items, list)
            and all(
                isinstance(item, dict) and isinstance(item.get(name), str) for item in items for name in names
            )
        ):
            raise Invalid({place + part: f"Expected a list, each entry with {' and '.join(names)} as text."})
    for index, node in enumerate(graph.get("nodes") or []):
        _require_drawable(node, f"{place}nodes[{index}].")
