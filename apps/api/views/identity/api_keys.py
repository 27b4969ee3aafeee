"""API keys."""

from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.etags import EditableView
from apps.api.base.viewsets import ScopedViewSet
from apps.api.serializers import workspaces as shown
from apps.manifests.key_warnings import warnings_for_key
from apps.tenancy import keys
from apps.tenancy.cost_centers import CostCenterChange
from apps.tenancy.levels import Level
from apps.tenancy.models import ApiKey
from apps.tenancy.roles import Action


class ApiKeyViewSet(ScopedViewSet, EditableView):
    etag_fields = ("id", "cost_center")
    level = Level.BOTH
    serializer_class = shown.ApiKeySerializer
    needs = {
        "list": Action.SELF_SERVICE,
        "retrieve": Action.SELF_SERVICE,
        "admitted": Action.SELF_SERVICE,
        "create": Action.SELF_SERVICE,
        "rotate": Action.SELF_SERVICE,
        "partial_update": Action.MANAGE_MEMBERS,
        "destroy": Action.READ_OWN,
    }

    def list(self, request: Request) -> Response:
        return self.page(keys.visible_keys(self.actor))

    def retrieve(self, request: Request, name: str) -> Response:
        return Response(self.get_serializer(keys.find_key(self.actor, name)).data)

    @extend_schema(request=keys.Rotation, responses={201: shown.IssuedApiKeySerializer})
    @action(["POST"], detail=True)
    def rotate(self, request: Request, name: str) -> Response:
        return self._issued(*keys.rotate_key(self.actor, keys.find_key(self.actor, name), request.data))

    @extend_schema(request=keys.NewApiKey, responses={201: shown.IssuedApiKeySerializer})
    def create(self, request: Request) -> Response:
        return self._issued(*keys.create_key(self.actor, request.data))

    @extend_schema(request=CostCenterChange)
    def partial_update(self, request: Request, name: str) -> Response:
        key = keys.change_key(self.actor, keys.find_key(self.actor, name), request.data)
        return Response(self.get_serializer(key).data)

    def destroy(self, request: Request, name: str) -> Response:
        keys.revoke_key(self.actor, keys.find_key(self.actor, name))
        return Response(status=204)

    @extend_schema(responses=shown.AdmittedSerializer)
    @action(["GET"], detail=True)
    def admitted(self, request: Request, name: str) -> Response:
        """The members whom the key let in and the groups that it mapped, which outlast its revocation."""
        key = keys.find_key(self.actor, name)
        admitted = {"members": keys.admitted_by(key), "sso_groups": keys.groups_mapped_by(key)}
        return Response(shown.AdmittedSerializer(admitted, context=self.get_serializer_context()).data)

    def _issued(self, key: ApiKey, token: str) -> Response:
        shown = {**self.get_serializer(key).data, "key": token, "warnings": warnings_for_key(key)}
        return Response(shown, status=201)
