"""Fills a URL: the `{name}` placeholders of its path, and who is calling."""

import re
from typing import Any
from urllib.parse import quote, unquote

from rest_framework import serializers

from apps.core.data.expressions import as_text
from apps.core.errors import Invalid
from apps.egress.urls import UrlField
from apps.tools.http.styles import Styles, in_path

_CALLER = re.compile(r"\{\{\s*(run\.end_user|principal\.(?:id|email))\s*\}\}")
_PLACEHOLDER = re.compile(r"(?<!\{)\{([^{}/?]+)\}")
_PARTS = re.compile(r"(?P<origin>[^/]*//[^/?]*)(?P<path>[^?]*)(?P<query>.*)", re.DOTALL)
_SEPARATORS = re.compile(r"[/\\]")


class ToolUrl(UrlField):
    def to_internal_value(self, data: Any) -> str:
        data = _CALLER.sub(r"{{\1}}", data.strip()) if isinstance(data, str) else data
        parts = _PARTS.fullmatch(data) if isinstance(data, str) else None
        if parts and "{{" in _CALLER.sub("", data):
            raise serializers.ValidationError(
                "A URL may have only {{run.end_user}}, {{principal.email}} and {{principal.id}}. "
                "For an argument, write {name}."
            )
        if parts and re.search(
            "[{}]", parts["origin"] + _CALLER.sub("", _PLACEHOLDER.sub("", parts["path"]) + parts["query"])
        ):
            raise serializers.ValidationError(
                "A {name} may stand only in the path. The host is never filled in, and other arguments "
                "become the query or the body."
            )
        return super().to_internal_value(data)


def placeholders(url: str) -> list[str]:
    return _PLACEHOLDER.findall(url)


def with_caller(url: str, caller: dict[str, Any]) -> str:
    def value_of(match: re.Match[str]) -> str:
        root, name = match[1].split(".")
        return _checked(match[1], quote(as_text(caller[root][name]), safe=""))

    return _CALLER.sub(value_of, url)


def fill(url: str, arguments: dict[str, Any], styles: Styles) -> str:
    return _PLACEHOLDER.sub(lambda match: _segment(match[1], arguments.get(match[1]), styles), url)


def _segment(name: str, value: Any, styles: Styles) -> str:
    style = styles.of(name)
    if value is None or (style is None and isinstance(value, dict | list)):
        raise Invalid({f"arguments.{name}": "The URL needs this, as text or a number."})
    return _checked(f"arguments.{name}", in_path(value, style) if style else quote(as_text(value), safe=""))


def _checked(place: str, encoded: str) -> str:
    # Many servers decode %2F and then resolve the dots, which would reach another route.
    if not encoded or {".", ".."} & set(_SEPARATORS.split(unquote(encoded))):
        raise Invalid({place: "A part of a URL's path cannot be empty, '.' or '..'."})
    return encoded
