"""What every operation of the OpenAPI description has in common."""

from typing import Any

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers

from apps.core.errors import Code


class ErrorSerializer(serializers.Serializer[Any]):
    success = serializers.BooleanField()
    code = serializers.ChoiceField([code.value for code in Code])
    message = serializers.CharField()
    details = serializers.DictField()
    request_id = serializers.CharField()


class Schema(AutoSchema):
    def get_override_parameters(self) -> list[Any]:
        if not getattr(self.view, "workspace_scoped", False):
            return []
        return [OpenApiParameter("X-Workspace", str, "header", description="A workspace's name or id.")]

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation = super().get_operation(*args, **kwargs)
        if operation is not None:
            error = self.resolve_serializer(ErrorSerializer, "response").ref
            operation["responses"]["default"] = {
                "description": "An error.",
                "content": {"application/json": {"schema": error}},
            }
        return operation
