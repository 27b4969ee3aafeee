"""Converts a flat JSON Schema into the rows of a form, and back. No I/O."""

from typing import Any

TYPES = {"string": "Text", "number": "Number", "integer": "Whole number", "boolean": "Yes or no"}


def rows_of(schema: dict[str, Any]) -> list[dict[str, str]]:
    required = schema.get("required")
    return [
        {
            "name": name,
            "type": str(rule["type"]),
            "need": "required" if isinstance(required, list) and name in required else "optional",
            "description": " ".join(rule.get("description", "").split()),
        }
        for name, rule in schema.get("properties", {}).items()
        if isinstance(rule, dict)
        and str(rule.get("type")) in TYPES
        and name.isprintable()
        and name == name.strip() != ""
    ]


def schema_of(rows: list[dict[str, str]]) -> dict[str, Any]:
    properties = {
        row["name"]: {part: row[part] for part in ("type", "description") if row[part]} for row in rows
    }
    required = [row["name"] for row in rows if row["need"] == "required"]
    return {
        key: value
        for key, value in {"type": "object", "properties": properties, "required": required}.items()
        if value
    }
