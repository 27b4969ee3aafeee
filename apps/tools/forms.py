import json
from typing import Any

from django import forms

from apps.core.documents import read_json
from apps.core.errors import Invalid
from apps.core.forms import Column, Rows
from apps.egress.urls import UrlArguments
from apps.ledger.models import Effect
from apps.secrets.models import Secret
from apps.tenancy.forms import SectionForm
from apps.tools.definitions import METHODS, TOOLS

_TYPES = {"string": "Text", "number": "Number", "integer": "Whole number", "boolean": "Yes or no"}
_AUTH = {"": "None", "bearer": "Bearer token", "api_key": "API key in a header"}


class ToolForm(SectionForm):
    section = TOOLS
    groups = [
        ("", ["name", "description", "effect"]),
        ("Request", ["method", "url", "auth_type", "secret", "header"]),
        ("Arguments", ["schema_form", "arguments", "input_schema", "url_arguments"]),
        ("Limits and price", ["timeout_seconds", "max_attempts", "price"]),
    ]
    places = {
        "http.method": "method",
        "http.url": "url",
        "auth": "auth_type",
        "auth.secret_id": "secret",
        "auth.header": "header",
        "price.call": "price",
    }
    shown_when = {
        "secret": ("auth_type", ["bearer", "api_key"]),
        "header": ("auth_type", ["api_key"]),
        "arguments": ("schema_form", ["table"]),
        "input_schema": ("schema_form", ["json"]),
    }

    description = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text="A model reads this to decide when to call it.",
    )
    effect = forms.ChoiceField(choices=Effect, initial=Effect.WRITE)
    method = forms.ChoiceField(choices=[(method, method) for method in METHODS], initial="POST")
    url = forms.CharField(
        label="URL",
        help_text="Each {name} in the path is filled from the argument of that name. The other arguments are "
        "the JSON body, or the query for GET and DELETE.",
    )
    auth_type = forms.ChoiceField(label="Authentication", choices=_AUTH, required=False)
    secret = forms.ChoiceField(required=False, help_text="It must be bound to the URL's host.")
    header = forms.CharField(required=False, initial="X-API-Key")
    schema_form = forms.ChoiceField(
        label="Described by",
        choices={"table": "A table", "json": "A JSON Schema, for nested values and limits"},
    )
    arguments = Rows(
        Column("name", "Name"),
        Column("type", "Type", list(_TYPES.items())),
        Column("need", "Required", [("required", "Required"), ("optional", "Optional")]),
        Column("description", "Description"),
    )
    input_schema = forms.CharField(
        label="JSON Schema", required=False, widget=forms.Textarea({"rows": 12, "class": "code"})
    )
    url_arguments = forms.ChoiceField(label="URLs among the arguments", choices=UrlArguments)
    timeout_seconds = forms.FloatField(initial=30, required=False, help_text="For one attempt.")
    max_attempts = forms.IntegerField(required=False, help_text="By default 1 for a write, and otherwise 3.")
    price = forms.CharField(
        label="Price of a call", required=False, help_text="In USD. With none, it is free."
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.offer("secret", Secret.objects.all(), blank="Choose one")

    def describe(self) -> dict[str, Any]:
        tool, auth = self.row, self.row.auth or {}
        rows = _rows_of(tool.input_schema)
        return {
            **super().describe(),
            **tool.http,
            "auth_type": auth.get("type"),
            "secret": auth.get("secret_id"),
            "header": auth.get("header", "X-API-Key"),
            "schema_form": "table" if _schema_of(rows) == tool.input_schema else "json",
            "arguments": rows,
            "input_schema": json.dumps(tool.input_schema, indent=2, ensure_ascii=False),
            "price": tool.price and tool.price["call"],
        }

    def definition(self) -> dict[str, Any]:
        return {
            **self.given("name", "description", "effect", "url_arguments", "timeout_seconds", "max_attempts"),
            "http": self.given("method", "url"),
            "auth": self.given("header", type="auth_type", secret_id="secret") or None,
            "input_schema": self._schema(),
            "price": self.given(call="price") or None,
        }

    def _schema(self) -> Any:
        if self.is_shown("arguments"):
            return _schema_of(self.cleaned_data["arguments"])
        try:
            return read_json(self.cleaned_data["input_schema"], unique_keys=True)
        except Invalid as error:
            raise error.under("input_schema") from None


def _rows_of(schema: dict[str, Any]) -> list[dict[str, str]]:
    required = schema.get("required")
    return [
        {
            "name": name,
            "type": str(rule["type"]),
            "need": "required" if isinstance(required, list) and name in required else "optional",
            "description": " ".join(rule.get("description", "").split()),
        }
        for name, rule in schema.get("properties", {}).items()
        if isinstance(rule, dict) and str(rule.get("type")) in _TYPES
    ]


def _schema_of(rows: list[dict[str, str]]) -> dict[str, Any]:
    properties = {
        row["name"]: {part: row[part] for part in ("type", "description") if row[part]} for row in rows
    }
    required = [row["name"] for row in rows if row["need"] == "required"]
    return {
        key: value
        for key, value in {"type": "object", "properties": properties, "required": required}.items()
        if value
    }
