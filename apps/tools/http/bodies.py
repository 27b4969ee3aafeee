"""Encodes values as a query string, a form or multipart."""

import base64
import binascii
import re
from typing import Any

from apps.core.data.canonical import digest
from apps.core.data.expressions import as_text
from apps.core.errors import Invalid

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(;[ -~]*)?", re.ASCII)


def pairs(fields: dict[str, Any]) -> list[tuple[str, Any]]:
    """Flattens fields into name-value pairs. A list repeats its name, and a null is left out."""
    return [
        (name, item)
        for name, value in fields.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]


def text_pairs(fields: dict[str, Any]) -> list[tuple[str, str]]:
    return [(name, as_text(value)) for name, value in pairs(fields)]


def multipart(fields: dict[str, Any]) -> tuple[str, list[tuple[str, Any]]]:
    """The Content-Type, and the parts as httpx takes them."""
    # A deterministic boundary, for upstreams that compare the bodies sent under one idempotency key.
    content_type = f"multipart/form-data; boundary={digest(fields)[:40]}"
    return content_type, [(name, _part(name, value)) for name, value in pairs(fields)]


def _part(name: str, value: Any) -> tuple[str | None, bytes, str | None]:
    given = {part for part, item in value.items() if item is not None} if isinstance(value, dict) else set()
    if not ("filename" in given and given & {"content", "content_base64"}):
        return None, as_text(value).encode(), None
    media_type = as_text(value.get("content_type") or "application/octet-stream")
    if not _MEDIA_TYPE.fullmatch(media_type):
        raise Invalid({"arguments": f"The content_type of {name[:64]} is not one such as text/csv."})
    try:
        is_text = "content" in given
        data = (
            as_text(value["content"]).encode()
            if is_text
            else base64.b64decode("".join(as_text(value["content_base64"]).split()), validate=True)
        )
    except (binascii.Error, ValueError):
        raise Invalid({"arguments": f"The content_base64 of {name[:64]} is not base64."}) from None
    return as_text(value["filename"]) or "file", data, media_type
