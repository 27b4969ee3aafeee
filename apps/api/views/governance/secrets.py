from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.etags import EditableView
from apps.api.base.viewsets import ScopedViewSet
from apps.secrets import services
from apps.secrets.models import Secret
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action


class SecretViewSet(ScopedViewSet, EditableView):
    level = Level.BOTH
    etag_fields = ("id", "hosts", "updated_at")
    serializer_class = services.SecretSerializer
    needs = {
        "list": Action.READ,
        "retrieve": Action.READ,
        "create": Action.GOVERN,
        "partial_update": Action.GOVERN,
        "destroy": Action.GOVERN,
    }

    def list(self, request: Request) -> Response:
        return self.page(Secret.objects.all())

    def retrieve(self, request: Request, name: str) -> Response:
        return Response(self.get_serializer(Secret.find(name)).data)

    def create(self, request: Request) -> Response:
        return Response(
            self.get_serializer(services.create_secret(self.actor, request.data)).data, status=201
        )

    @extend_schema(request=services.SecretChangeSerializer)
    def partial_update(self, request: Request, name: str) -> Response:
        secret = services.change_secret(self.actor, Secret.find(name), request.data)
        return Response(self.get_serializer(secret).data)

    def destroy(self, request: Request, name: str) -> Response:
        services.delete_secret(self.actor, Secret.find(name))
        return Response(status=204)
