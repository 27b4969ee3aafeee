"""Streams of audit events and safety findings to a SIEM."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.sections import SectionViewSet
from apps.core.drf.serializers import Strict, validated
from apps.oversight.siem import backlog, streams
from apps.ports.probes import ConnectionTestSerializer
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action


class SiemStatusSerializer(s.Serializer[Any]):
    state = s.ChoiceField(backlog.STATES, help_text="`on_hold` is after a restore, until its hold is lifted.")
    waiting_records = s.IntegerField(help_text="Audit events, ended runs and others that it has not got to.")
    lag_seconds = s.IntegerField(help_text="The age of the oldest of those.")
    delivered = s.IntegerField(help_text="How many events the receiver has taken, with any repeats.")
    delivered_at = s.DateTimeField(allow_null=True)
    rejected = s.IntegerField(help_text="How many events an OTLP receiver said that it dropped.")
    failures = s.IntegerField(help_text="In a row.")
    last_error = s.CharField(help_text="It stays after the stream has recovered.")
    last_error_at = s.DateTimeField(allow_null=True)
    next_attempt_at = s.DateTimeField(allow_null=True)


class SiemStreamViewSet(SectionViewSet):
    level = Level.BOTH
    section = streams.SIEM_STREAMS
    needs = {**SectionViewSet.needs, "status": Action.AUDIT}

    @extend_schema(responses=SiemStatusSerializer)
    @action(["GET"], detail=True)
    def status(self, request: Request, name: str) -> Response:
        """Its lag and its last error."""
        stream = self.get_object()
        validated(Strict, request.query_params.dict())
        return Response(SiemStatusSerializer(backlog.status_of(stream)).data)

    @extend_schema(request=None, responses=ConnectionTestSerializer)
    @action(["POST"], detail=True)
    def test(self, request: Request, name: str) -> Response:
        """Sends one test event. A failure is a 200 too, with `ok` false."""
        stream = self.get_object()
        validated(Strict, request.data)
        return Response(ConnectionTestSerializer(streams.probe(self.actor, stream)).data)

    @extend_schema(request=streams.ResendSerializer, responses={202: SiemStatusSerializer})
    @action(["POST"], detail=True)
    def resend(self, request: Request, name: str) -> Response:
        """Sends what was recorded since a time, even if that is from before the stream was added."""
        streams.resend(self.actor, stream := self.get_object(), request.data)
        return Response(SiemStatusSerializer(backlog.status_of(stream)).data, status=202)
