"""Asks a model for an object that fits a schema, and reads its answer. No I/O."""

from typing import Any

from apps.core.data.documents import fenced_in, read_json
from apps.core.data.expressions import as_text
from apps.tools.schemas.validation import checked_object


def instruction_for(schema: dict[str, Any]) -> str:
    """Many servers accept a schema beside a request and never show it to the model, so it is also said."""
    return f"Answer with one JSON object, and nothing else. Its schema: {as_text(schema)}"


def object_in(text: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Takes JSON that is bare or in a Markdown fence. Raises `Invalid`, with places under `answer`."""
    # Content safety does not decode JSON with a repeated key, so its escapes could hide something.
    given = read_json(fenced[1] if (fenced := fenced_in(text)) else text, unique_keys=True)
    return checked_object(schema, given, "answer", checks_formats=True)
