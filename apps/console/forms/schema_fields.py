"""The fields in which a form edits a JSON Schema: a table for a flat one, and a box for any other."""

import json
from typing import Any

from django import forms

from apps.core.data.documents import read_json
from apps.core.errors import Invalid
from apps.core.forms import Column, Rows
from apps.tools.schemas import table


def property_rows(**options: Any) -> Rows:
    return Rows(
        Column("name", "Name"),
        Column("type", "Type", list(table.TYPES.items())),
        Column("need", "Required", [("required", "Required"), ("optional", "Optional")]),
        Column("description", "Description"),
        **options,
    )


def json_box(label: str, **options: Any) -> forms.CharField:
    return forms.CharField(
        label=label, required=False, widget=forms.Textarea({"rows": 8, "class": "code"}), **options
    )


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def json_in(form: forms.Form, field: str) -> Any:
    try:
        return read_json(form.cleaned_data[field], unique_keys=True)
    except Invalid as error:
        raise error.under(field) from None
