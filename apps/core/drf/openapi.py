"""What the operations of the OpenAPI description have in common."""

from typing import Any

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers

from apps.core.drf.serializers import Name
from apps.core.errors import Code

#: One of a stream's server-sent events.
EVENT = {
    "type": "object",
    "required": ["data"],
    "properties": {
        "id": {"type": "string", "description": "To resume after it, send this as Last-Event-ID."},
        "event": {"type": "string", "description": "The `type` of its data."},
        "data": {"type": "string", "description": "A JSON object, with a `type`."},
    },
}
DOWNLOAD = OpenApiParameter(
    "Content-Disposition", str, "header", required=True, response=[200], description="Names the file."
)

_ETAG = OpenApiParameter(
    "ETag", str, "header", required=True, response=[200], description="Send it back as If-Match."
)
_IF_MATCH = OpenApiParameter(
    "If-Match", str, "header", description="An ETag. If the object has changed since, the answer is 412."
)
_RETRY_AFTER = {"schema": {"type": "integer"}, "description": "Seconds, when it is known how long to wait."}


class ErrorSerializer(serializers.Serializer[Any]):
    success = serializers.BooleanField(help_text="Always false.")
    code = serializers.ChoiceField([code.value for code in Code])
    message = serializers.CharField(help_text="Says what to do next.")
    details = serializers.DictField(help_text="For bad input, `field` names the first that is wrong.")
    request_id = serializers.CharField()


class Schema(AutoSchema):
    def get_override_parameters(self) -> list[Any]:
        if not getattr(self.view, "workspace_scoped", False):
            return []
        view: Any = self.view
        handler = getattr(view, "action", None) or self.method.lower()
        return [
            OpenApiParameter("X-Workspace", str, "header", description="A workspace's name or id."),
            *([_ETAG] if view.gives_etag(handler) else []),
            *([_IF_MATCH] if view.takes_if_match(handler) else []),
        ]

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation = super().get_operation(*args, **kwargs)
        if operation is not None:
            error = self.resolve_serializer(ErrorSerializer, "response").ref
            # Not `default`, which would also claim each success that the operation leaves out.
            for statuses, meaning in {"4XX": "Refused.", "5XX": "SOIT or an upstream failed."}.items():
                operation["responses"][statuses] = {
                    "description": meaning,
                    "headers": {"Retry-After": _RETRY_AFTER},
                    "content": {"application/json": {"schema": error}},
                }
        return operation

    def _map_basic_serializer(self, serializer: Any, direction: Any) -> Any:
        """A serializer's `always_answered` fields may be left out of a request, but are in every reply."""
        schema = super()._map_basic_serializer(serializer, direction)  # type: ignore[no-untyped-call]
        for name in getattr(serializer, "always_answered", ()) if direction == "response" else ():
            schema["required"] = sorted({*schema["required"], name})
            del schema["properties"][name]["nullable"]
        return schema

    def _map_serializer_field(self, field: Any, direction: Any, bypass_extensions: bool = False) -> Any:
        schema = super()._map_serializer_field(field, direction, bypass_extensions)  # type: ignore[no-untyped-call]
        # Replies also hold names that nobody gave, such as those of an MCP server's tools.
        if isinstance(field, Name) and direction == "request":
            schema["pattern"] = f"^{field.PATTERN.pattern}$"
        return schema
