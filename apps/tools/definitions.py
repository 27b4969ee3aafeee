"""Tools as the manifest and the API have them."""

from typing import Any

from drf_spectacular.extensions import OpenApiSerializerFieldExtension
from rest_framework import serializers

from apps.core.data.text import suggest
from apps.core.drf.serializers import Amount, Definition, Number, Prose
from apps.egress.urls import UrlArguments
from apps.ledger.models import Effect
from apps.tenancy.definitions import NamedDefinition
from apps.tenancy.roles import Action
from apps.tools.auth import AuthSerializer
from apps.tools.functions.registry import installed
from apps.tools.http.fields import HttpSerializer
from apps.tools.models import Tool
from apps.tools.parts import PartSection
from apps.tools.schemas.validation import InputSchema


class ToolPriceSerializer(Definition):
    call = Amount(help_text="USD for each call.")


class KindField(serializers.ChoiceField):
    """An MCP server's tools are shown with the others, but only the server defines them."""


class KindDescription(OpenApiSerializerFieldExtension):
    target_class = KindField

    def map_serializer_field(self, auto_schema: Any, direction: str) -> dict[str, Any]:
        kinds = Tool.Kind.values if direction == "response" else list(self.target.choices)
        return {"type": "string", "enum": kinds}


class ToolSerializer(NamedDefinition):
    ref = serializers.CharField(read_only=True)
    source_kind = serializers.CharField(read_only=True, help_text="builtin, mcp or plugin.")
    mcp_server = serializers.CharField(source="server", read_only=True, allow_null=True)
    plugin = serializers.CharField(read_only=True, allow_null=True)
    is_enabled = serializers.BooleanField(read_only=True)
    drift = serializers.CharField(
        read_only=True, help_text="For an MCP tool that is refused: changed or removed."
    )
    kind = KindField([Tool.Kind.HTTP.value, Tool.Kind.FUNCTION.value], default=Tool.Kind.HTTP.value)
    function = serializers.CharField(
        max_length=200,
        default=None,
        allow_null=True,
        help_text="An installed function. By default, the tool's name.",
    )
    description = Prose(max_length=10_000, allow_blank=True, required=False)
    effect = serializers.ChoiceField(
        Effect.values, required=False, help_text="By default write, or the function's own."
    )
    input_schema = InputSchema(required=False)
    http = HttpSerializer(default=None, allow_null=True)
    auth = AuthSerializer(default=None, allow_null=True)
    timeout_seconds = Number(min_value=0.1, max_value=3600, default=30)
    max_attempts = serializers.IntegerField(
        min_value=1,
        max_value=10,
        default=None,
        allow_null=True,
        help_text="By default 1 for a write, else 3.",
    )
    price = ToolPriceSerializer(default=None, allow_null=True)
    url_arguments = serializers.ChoiceField(UrlArguments.values, default=UrlArguments.CHECK.value)
    untrusted = serializers.BooleanField(
        required=False,
        help_text="Its results may hold a stranger's text. By default false, or the function's own.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        kind, present = attrs["kind"], Tool.lookup(attrs["name"])
        if present is not None and present.kind != kind:
            raise serializers.ValidationError(
                {"kind": f"Allowlists name it {present.ref}. Add a tool of another name."}
            )
        for part in ("function",) if kind == Tool.Kind.HTTP else ("http", "auth"):
            if attrs[part] is not None:
                raise serializers.ValidationError({part: f"A tool of kind {kind} does not take this."})
        return _as_http(attrs) if kind == Tool.Kind.HTTP else _as_function(attrs, present)


def _as_http(attrs: dict[str, Any]) -> dict[str, Any]:
    if attrs["http"] is None:
        raise serializers.ValidationError({"http": "This field is required."})
    taken = attrs["auth"] and attrs["auth"].get("header", "Authorization")
    if taken and taken.lower() in map(str.lower, attrs["http"].get("headers", {})):
        raise serializers.ValidationError(
            {"http": {"headers": [f"auth already sets {taken}. Keep one of the two."]}}
        )
    defaults = {
        "description": "",
        "effect": Effect.WRITE.value,
        "input_schema": {"type": "object"},
        "untrusted": False,
    }
    return {**defaults, **attrs}


def _as_function(attrs: dict[str, Any], present: Tool | None) -> dict[str, Any]:
    name, known = attrs["function"] or attrs["name"], sorted(installed())
    if (function := installed().get(name)) is None:
        message = (
            f"No function of this name is installed.{suggest(name, known)} There are: {', '.join(known)}."
        )
        raise serializers.ValidationError({"function": message})
    own = {
        "description": function.description,
        "effect": function.effect,
        "input_schema": function.input_schema,
        "untrusted": function.untrusted,
    }
    if present is not None and present.function != name:
        # The function changed, so drop the values carried over from the previous one.
        attrs = {
            part: value for part, value in attrs.items() if part not in own or value != getattr(present, part)
        }
    attrs = {**own, **attrs, "function": name}
    if Effect.strictest(attrs["effect"], function.effect) != attrs["effect"]:
        raise serializers.ValidationError(
            {"effect": f"The function's own is {function.effect}, and this cannot be laxer."}
        )
    return attrs


TOOLS = PartSection("tools", Tool, ToolSerializer, Action.GOVERN, merges=("http",))
