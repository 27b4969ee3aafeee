"""A document's metadata, and the filters that choose documents by it."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from django.db.models import Q
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.core.data.text import storable
from apps.core.errors import Invalid

MAX_NAMES, MAX_TEXT, MAX_CHOICES = 16, 512, 25

Value = str | int | float | bool
#: By name, the values of which a document must have one.
Filter = dict[str, list[Value]]

_NAME = re.compile(r"\w[\w .-]{0,63}(?<! )")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_VALUE_SCHEMA = {"type": ["string", "number", "boolean"]}
FILTER_HELP = "Only documents whose metadata has each of these names, with that value or one in that list."
FILTER_SCHEMA = {
    "type": "object",
    "additionalProperties": {"anyOf": [_VALUE_SCHEMA, {"type": "array", "items": _VALUE_SCHEMA}]},
    "description": FILTER_HELP,
}


class NameField(serializers.CharField):
    def to_internal_value(self, data: Any) -> str:
        return _checked_name(super().to_internal_value(data))


@extend_schema_field({"type": "object", "additionalProperties": _VALUE_SCHEMA})
class MetadataField(serializers.Field[Any, Any, Any, Any]):
    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if not isinstance(data, dict) or len(data) > MAX_NAMES:
            raise serializers.ValidationError(
                f'Expected an object of up to {MAX_NAMES} names and values, such as {{"team": "sales"}}.'
            )
        return {_checked_name(name): self.checked_value(name, value) for name, value in data.items()}

    def checked_value(self, name: str, value: Any) -> Any:
        if isinstance(value, str) and len(value) <= MAX_TEXT and value == storable(value):
            return value
        if isinstance(value, float) and math.isfinite(value):
            value = int(value) if value.is_integer() else value
        if isinstance(value, int | float) and abs(value) < 2**63:
            return value
        raise serializers.ValidationError(
            f"Give {name} a text of up to {MAX_TEXT} characters, a number, true or false."
        )

    def to_representation(self, value: Any) -> dict[str, Any]:
        return dict(value)


@extend_schema_field(FILTER_SCHEMA)
class FilterField(MetadataField):
    def checked_value(self, name: str, value: Any) -> Any:
        check = super().checked_value
        if not isinstance(value, list):
            return check(name, value)
        if not 0 < len(value) <= MAX_CHOICES:
            raise serializers.ValidationError(f"List from 1 to {MAX_CHOICES} values for {name}.")
        return [check(name, one) for one in value]


def checked_filter(given: Any) -> Filter:
    try:
        values = FilterField().to_internal_value(given)
    except serializers.ValidationError as error:
        raise Invalid({"filter": " ".join(map(str, error.detail))}) from None
    return {name: value if isinstance(value, list) else [value] for name, value in values.items()}


def narrowed(fixed: Mapping[str, Any], given: Any) -> Filter:
    """The filter that chooses what both choose. `given` cannot widen `fixed`."""
    both = checked_filter(given)
    for name, allowed in checked_filter(fixed).items():
        texts = [as_text(value) for value in allowed]
        both[name] = [value for value in both.get(name, allowed) if as_text(value) in texts]
        if not both[name]:
            raise Invalid({"filter": f"Only documents whose {name} is {' or '.join(texts)} can be searched."})
    return both


def is_within(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Whether the new filter chooses no document that the old one does not."""
    now = checked_filter(new)
    return all(
        name in now and set(map(as_text, now[name])) <= set(map(as_text, values))
        for name, values in checked_filter(old).items()
    )


def matching(wanted: Filter) -> Q:
    """A condition on documents. Values are compared as text, since a form has no other way to give one."""
    condition = Q()
    for name, values in wanted.items():
        spellings = [one for value in values for one in _spellings(as_text(value))]
        condition &= Q(*(Q(metadata__has_label=(name, one)) for one in spellings), _connector=Q.OR)
    return condition


def as_text(value: Value) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _spellings(text: str) -> list[Value]:
    """Every value that reads as this text."""
    if text in ("true", "false"):
        return [text, text == "true"]
    if _WHOLE_NUMBER.fullmatch(text):
        return [text, int(text)]
    try:
        return [text, number] if as_text(number := float(text)) == text else [text]
    except ValueError:
        return [text]


def _checked_name(name: Any) -> str:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise serializers.ValidationError(
            f"{str(name)[:80]!r} cannot be a name. Use up to 64 letters, digits, spaces, dots, dashes and "
            "underscores, starting with a letter or a digit."
        )
    return name
