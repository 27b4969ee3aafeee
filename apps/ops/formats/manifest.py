"""The JSON Schema of a workspace's manifest, built from its serializers.

It covers structure only: `manifests.apply` checks the rest.
"""

from typing import Any

from rest_framework import serializers as s

from apps.core.drf.serializers import Amount, Strict
from apps.ledger.access.grants import GrantSerializer
from apps.ledger.subjects.versioned_section import VersionedSection
from apps.manifests.sections import FORMAT, GRANTS, SECTIONS, SETTINGS
from apps.ops.formats.parts import BOOLEAN, Schema, having, list_of, or_null

_SCALARS: dict[type, Schema] = {
    s.BooleanField: BOOLEAN,
    s.IntegerField: {"type": "integer"},
    s.FloatField: {"type": "number"},
    Amount: {"type": ["string", "number"]},
    s.CharField: {"type": ["string", "integer"]},
}


def of_workspace() -> Schema:
    sections = {setting.key: _of(setting.serializer()) for setting in SETTINGS}
    for section in SECTIONS:
        entry = _of(section.serializer())
        entry["properties"] |= {"draft": BOOLEAN} if isinstance(section, VersionedSection) else {}
        sections[section.key] = list_of(entry)
    sections[GRANTS] = list_of(_of(GrantSerializer()))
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
