from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.viewsets import ScopedViewSet
from apps.core.drf.filters import PeriodQuery, within
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import not_found
from apps.ops.deliveries import send_again
from apps.outbox.models import Delivery
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action


class DeliverySerializer(serializers.ModelSerializer[Delivery]):
    next_attempt_at = serializers.DateTimeField(source="due_at", allow_null=True)

    class Meta:
        model = Delivery
        fields = (
            "id",
            "event_id",
            "type",
            "data",
            "consumer",
            "addressee",
            "status",
            "attempts",
            "last_error",
            "next_attempt_at",
            "delivered_at",
            "created_at",
        )


class DeliveryQuery(PeriodQuery):
    status = serializers.ChoiceField(Delivery.State.values, required=False)
    consumer = serializers.CharField(required=False)
    type = serializers.CharField(required=False)


class DeliveryViewSet(ScopedViewSet):
    level = Level.BOTH
    serializer_class = DeliverySerializer
    lookup_field = "id"
    needs = {"list": Action.AUDIT, "resend": Action.GOVERN}

    @extend_schema(parameters=[DeliveryQuery])
    def list(self, request: Request) -> Response:
        query = validated(DeliveryQuery, request.query_params.dict())
        exact = {name: query[name] for name in ("status", "consumer", "type") if name in query}
        return self.page(Delivery.objects.filter(within(query), **exact))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def resend(self, request: Request, id: str) -> Response:  # noqa: A002
        if (delivery := Delivery.objects.filter(id=id).first()) is None:
            raise not_found("delivery", id)
        validated(Strict, request.data)
        return Response(DeliverySerializer(send_again(self.actor, delivery)).data)
