from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.etags import TenantSettingView
from apps.api.base.settings import SettingView
from apps.egress import services
from apps.egress.services import EGRESS
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action
from apps.tenancy.tenants import find_tenant


class EgressView(SettingView):
    level = Level.BOTH
    setting = EGRESS


class TenantEgressView(TenantSettingView):
    serializer_class = services.EgressSerializer
    needs = {"get": Action.READ, "put": Action.READ}

    def get(self, request: Request, name: str) -> Response:
        return Response(self.get_serializer(services.tenant_lists(find_tenant(self.actor, name))).data)

    def put(self, request: Request, name: str) -> Response:
        services.replace_tenant_lists(self.actor, find_tenant(self.actor, name), request.data)
        return self.get(request, name)
