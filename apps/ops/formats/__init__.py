"""The JSON Schemas of what the product reads and writes. Within a version, fields are only added."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from apps.observe.exports import SHAPES
from apps.ops.formats import events, manifest, records

SCHEMAS: dict[str, Callable[[], dict[str, Any]]] = {
    **{f"export-{name}.v1.json": partial(records.exported, shape) for name, shape in SHAPES.items()},
    "sealed-record.v1.json": records.sealed,
    "proof.v1.json": records.proof,
    "bundle-manifest.v1.json": records.bundle_manifest,
    "report-manifest.v1.json": records.report_manifest,
    "manifest.v1.json": manifest.of_workspace,
    "tenant-manifest.v1.json": manifest.of_tenant,
    "event.v1.json": events.of_webhooks,
    "run-event.v1.json": events.of_streams,
}


@cache
def schema_named(name: str) -> dict[str, Any]:
    identifier = f"urn:soit:schema:{name.removesuffix('.json')}"
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "$id": identifier, **SCHEMAS[name]()}
