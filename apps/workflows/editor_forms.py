"""Describes the serializers' fields as JSON, from which `static/soit/editor-forms.js` builds its forms.

A field's class decides its control. Its `style` may hold:

- `control`: another control, by its name in the script.
- `source`: the list in `editor.choices_for` that a picker offers. By default, the one with the field's name.
- `blank`: the text of a picker's empty option. If that is one of the choices, it is not offered twice.
- `keys_from`: the field that names a tool or a subject, whose input keys each get a row.
- `labels`: labels for a nested serializer's fields.
"""

from dataclasses import asdict
from typing import Any

from rest_framework import serializers

from apps.core.drf.serializers import Prose
from apps.ledger.access.references import SubjectName
from apps.llm.references import ModelName
from apps.tools.references import ToolRef
from apps.tools.schemas.validation import InputSchema
from apps.workflows.definitions import WorkflowSerializer
from apps.workflows.graphs import BRANCHING_TYPES
from apps.workflows.nodes import SERIALIZERS, Expression, NodeSerializer, ValueTemplate
from apps.workflows.templates import BARE_FIELDS, FIELDS

#: The editor has its own ways to set these: the Id box, the palette and the canvas.
_EDITED_ELSEWHERE = ("id", "type", "nodes", "edges")

#: The control for each class of field. A subclass takes that of its nearest listed base.
_CONTROLS: dict[type, str] = {
    serializers.BooleanField: "tick",
    serializers.CharField: "line",
    serializers.ChoiceField: "pick",
    serializers.FloatField: "number",
    serializers.IntegerField: "number",
    serializers.ListField: "several",
    serializers.Serializer: "group",
    Expression: "code",
    InputSchema: "schema",
    ModelName: "pick",
    Prose: "prose",
    SubjectName: "pick",
    ValueTemplate: "value",
    ToolRef: "pick",
}

#: The editor's wording for a workflow's own fields. Their `help_text` is written for the API's reference.
_WORKFLOW_WORDING = {
    "description": {"help": "For people, and for agents that call it."},
    "input_schema": {"label": "Input"},
    "output": {"help": "Empty, it is that of the last node."},
    "deadline_seconds": {
        "label": "Deadline in seconds",
        "help": "Waiting counts too. Leave it empty for none.",
    },
    "restricted": {"help": "Only owners, admins, auditors and those with a grant reach it."},
}


def describe_forms(*, is_new: bool, may_restrict: bool) -> dict[str, Any]:
    """Returns the fields of the workflow, of each type of node, and of a node whose type is unknown."""
    is_shown = {"name": is_new, "restricted": may_restrict}
    return {
        "workflow": [
            field | _WORKFLOW_WORDING.get(field["name"], {})
            for field in _fields_of(WorkflowSerializer())
            if is_shown.get(field["name"], True)
        ],
        "nodes": {name: _node_type(name, serializer()) for name, serializer in SERIALIZERS.items()},
        "common": _fields_of(NodeSerializer()),
    }


def describe_kinds() -> dict[str, Any]:
    """Returns what `static/soit/graph-kinds.js` needs to draw each type of node."""
    return {name: asdict(serializer.kind) for name, serializer in SERIALIZERS.items()}


def _node_type(name: str, serializer: NodeSerializer) -> dict[str, Any]:
    common = NodeSerializer().fields
    return {
        "output": serializer.kind.output,
        "branches": name in BRANCHING_TYPES,
        # The type's own fields come first.
        "fields": sorted(_fields_of(serializer), key=lambda field: field["name"] in common),
    }


def _fields_of(serializer: serializers.Serializer[Any]) -> list[dict[str, Any]]:
    return [
        _describe(name, field)
        for name, field in serializer.fields.items()
        if not field.read_only and name not in _EDITED_ELSEWHERE
    ]


def _describe(name: str, field: Any) -> dict[str, Any]:
    control = field.style.get("control") or _control_for(field)
    described = {
        "name": name,
        "label": field.label,
        "help": field.help_text,
        "control": control,
        "isTemplate": name in (*FIELDS, "output"),
        "isBare": name in BARE_FIELDS,
    }
    if control == "number":
        bounds = {"min": field.min_value, "max": field.max_value}
        described["bounds"] = {end: bound for end, bound in bounds.items() if bound is not None}
    elif control in ("pick", "several"):
        described |= _options_of(name, field)
    elif control == "group":
        labels = field.style.get("labels", {})
        described["fields"] = [
            part | {"label": labels.get(part["name"], part["label"])} for part in _fields_of(field)
        ]
    if other := field.style.get("keys_from"):
        # A tool is named by its whole ref, and a subject by its name alone.
        is_ref = isinstance(field.parent.fields[other], ToolRef)
        described["keysFrom"] = {"name": other, "prefix": "" if is_ref else f"{other}:"}
    return described


def _control_for(field: Any) -> str:
    if isinstance(field, ValueTemplate) and field.kinds and dict not in field.kinds:
        return "loose"
    for base in type(field).__mro__:
        if base in _CONTROLS:
            return _CONTROLS[base]
    raise TypeError(f"The editor has no control for {type(field).__name__}. Add one to _CONTROLS.")


def _options_of(name: str, field: Any) -> dict[str, Any]:
    blank, item = field.style.get("blank", ""), getattr(field, "child", field)
    if isinstance(item, serializers.ChoiceField):
        return {"blank": blank, "choices": [choice for choice in item.choices if choice != blank]}
    return {"blank": blank, "source": field.style.get("source", name)}
