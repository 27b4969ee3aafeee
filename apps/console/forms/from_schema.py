"""A form with a field for each property of a JSON Schema, such as a tool's arguments."""

import json
import re
from collections.abc import Callable
from typing import Any

from django import forms

from apps.core.data.documents import read_json, read_loosely, write_loosely
from apps.core.data.expressions import as_text
from apps.core.data.text import map_text, storable
from apps.core.edit_forms import EditForm
from apps.core.errors import Invalid

MAX_FIELDS = 100
_AS_JSON = 'Leave it empty for none. Or write its fields as JSON, such as {"order": "7"}.'


class _JsonField(forms.CharField):
    widget = forms.Textarea({"rows": 3, "class": "code", "placeholder": "JSON"})

    def clean(self, value: Any) -> Any:
        try:
            return read_json(text) if (text := super().clean(value)) else None
        except Invalid as error:
            raise forms.ValidationError(error.message) from None


class _UntypedField(forms.CharField):
    """A field for a property with no declared type, which takes JSON or plain text."""

    def clean(self, value: Any) -> Any:
        return read_loosely(text) if (text := super().clean(value)) else None


class _JsonChoiceField(forms.ChoiceField):
    def __init__(self, values: list[Any], labels: list[str], **kwargs: Any) -> None:
        self._values = {json.dumps(value): value for value in values}
        super().__init__(choices=[("", ""), *zip(map(json.dumps, values), labels, strict=True)], **kwargs)

    def clean(self, value: Any) -> Any:
        return self._values.get(super().clean(value))


class _NumberField(forms.FloatField):
    def clean(self, value: Any) -> Any:
        number = super().clean(value)
        return int(value) if re.fullmatch(r"-?[0-9]{1,300}", str(value)) else number


class _TextField(forms.CharField):
    def clean(self, value: Any) -> Any:
        return super().clean(value).replace("\r\n", "\n") or None


class SchemaForm(EditForm):
    """Passes the filled-in object to `service`. Empty fields are left out of it."""

    is_atomic = False

    def __init__(self, schema: dict[str, Any], data: Any, service: Callable[[Any], Any], place: str) -> None:
        super().__init__(data)
        self._service, properties = service, dict(schema.get("properties", {}))
        properties |= {name: {} for name in schema.get("required", []) if name not in properties}
        # Fields are named by position, since a property's name may be any text.
        self._names = {f"field_{number}": name for number, name in enumerate(properties)}
        self.places = {f"{place}.{name}": field for field, name in self._names.items()}  # type: ignore[misc]
        is_open = not properties and "properties" not in schema and schema.get("additionalProperties", True)
        if len(properties) > MAX_FIELDS or is_open:
            self._names = {}
            self.fields["whole"] = _JsonField(label=place.capitalize(), required=False, help_text=_AS_JSON)
        for field, name in self._names.items():
            subschema = map_text(properties[name], storable) if isinstance(properties[name], dict) else {}
            self.fields[field] = _field_for(storable(name), subschema, name in schema.get("required", []))

    def fill(self, given: dict[str, Any]) -> None:
        """Prefills the fields from `given`, in place of the schema's defaults."""
        values = {field: given.get(name) for field, name in self._names.items()} or {"whole": given}
        for field in values.keys() & self.fields.keys():
            value, kind = values[field], self.fields[field]
            write = json.dumps if isinstance(kind, _JsonField | _JsonChoiceField) else write_loosely
            is_plain = value is None or (isinstance(kind, _TextField) and isinstance(value, str))
            kind.initial = map_text(value, storable) if is_plain else write(value)

    def extra_properties(self, given: dict[str, Any]) -> dict[str, Any]:
        """Returns the properties of `given` for which the form has no field."""
        shown = given if "whole" in self.fields else self._names.values()
        return {name: value for name, value in given.items() if name not in shown}

    def perform(self) -> Any:
        given = {name: self.cleaned_data[field] for field, name in self._names.items()}
        return self._service(
            self.cleaned_data.get("whole")
            or {name: value for name, value in given.items() if value is not None}
        )


def _field_for(name: str, subschema: dict[str, Any], is_required: bool) -> forms.Field:
    common: dict[str, Any] = {
        "label": str(subschema.get("title") or name),
        "required": is_required,
        "help_text": str(subschema.get("description", "")),
    }
    default, subschema = subschema.get("default"), _without_null(subschema)
    kind = subschema.get("type")
    written = None if default is None else json.dumps(default)
    titled = subschema.get("oneOf", [])
    if kind == "boolean":
        return _JsonChoiceField([True, False], ["Yes", "No"], initial=written, **common)
    if isinstance(subschema.get("enum"), list):
        return _JsonChoiceField(
            subschema["enum"], list(map(as_text, subschema["enum"])), initial=written, **common
        )
    if titled and all(isinstance(one, dict) and "const" in one for one in titled):
        labels = [as_text(one.get("title", one["const"])) for one in titled]
        return _JsonChoiceField([one["const"] for one in titled], labels, initial=written, **common)
    if kind == "string":
        return _TextField(initial=default, strip=False, widget=forms.Textarea({"rows": 1}), **common)
    if kind in ("integer", "number"):
        return (forms.IntegerField if kind == "integer" else _NumberField)(initial=default, **common)
    return (_JsonField if subschema.keys() - {"title", "description", "default"} else _UntypedField)(
        initial=written, **common
    )


def _without_null(subschema: dict[str, Any]) -> dict[str, Any]:
    if len(others := [one for one in subschema.get("anyOf", []) if one != {"type": "null"}]) == 1:
        return others[0] if isinstance(others[0], dict) else {}
    kinds = (
        [one for one in subschema["type"] if one != "null"] if isinstance(subschema.get("type"), list) else []
    )
    return {**subschema, "type": kinds[0]} if len(kinds) == 1 else subschema
