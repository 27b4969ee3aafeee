from typing import Any

from django import forms

from apps.console.forms.base import SectionForm
from apps.console.forms.derived import Derived
from apps.console.forms.schema_fields import as_json, json_box, json_in, property_rows
from apps.core.forms import Column, Rows
from apps.egress.urls import UrlArguments
from apps.ledger.models import Effect
from apps.portal.forms.headers import as_headers, as_rows, header_rows
from apps.portal.forms.tool_auth import AuthFields
from apps.secrets.models import Secret
from apps.tools.definitions import TOOLS
from apps.tools.functions.registry import installed
from apps.tools.models import Tool
from apps.tools.schemas import table

_ENCODINGS = {"": "JSON", "form": "Form", "multipart": "Multipart", "raw": "Raw text or file"}
_PARTS = {"query": "Query", "body": "Body", "path": "Path", "headers": "Header", "cookies": "Cookie"}
_STYLES = {
    "": "Usual",
    "form": "Form",
    "deepObject": "Brackets",
    "spaceDelimited": "Spaces",
    "pipeDelimited": "Pipes",
    "tabDelimited": "Tabs",
    "simple": "Commas",
    "label": "Label",
    "matrix": "Matrix",
}
_FLAGS = {"": None, "True": True, "False": False}
_TEMPLATED = ("query", "body")
_FOR_HTTP = (
    "effect",
    "method",
    "url",
    "auth_type",
    "headers",
    "cookies",
    "styles",
    "query_form",
    "body_form",
    "encoding",
    "schema_form",
)


def _template_form(label: str) -> forms.ChoiceField:
    choices = {
        "": "From the arguments",
        "table": "From a table of templates",
        "json": "From a nested template",
    }
    return forms.ChoiceField(label=label, choices=choices, required=False)


def _template_rows(label: str) -> Rows:
    return Rows(
        Column("name", "Name"), Column("value", "Value"), label=label, help_text="Such as {{ args.order }}."
    )


