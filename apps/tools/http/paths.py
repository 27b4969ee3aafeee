"""Fills the `{name}` placeholders of a URL's path."""

import re
from typing import Any
from urllib.parse import quote

from rest_framework import serializers

from apps.core.data.expressions import as_text
from apps.core.errors import Invalid
from apps.egress.urls import UrlField

_PLACEHOLDER = re.compile(r"\{([^{}/?]+)\}")
_PARTS = re.compile(r"(?P<origin>[^/]*//[^/?]*)(?P<path>[^?]*)(?P<query>.*)", re.DOTALL)
_SEPARATORS = re.compile(r"[/\\]")


class ToolUrl(UrlField):
    def to_internal_value(self, data: Any) -> str:
        parts = _PARTS.fullmatch(data.strip()) if isinstance(data, str) else None
        if parts and re.search(
            "[{}]", parts["origin"] + _PLACEHOLDER.sub("", parts["path"]) + parts["query"]
        ):
            raise serializers.ValidationError(
                "A {name} may stand only in the path. The host is never filled in, and other arguments "
                "become the query or the body."
            )
        return super().to_internal_value(data)


def placeholders(url: str) -> list[str]:
    return _PLACEHOLDER.findall(url)


def fill(url: str, arguments: dict[str, Any]) -> str:
    return _PLACEHOLDER.sub(lambda match: _segment(match[1], arguments.get(match[1])), url)


def _segment(name: str, value: Any) -> str:
    if value is None or isinstance(value, dict | list):
        raise Invalid({f"arguments.{name}": "The URL needs this, as text or a number."})
    text = as_text(value)
    # Many servers decode %2F and then resolve the dots, which would reach another route.
    if not text or {".", ".."} & set(_SEPARATORS.split(text)):
        raise Invalid({f"arguments.{name}": "A part of a URL's path cannot be empty, '.' or '..'."})
    return quote(text, safe="")
