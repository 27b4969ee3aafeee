"""The JSON Schemas of a workspace's and a tenant's manifest, built from their serializers.

They cover structure only: `manifests.apply` checks the rest.
"""

from typing import Any

from rest_framework import serializers as s

from apps.core.data import variables
from apps.core.drf.serializers import Amount, Strict
from apps.ledger.access.grants import GrantSerializer
from apps.ledger.subjects.versioned_section import VersionedSection
from apps.manifests.sections import FORMAT, OF_A_TENANT, OF_A_WORKSPACE, Outline
from apps.manifests.workspaces import WorkspaceEntry
from apps.ops.formats.parts import BOOLEAN, Schema, having, list_of, or_null

_SCALARS: dict[type, Schema] = {
    s.BooleanField: BOOLEAN,
    s.IntegerField: {"type": "integer"},
    s.FloatField: {"type": "number"},
    Amount: {"type": ["string", "number"]},
    s.CharField: {"type": ["string", "integer"]},
}


def of_workspace() -> Schema:
    return _of_manifest(OF_A_WORKSPACE, GrantSerializer())


def of_tenant() -> Schema:
    return _of_manifest(OF_A_TENANT, WorkspaceEntry())


def _of_manifest(outline: Outline, other: s.Serializer[Any]) -> Schema:
    sections = {setting.key: _of(setting.serializer()) for setting in outline.settings}
    for section in outline.sections:
        entry = _of(section.serializer())
        entry["properties"] |= {"draft": BOOLEAN} if isinstance(section, VersionedSection) else {}
        sections[section.key] = list_of(entry)
    sections |= {outline.other: list_of(_of(other)), variables.SECTION: {"type": "object"}}
    whole = having({"soit": {"const": FORMAT}}, **{key: or_null(one) for key, one in sections.items()})
    return {**whole, "additionalProperties": False}


def _of(field: Any) -> Schema:
    if isinstance(field, s.Serializer):
        return _of_object(field)
    if isinstance(field, s.ListField | s.ListSerializer):
        return list_of(_of(field.child))
    if isinstance(field, s.DictField):
        return {"type": "object", "additionalProperties": _within(field.child)}
    if isinstance(field, s.ChoiceField):
        return {"enum": list(field.choices)}
    return next((schema for kind, schema in _SCALARS.items() if isinstance(field, kind)), {})


def _of_object(serializer: s.Serializer[Any]) -> Schema:
    fields = serializer.fields
    return {
        "type": "object",
        "properties": {
            name: {"readOnly": True} if one.read_only else _within(one) for name, one in fields.items()
        },
        "required": [name for name, one in fields.items() if one.required],
        "additionalProperties": not isinstance(serializer, Strict),
    }


def _within(field: Any) -> Schema:
    """Returns a nested field's schema. An optional field allows null, since an empty key counts as absent."""
    schema = _of(field) if field.required and not field.allow_null else or_null(_of(field))
    return {**schema, "description": str(field.help_text)} if field.help_text else schema
