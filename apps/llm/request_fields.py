"""Strict readers for a client's request.

A field of the wrong type raises `Invalid` with the field's path, which this app calls its `place`.
"""

from collections.abc import Iterator
from typing import Any

from apps.core.errors import Invalid, join_place

Object = dict[str, Any]


def text_in(holder: Object, name: str, place: str = "", default: str | None = None) -> str:
    value = default if holder.get(name) is None else holder[name]
    if not isinstance(value, str):
        raise Invalid({join_place(place, name): "Expected text."})
    return value


def object_in(holder: Object, name: str, place: str = "") -> Object:
    """The object in a field, or {} if the field is absent."""
    if not isinstance(value := holder.get(name), dict | None):
        raise Invalid({join_place(place, name): "Expected an object."})
    return value or {}


def objects_in(holder: Object, name: str, place: str = "") -> Iterator[tuple[str, Object]]:
    """Yields each object in a list field, with its path."""
    place = join_place(place, name)
    if not isinstance(items := holder.get(name), list | None):
        raise Invalid({place: "Expected a list."})
    for index, item in enumerate(items or []):
        if not isinstance(item, dict):
            raise Invalid({join_place(place, index): "Expected an object."})
        yield f"{place}[{index}]", item


def parts_in(holder: Object, name: str, place: str = "") -> Iterator[tuple[str, Object]]:
    """Like `objects_in`, for content that may also be plain text, which becomes one text part."""
    if isinstance(text := holder.get(name), str):
        return iter([(join_place(place, name), {"type": "text", "text": text})])
    return objects_in(holder, name, place)


def whole_number_in(holder: Object, name: str, most: int = 10**9, *, least: int = 1) -> int | None:
    if (value := holder.get(name)) is not None and not (type(value) is int and least <= value <= most):
        raise Invalid({name: f"Give a whole number from {least} to {most}."})
    return value


def untranslatable(place: str, what: Any) -> Invalid:
    return Invalid(
        {
            place: f"{str(what)[:64]!r} cannot be translated for this model's provider. "
            "Leave it out, or use a model whose provider speaks this protocol."
        }
    )
