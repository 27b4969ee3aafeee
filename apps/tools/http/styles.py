"""Writes a value into a path, a query, a header, a cookie or a form, in one of OpenAPI's styles."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any
from urllib.parse import quote, quote_plus

from apps.core.data.expressions import SizeLimit, as_text
from apps.core.errors import Invalid

#: What stands between the items of a list that is sent as one value. It is a comma in the other styles.
SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
#: The styles that each part of a request can have. The first is its default.
STYLES_IN = {
    "path": ("simple", "label", "matrix", *SEPARATORS),
    "query": ("form", "deepObject", *SEPARATORS),
    "headers": ("simple", "spaceDelimited", "pipeDelimited"),
    "cookies": ("form",),
    "body": ("form", "deepObject", *SEPARATORS),
}
#: As a style's name, it stands for every value that has no style of its own.
OTHERS = "*"
MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", re.ASCII)

_JSON = re.compile(r"[\w.-]+/([\w.+*-]+\+)?json *(;.*)?", re.IGNORECASE)
# RFC 3986's reserved characters, without those that would end a value or change its meaning: & + # [ ]
_RESERVED = ":/?@!$'()*,;="
_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")

Escape = Callable[[str], str]
_escaped: Escape = partial(quote, safe="")


@dataclass(frozen=True)
class Style:
    """One entry of a tool's `http.styles`."""

    part: str
    name: str
    style: str = ""
    explode: bool | None = None
    allow_reserved: bool = False
    content_type: str = ""

    @property
    def kind(self) -> str:
        return self.style or STYLES_IN[self.part][0]

    @property
    def explodes(self) -> bool:
        return self.kind == "form" if self.explode is None else self.explode

    def refusal(self, message: str) -> Invalid:
        return Invalid({f"http.{self.part}.{self.name[:64]}": message})


class Styles:
    """The styles of one part of a tool's request."""

    def __init__(self, spec: dict[str, Any], part: str) -> None:
        self.part = part
        self._entries = {one["name"]: one for one in spec.get("styles", ()) if one["part"] == part}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def of(self, name: str) -> Style | None:
        entry = self._entries.get(name) or self._entries.get(OTHERS)
        return Style(**{**entry, "name": name}) if entry else None


def is_json(media_type: str) -> bool:
    return bool(_JSON.fullmatch(media_type))


def is_file(value: Any) -> bool:
    given = {part for part, item in value.items() if item is not None} if isinstance(value, dict) else set()
    return "filename" in given and bool(given & {"content", "content_base64"})


def _as_content(value: Any, media_type: str, *, ascii_only: bool) -> str:
    """In JSON, even a text is quoted."""
    if is_json(media_type):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=ascii_only)
    return as_text(value)


def in_path(value: Any, style: Style) -> str:
    """The percent-encoded text that takes a placeholder's place."""
    name = _escaped(style.name)
    if style.kind == "matrix":
        named, names = _exploded(value, style) if style.explodes else [], SizeLimit()
        pairs = [(_escaped(names.add(key, "http.url")), _escaped(_text(item))) for key, item in named]
        return "".join(
            f";{key}={text}" if text else f";{key}"
            for key, text in pairs or [(name, _joined(value, style, _escaped))]
        )
    return ("." if style.kind == "label" else "") + _joined(value, style, _escaped)


def in_header(value: Any, style: Style) -> str:
    return _joined(value, style, None)


def url_encoded(fields: dict[str, Any], styles: Styles, taken: Collection[str] = ()) -> list[str]:
    """Each `name=value` of a query, a form or a Cookie header. See `flattened` for `taken`."""
    written = []
    for name, value, style in flattened(fields, styles, taken):
        if style is None:
            # In a cookie, a plus sign is no space.
            escape = _escaped if styles.part == "cookies" else quote_plus
            written.append(f"{escape(name)}={escape(as_text(value))}")
        else:
            escape = _keeping_reserved if style.allow_reserved else _escaped
            written.append(f"{_escaped(name)}={field_text(value, style, escape)}")
    return written


