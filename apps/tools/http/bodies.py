"""Encodes a request's body as multipart, or as the raw bytes of a text or a file."""

import base64
import binascii
from collections.abc import Collection
from typing import Any

from apps.core.data.canonical import digest
from apps.core.data.expressions import as_text
from apps.core.errors import Invalid
from apps.tools.http.styles import MEDIA_TYPE, Style, Styles, field_text, flattened, is_file, is_json

_BYTES = "application/octet-stream"


def multipart(
    fields: dict[str, Any], styles: Styles, taken: Collection[str]
) -> tuple[str, list[tuple[str, Any]]]:
    """The Content-Type, and the parts as httpx takes them."""
    # A deterministic boundary, for upstreams that compare the bodies sent under one idempotency key.
    content_type = f"multipart/form-data; boundary={digest(fields)[:40]}"
    parts = flattened(fields, styles, taken, has_files=True)
    return content_type, [(name, _part(name, value, style)) for name, value, style in parts]


def raw(value: Any, declared: str | None) -> tuple[str, bytes]:
    """The Content-Type and the bytes. `declared` is the Content-Type among the tool's headers."""
    if not isinstance(value, dict | list):
        return declared or "text/plain; charset=utf-8", as_text(value).encode()
    given = {part for part, item in value.items() if item is not None} if isinstance(value, dict) else set()
    if isinstance(value, list) or given - {"content_type"} not in ({"content"}, {"content_base64"}):
        message = "Give a text, or an object with either content or content_base64, and perhaps content_type."
        raise Invalid({"http.body": message})
    media_type, data = _file("the body", value, declared or _BYTES)
    if declared and media_type != declared:
        raise Invalid({"arguments": f"This tool always sends {declared}. Leave out content_type."})
    return media_type, data


def _part(name: str, value: Any, style: Style | None) -> tuple[str | None, bytes, str | None]:
    media_type = style.content_type if style else ""
    if is_file(value) and not is_json(media_type):
        media_type, data = _file(name[:64], value, media_type or _BYTES)
        return as_text(value["filename"]) or "file", data, media_type
    return None, (field_text(value, style) if style else as_text(value)).encode(), media_type or None


def _file(name: str, file: dict[str, Any], usual_type: str) -> tuple[str, bytes]:
    media_type = as_text(file.get("content_type") or usual_type)
    if not MEDIA_TYPE.fullmatch(media_type):
        raise Invalid({"arguments": f"The content_type of {name} is not one such as text/csv."})
    if file.get("content") is not None:
        return media_type, as_text(file["content"]).encode()
    try:
        return media_type, base64.b64decode("".join(as_text(file["content_base64"]).split()), validate=True)
    except (binascii.Error, ValueError):
        raise Invalid({"arguments": f"The content_base64 of {name} is not base64."}) from None
