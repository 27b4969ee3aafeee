"""Validation that every entry point shares: unknown fields are errors, and each error names its path."""

import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, cast

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.settings import api_settings

from apps.core.data import money
from apps.core.data.redaction import is_sensitive
from apps.core.data.text import suggest
from apps.core.errors import Invalid, join_place
from apps.core.http.hosts import HostPattern
from apps.core.ids import is_id

PLAINTEXT_CREDENTIAL = (
    "A definition never holds a credential. Store it as a secret, and refer to it as {secret_id: NAME}."
)
UNQUOTED_NUMBER = "Put this in quotes. Read as a number, 2.10 would become 2.1."


class Strict(serializers.Serializer[Any]):
    """Refuses fields that it does not know. Read-only ones are ignored, so that a reply can be sent back."""

    default_error_messages = {"invalid": "Expected an object with named fields."}

    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        fields = super().get_fields()
        for field in fields.values():
            if isinstance(field, serializers.ChoiceField):
                message = f"Use one of: {', '.join(map(str, field.choices))}."
                field.error_messages = {**field.error_messages, "invalid_choice": message}
        return fields

    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return super().to_internal_value(data)
        errors: dict[str, Any] = {key[:100]: [self.unknown(key)] for key in self._unknown_keys(data)}
        errors |= {key: [UNQUOTED_NUMBER] for key, value in data.items() if self._lost_digits(key, value)}
        # YAML reads `key:` with nothing after it as null, which people mean as "not given".
        given = {key: value for key, value in data.items() if not self._means_absent(key, value)}
        try:
            values = super().to_internal_value(given)
        except serializers.ValidationError as error:
            errors |= cast("dict[str, Any]", error.detail)
        if errors:
            raise serializers.ValidationError(errors)
        return values

    def unknown(self, key: str) -> str:
        known = [name for name, field in self.fields.items() if not field.read_only]
        return "Unknown field." + (suggest(key, known) or f" The fields here are: {', '.join(known)}.")

    def _unknown_keys(self, data: Mapping[str, Any]) -> list[str]:
        return [key for key in data if key not in self.fields][: Invalid.SHOWN]

    def _lost_digits(self, key: str, value: Any) -> bool:
        return isinstance(value, float) and isinstance(self.fields.get(key), serializers.CharField)

    def _means_absent(self, key: str, value: Any) -> bool:
        return value is None and key in self.fields and not self.fields[key].allow_null


class Definition(Strict):
    """Part of a workspace's configuration, where a stray `token` or `password` deserves a plainer error."""

    def unknown(self, key: str) -> str:
        return PLAINTEXT_CREDENTIAL if is_sensitive(key) else super().unknown(key)


class Name(serializers.CharField):
    PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")

    def to_internal_value(self, data: Any) -> str:
        name = super().to_internal_value(data)
        if not self.PATTERN.fullmatch(name) or is_id(name):
            raise serializers.ValidationError(
                "Use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or a "
                "digit. A name may not look like an id."
            )
        return name


class Prose(serializers.CharField):
    """Text of several lines, the same whichever line ends it was saved or posted with."""

    def to_internal_value(self, data: Any) -> str:
        return super().to_internal_value(data).replace("\r\n", "\n")


@extend_schema_field(OpenApiTypes.STR)
class Verbatim(serializers.Field[str, Any, str, Any]):
    """Any non-empty string, untouched, even with NUL or a lone surrogate. It is stored only as content."""

    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str) or not data.strip():
            raise serializers.ValidationError("Expected some text.")
        return data

    def to_representation(self, value: str) -> str:
        return value


@extend_schema_field({"type": "string", "format": "decimal"})
class Amount(serializers.Field[str, Any, str, Any]):
    """A sum of money, given as a number or a string, and kept as its shortest decimal string."""

    def to_internal_value(self, data: Any) -> str:
        try:
            amount = Decimal(str(data).strip())
            valid = 0 <= amount <= 1_000_000 and amount == money.rounded(amount)
        except InvalidOperation:
            valid = False
        if not valid:
            raise serializers.ValidationError(
                f"Expected an amount from 0 to 1000000, such as 0.25, with a decimal point, at most "
                f"{money.PLACES} decimal places and no currency sign."
            )
        return money.as_text(amount)

    def to_representation(self, value: str | Decimal) -> str:
        return money.as_text(Decimal(value))


class Password(serializers.CharField):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(max_length=1024, trim_whitespace=False, **kwargs)


class Number(serializers.FloatField):
    """A finite number, shown without a fraction when it has none."""

    def to_internal_value(self, data: Any) -> float:
        if isinstance(data, bool) or not math.isfinite(number := super().to_internal_value(data)):
            self.fail("invalid")
        return number

    def to_representation(self, value: float) -> Any:
        return int(value) if value == int(value) else value


class Host(serializers.CharField):
    """A `HostPattern`, kept as its usual spelling."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(max_length=300, **kwargs)

    def to_internal_value(self, data: Any) -> str:
        try:
            pattern = HostPattern.parse(super().to_internal_value(data))
        except ValueError:
            raise serializers.ValidationError(
                "Give a host or host:port, such as api.example.com, with no scheme and no path."
            ) from None
        if problem := self.problem(pattern):
            raise serializers.ValidationError(problem)
        return str(pattern)

    def problem(self, pattern: HostPattern) -> str | None:
        return None


class Distinct(serializers.ListField):
    """A list of strings, without repeats, in the order given."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(max_length=1000, **kwargs)

    def to_internal_value(self, data: Any) -> list[Any]:
        if isinstance(data, list) and self.max_length and len(data) > self.max_length:
            raise serializers.ValidationError(f"List at most {self.max_length}.")
        return list(dict.fromkeys(super().to_internal_value(data)))


def validated(serializer: type[serializers.Serializer[Any]], data: Any, **context: Any) -> dict[str, Any]:
    checker = serializer(data={} if data is None else data, context=context)
    if not checker.is_valid():
        raise Invalid(dict(flatten_errors(checker.errors)))
    return dict(checker.validated_data)


def flatten_errors(detail: Any, place: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(detail, dict):
        for key, item in detail.items():
            yield from flatten_errors(
                item, place if key == api_settings.NON_FIELD_ERRORS_KEY else join_place(place, key)
            )
    elif isinstance(detail, list) and not all(isinstance(item, str) for item in detail):
        for index, item in enumerate(detail):
            yield from flatten_errors(item, join_place(place, index))
    elif detail:
        yield place, (" ".join(detail) if isinstance(detail, list) else str(detail))[:500]
