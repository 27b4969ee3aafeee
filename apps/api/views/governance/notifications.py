from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.etags import EditableView
from apps.api.base.sections import SectionViewSet
from apps.api.views.governance.outbox import DeliverySerializer
from apps.core.drf.serializers import Strict, validated
from apps.notifications import mail, webhooks
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action


class WebhookViewSet(SectionViewSet):
    level = Level.BOTH
    section = webhooks.WEBHOOKS

    @extend_schema(request=None, responses={202: DeliverySerializer})
    @action(["POST"], detail=True)
    def test(self, request: Request, name: str) -> Response:
        webhook = self.get_object()
        validated(Strict, request.data)
        return Response(DeliverySerializer(webhooks.send_test(self.actor, webhook)).data, status=202)


class PreferenceView(EditableView):
    level = Level.BOTH
    serializer_class = mail.PreferenceSerializer
    needs = {"get": Action.SELF_SERVICE, "put": Action.SELF_SERVICE}

    def get(self, request: Request) -> Response:
        return Response({"muted": mail.muted_by(self.actor)})

    def put(self, request: Request) -> Response:
        mail.mute(self.actor, request.data)
        return self.get(request)