class ToolForm(AuthFields, SectionForm):
    section = TOOLS
    groups = [
        ("", ["name", "kind", "function", "description", "effect", "untrusted"]),
        ("Request", ["method", "url", *AuthFields.names, "headers", "cookies"]),
        (
            "Query and body",
            [
                *(f"{part}_{end}" for part in _TEMPLATED for end in ("form", "rows", "json")),
                "encoding",
                "styles",
            ],
        ),
        ("Arguments", ["schema_form", "arguments", "input_schema", "url_arguments"]),
        ("Limits and price", ["timeout_seconds", "max_attempts", "price"]),
    ]
    folded = (*AuthFields.folded, "headers", "cookies", *groups[2][1], "url_arguments", *groups[4][1])
    about_folded = "Headers, query and body, timeout, attempts, price"
    places = {
        **{f"http.{part}": part for part in ("method", "url", "headers", "cookies", "encoding", "styles")},
        **{f"http.{part}": f"{part}_form" for part in _TEMPLATED},
        **AuthFields.places,
        "price.call": "price",
    }
    shown_when = {
        **dict.fromkeys(_FOR_HTTP, ("kind", ["http"])),
        **{f"{part}_rows": (f"{part}_form", ["table"]) for part in _TEMPLATED},
        **{f"{part}_json": (f"{part}_form", ["json"]) for part in _TEMPLATED},
        "function": ("kind", ["function"]),
        **AuthFields.shown_when,
        "arguments": ("schema_form", ["table"]),
        "input_schema": ("schema_form", ["json"]),
    }

    kind = Derived(labels=Tool.Kind)
    function = Derived(widget=forms.Select, help_text="It brings its own description, effect and arguments.")
    description = Derived(rows=2, help_text="A model reads this to decide when to call it.")
    effect = Derived(labels=Effect, initial=Effect.WRITE)
    untrusted = Derived(
        label="Its results may hold a stranger's text",
        help_text="Once a run has read them, rules see run.untrusted as true.",
    )
    method = Derived()
    url = Derived(
        label="URL",
        help_text="Each {name} in the path is filled from the argument of that name. The other arguments are "
        "the body, or the query for GET and DELETE. "
        "{{run.end_user}} and {{principal.email}} say who is asking.",
    )
    headers = header_rows([])
    cookies = _template_rows("Cookies")
    query_form, query_rows, query_json = (
        _template_form("Query"),
        _template_rows("Parameters"),
        json_box("Query template"),
    )
    body_form, body_rows, body_json = (
        _template_form("Body"),
        _template_rows("Fields"),
        json_box("Body template"),
    )
    encoding = forms.ChoiceField(label="Body encoding", choices=_ENCODINGS, required=False)
    styles = Rows(
        Column("name", "Name"),
        Column("part", "In", list(_PARTS.items())),
        Column("style", "Style", list(_STYLES.items())),
        Column("explode", "Items", [("", "Usual"), ("True", "Apart"), ("False", "Joined")]),
        Column("allow_reserved", "Signs : / ?", [("", "Encoded"), ("True", "Kept")]),
        Column("content_type", "Or content type"),
        keyed=False,
        label="Styles of lists and objects",
        help_text="Without one, a list repeats its name and an object is sent as JSON. "
        "Brackets sends a[b]=1. The name * means all others.",
    )
    schema_form = forms.ChoiceField(
        label="Described by",
        choices={"table": "A table", "json": "A JSON Schema, for nested values and limits"},
    )
    arguments = property_rows()
    input_schema = json_box("JSON Schema")
    url_arguments = Derived(label="URLs among the arguments", labels=UrlArguments)
    timeout_seconds = Derived(help_text="For one attempt.")
    max_attempts = Derived(help_text="By default 1 for a write, and otherwise 3.")
    price = Derived(label="Price of a call", help_text="In USD. With none, it is free.")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        secrets = sorted(map(str, Secret.objects.all()))
        self.offer("function", installed())
        self.fields["headers"] = header_rows(secrets)
        self.fields["kind"].disabled = self.row is not None

    def describe(self) -> dict[str, Any]:
        tool, http = self.row, self.row.http or {}
        rows = table.rows_of(tool.input_schema)
        return {
            **super().describe(),
            **http,
            **{
                name: value
                for part in _TEMPLATED
                if part in http
                for name, value in _template_fields(part, http[part]).items()
            },
            "headers": as_rows(http.get("headers", {})),
            "cookies": [{"name": name, "value": value} for name, value in http.get("cookies", {}).items()],
            "styles": [{key: str(value) for key, value in one.items()} for one in http.get("styles", ())],
            **self.auth_fields(tool.auth),
            "schema_form": "table" if table.schema_of(rows) == tool.input_schema else "json",
            "arguments": rows,
            "input_schema": as_json(tool.input_schema),
            "price": tool.price and tool.price["call"],
        }

    def definition(self) -> dict[str, Any]:
        common = self.given(
            "name",
            "kind",
            "function",
            "description",
            "effect",
            "url_arguments",
            "timeout_seconds",
            "max_attempts",
            "untrusted",
        )
        common["price"] = self.given(call="price") or None
        if common["kind"] == Tool.Kind.HTTP:
            schema = (
                json_in(self, "input_schema")
                if self.is_shown("input_schema")
                else table.schema_of(self.cleaned_data["arguments"])
            )
            return {**common, "http": self._http(), "auth": self.auth(), "input_schema": schema}
        if self.row is None or self.row.function != common.get("function"):
            # If `untrusted` is not ticked, leave it out so that the function's own default applies.
            return {name: value for name, value in common.items() if name != "untrusted" or value}
        # A manifest may have narrowed these, and this form does not show them.
        return {**common, "effect": self.row.effect, "input_schema": self.row.input_schema}

    def _http(self) -> dict[str, Any]:
        http = self.given("method", "url", "encoding")
        if rows := self.cleaned_data["headers"]:
            http["headers"] = as_headers(rows)
        http["cookies"] = {row["name"]: row["value"] for row in self.cleaned_data["cookies"]}
        http["styles"] = list(map(_as_style, self.cleaned_data["styles"]))
        for part in _TEMPLATED:
            if self.is_shown(f"{part}_rows"):
                http[part] = {row["name"]: row["value"] for row in self.cleaned_data[f"{part}_rows"]}
            elif self.is_shown(f"{part}_json"):
                http[part] = json_in(self, f"{part}_json")
        return http


def _as_style(row: dict[str, str]) -> dict[str, Any]:
    flags = {key: _FLAGS.get(row[key], row[key]) for key in ("explode", "allow_reserved")}
    return {key: value for key, value in {**row, **flags}.items() if value not in ("", None)}


def _template_fields(part: str, template: Any) -> dict[str, Any]:
    fits_a_table = (
        isinstance(template, dict)
        and all(isinstance(text, str) and text.isprintable() for item in template.items() for text in item)
        and all(name == name.strip() != "" for name in template)
    )
    rows = [{"name": name, "value": value} for name, value in template.items()] if fits_a_table else []
    return {
        f"{part}_form": "table" if fits_a_table else "json",
        f"{part}_rows": rows,
        f"{part}_json": as_json(template),
    }
