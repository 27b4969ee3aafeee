from django.conf import settings
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.viewsets import PublicView
from apps.core.errors import not_found
from apps.ops.formats import SCHEMAS, schema_named


class SchemasView(PublicView):
    @extend_schema(operation_id="schemas_list", responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        found = [
            {"name": name, "url": f"{settings.SOIT_PUBLIC_URL}/api/v1/schemas/{name}"} for name in SCHEMAS
        ]
        return Response({"results": found, "next": None})


class SchemaView(PublicView):
    @extend_schema(responses=OpenApiTypes.OBJECT)
    def get(self, request: Request, name: str) -> Response:
        if name not in SCHEMAS:
            raise not_found("schema", name)
        return Response(schema_named(name))
