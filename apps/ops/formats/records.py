"""The JSON Schemas of exported and sealed rows, built from the column lists in `seal.shapes`."""

from typing import Any

from apps.core.models import JSONText
from apps.observe.bundles import layout
from apps.observe.seal.shapes import KINDS, PARTS, STAMP, VERSION, Shape
from apps.ops.formats.parts import (
    AMOUNT,
    BOOLEAN,
    INTEGER,
    SHA256,
    TEXT,
    TIME,
    Schema,
    having,
    list_of,
    or_null,
    when,
)

_VERSIONS = {"enum": list(range(1, VERSION + 1))}
_TYPES: dict[str, Schema] = {
    "Integer": INTEGER,
    "Boolean": BOOLEAN,
    "DateTime": TIME,
    "Decimal": AMOUNT,
    "JSON": {"type": ["object", "array"]},
}


def exported(shape: Shape) -> Schema:
    return _row(shape, *shape.texts)


def sealed() -> Schema:
    of_run = {
        **{name: list_of(_row(shape)) for name, shape in PARTS.items()},
        "version": or_null(having({"id": TEXT, "number": INTEGER, "digest": SHA256})),
    }
    kinds = [
        when("kind", kind, having({kind: _row(shape), **(of_run if kind == "run" else {})}))
        for kind, shape in KINDS.items()
    ]
    record = having({"schema": _VERSIONS, "kind": {"enum": list(KINDS)}})
    record["properties"]["stamp"] = _row(STAMP)
    return {**record, "allOf": kinds}


def proof() -> Schema:
    digests = {"record_sha256": SHA256, "content_sha256": or_null(SHA256)}
    entry = having({"schema": _VERSIONS, "id": TEXT, "sealed_at": TIME, "parts": INTEGER, **digests})
    entry["properties"]["labels_sha256"] = or_null(SHA256)
    return having({"entry": entry, "index": INTEGER, "checkpoint": TEXT, "hashes": list_of(TEXT)})


def bundle_manifest() -> Schema:
    return having(
        {
            "schema": {"const": layout.VERSION},
            **dict.fromkeys(["workspace_id", "workspace", "exported_by"], TEXT),
            "exported_at": TIME,
            "runs": list_of(TEXT),
            "files": {"type": "object", "additionalProperties": SHA256},
        }
    )


def report_manifest() -> Schema:
    workspace = {
        **dict.fromkeys(["id", "name", "folder"], TEXT),
        **dict.fromkeys(["removed_by_retention", "unchecked_events", "seal_fault_count"], INTEGER),
        "revisions": list_of(INTEGER),
        "seal_faults": list_of(having({"id": TEXT, "problem": TEXT})),
        "checkpoint": or_null(TEXT),
        "counts": {"type": "object", "additionalProperties": INTEGER},
    }
    return having(
        {
            "schema": {"const": layout.VERSION},
            "kind": {"const": layout.OF_A_PERIOD},
            **dict.fromkeys(["tenant", "exported_by"], TEXT),
            **dict.fromkeys(["from", "to", "exported_at"], TIME),
            "workspace": or_null(TEXT),
            "workspaces": list_of(having(workspace)),
            "files": {"type": "object", "additionalProperties": SHA256},
        }
    )


def _row(shape: Shape, *more: str) -> Schema:
    properties = {}
    for name in (*shape.columns, *more):
        field = shape.field(name)
        schema = next((one for kind, one in _TYPES.items() if kind in _kind_of(field)), TEXT)
        properties[name] = or_null(schema) if field.null else schema
    return having(properties)


def _kind_of(field: Any) -> str:
    return "JSON" if isinstance(field, JSONText) else str(field.get_internal_type())