def flattened(
    fields: dict[str, Any], styles: Styles, taken: Collection[str] = (), *, has_files: bool = False
) -> Iterator[tuple[str, Any, Style | None]]:
    """Yields each name that is sent, with its value. With no style, a list repeats its name.

    An object's keys become names, so they must not stand in for another field or for a name that is `taken`.
    """
    stems, names = [f"{name}[" for name in taken if "[" in name], SizeLimit()
    for field, value in fields.items():
        if value is None:
            continue
        style, others = styles.of(field), tuple(stem for stem in stems if stem != f"{field}[")
        for name, item in _spread(value, style, has_files) if style else _repeated(field, value):
            is_anothers = name in fields or name in taken or name in styles or name.startswith(others)
            if style and name != field and is_anothers:
                raise style.refusal(f"It would also set {name[:64]!r}, which is given apart. Leave that out.")
            # A long name that is repeated for each item would make a huge request of small arguments.
            yield names.add(name, f"http.{styles.part}"), item, style


def unsent(fields: dict[str, Any], styles: Styles) -> list[str]:
    """The lists for which `flattened` yields nothing. It refuses an empty one that has a style."""
    lists = {name: value for name, value in fields.items() if isinstance(value, list)}
    return [name for name, value in lists.items() if not _items(value) and not styles.of(name)]


def field_text(value: Any, style: Style, escape: Escape | None = None) -> str:
    """The text of a value that `flattened` gave."""
    if style.explodes and not style.content_type:
        return (escape or str)(_text(value))
    return _joined(value, style, escape)


def _spread(value: Any, style: Style, has_files: bool) -> Iterable[tuple[str, Any]]:
    if style.content_type or (has_files and is_file(value)):
        # In a body, the type is that of each item.
        is_split = style.part == "body" and isinstance(value, list)
        return (
            _repeated(style.name, _not_empty(style.name, value, style)) if is_split else [(style.name, value)]
        )
    if style.kind == "deepObject":
        return _bracketed(style.name, value, style, has_files)
    return _exploded(_not_empty(style.name, value, style), style) if style.explodes else [(style.name, value)]


def _not_empty(name: str, value: Any, style: Style) -> Any:
    """Refuses what would send nothing. `name=` is not sent in its place, since to some APIs that erases."""
    if value in ([], {}):
        raise style.refusal(
            f"{name[:100]} is an empty list or object, which cannot be sent here. Leave it out, or give "
            '"" if the API clears a field that way.'
        )
    return value


def _bracketed(name: str, value: Any, style: Style, has_files: bool) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list) or (has_files and is_file(value)):
        yield name, value
        return
    _not_empty(name, value, style)
    for key, item in _entries(value) if isinstance(value, dict) else enumerate(_items(value)):
        if key == "" or {"[", "]"} & set(str(key)):
            raise style.refusal("A key is empty or has a square bracket, so it would be misread. Rename it.")
        yield from _bracketed(f"{name}[{key}]", item, style, has_files)


def _exploded(value: Any, style: Style) -> list[tuple[str, Any]]:
    return _entries(value) if isinstance(value, dict) else _repeated(style.name, value)


def _repeated(name: str, value: Any) -> list[tuple[str, Any]]:
    return [(name, item) for item in _items(value)]


def _joined(value: Any, style: Style, escape: Escape | None) -> str:
    """A value as one text. With no `escape`, nothing is percent-encoded."""
    write = escape or str
    if style.content_type:
        return write(_as_content(value, style.content_type, ascii_only=style.part == "headers"))
    if not isinstance(value, dict | list):
        return write(_text(value))
    separator = "." if style.kind == "label" and style.explodes else SEPARATORS.get(style.kind, ",")
    between = write(separator) if style.kind in SEPARATORS else separator

    def piece(item: Any) -> str:
        text = _text(item)
        # The specification's label style leaves the dots of a number as they are.
        is_a_number = separator == "." and isinstance(item, float)
        if separator in text and write(separator) == between and not is_a_number:
            raise style.refusal(f"An item has {separator!r} in it, which would split it in two. Remove that.")
        return write(text)

    if isinstance(value, list):
        return between.join(map(piece, _items(value)))
    joint = "=" if style.explodes else between
    return between.join(f"{piece(key)}{joint}{piece(item)}" for key, item in _entries(value))


def _items(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


def _entries(value: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(key, item) for key, item in value.items() if item is not None]


def _text(value: Any) -> str:
    # Few servers read 1e-07 in a form.
    return format(Decimal(repr(value)), "f") if isinstance(value, float) else as_text(value)


def _keeping_reserved(text: str) -> str:
    return quote(_STRAY_PERCENT.sub("%25", text), safe=f"{_RESERVED}%")
