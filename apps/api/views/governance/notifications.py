from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.etags import EditableView
from apps.api.base.sections import SectionViewSet
from apps.api.base.viewsets import PublicView, ScopedViewSet
from apps.api.views.governance.outbox import DeliverySerializer
from apps.core.drf.serializers import Strict, validated
from apps.notifications import mail, webhooks
from apps.notifications.slack import app, clicks, links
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


class SlackLinkSerializer(serializers.Serializer[Any]):
    id = serializers.CharField()
    member = serializers.CharField(source="member.user.email")
    team_id = serializers.CharField()
    team_name = serializers.CharField()
    slack_user_id = serializers.CharField()
    slack_user_name = serializers.CharField()
    created_at = serializers.DateTimeField()


class SlackLinkViewSet(ScopedViewSet):
    """The Slack accounts that decide as you or, for an owner or an admin, as any member."""

    serializer_class = SlackLinkSerializer
    lookup_field = "id"
    needs = dict.fromkeys(["list", "destroy"], Action.SELF_SERVICE)

    def list(self, request: Request) -> Response:
        return self.page(links.visible_links(self.actor))

    def destroy(self, request: Request, id: str) -> Response:  # noqa: A002
        links.unlink(self.actor, id)
        return Response(status=204)


class SlackActionSerializer(serializers.Serializer[Any]):
    payload = serializers.CharField(help_text="Slack's `block_actions` payload, as JSON.")


class SlackActionView(PublicView):
    """A Slack app's request URL. Slack signs each click, which needs no other credential."""

    max_public_body_bytes = clicks.MAX_BODY_BYTES

    @extend_schema(
        request={"application/x-www-form-urlencoded": SlackActionSerializer},
        parameters=[OpenApiParameter(name, str, "header", required=True) for name in app.HEADERS],
        responses={200: None},
    )
    def post(self, request: Request) -> Response:
        clicks.receive(request.headers, request.body)
        return Response()
