"""The route by which a program calls a tool or a model itself."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps import ports
from apps.api.base.sections import SectionViewSet
from apps.core.drf.serializers import validated
from apps.core.errors import Code, SoitError
from apps.core.http.deferred import Deferred, before_answering, hung_up
from apps.ledger.actions import options
from apps.ports.receipts import Receipt
from apps.tenancy.roles import Action
from apps.tools.mcp.results import apart_from_meta
from apps.tools.results import with_bytes

_WAITS = {Code.APPROVAL_REQUIRED: "waiting_approval", Code.INPUT_REQUIRED: "waiting_input"}
_RUN_ID = OpenApiParameter("X-Soit-Run-Id", str, "header", required=True, response=[200, 202])


class InvocationSerializer(options.LabelledSerializer):
    arguments = serializers.DictField(default=dict)


class InvocationResultSerializer(serializers.Serializer[Any]):
    run_id = serializers.CharField()
    status = serializers.ChoiceField(["succeeded", "failed"])
    result = serializers.JSONField(allow_null=True)
    error = serializers.DictField(allow_null=True)
    idempotent_replay = serializers.BooleanField()
    ignored = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="Fields that could not be sent."
    )
    meta = serializers.DictField(required=False, help_text="The `_meta` of an MCP server's result.")


class AwaitingApprovalSerializer(serializers.Serializer[Any]):
    run_id = serializers.CharField()
    approval_id = serializers.CharField(required=False)
    question_id = serializers.CharField(required=False)
    status = serializers.ChoiceField(list(_WAITS.values()))
    message = serializers.CharField()


def waiting_response(error: SoitError) -> Response:
    """Answers for a call that waits for a person, and raises any other error."""
    if error.code not in _WAITS:
        raise error
    body = {**error.details, "status": _WAITS[error.code], "message": error.message}
    return Response(body, 202, headers={"X-Soit-Run-Id": error.details["run_id"]})


class InvocableViewSet(SectionViewSet, ABC):
    # The identity gate decides who may invoke, so that its refusal is on the record.
    needs = {**SectionViewSet.needs, "invoke": Action.READ_OWN}

    @abstractmethod
    def call_to(self, name: str, arguments: dict[str, Any]) -> ports.Call:
        """Builds the call to the tool or the model of this name."""

    @extend_schema(
        request=InvocationSerializer,
        responses={200: InvocationResultSerializer, 202: AwaitingApprovalSerializer},
        parameters=[options.IDEMPOTENCY_KEY, options.WaitQuery, _RUN_ID],
    )
    @action(["POST"], detail=True)
    def invoke(self, request: Request, name: str) -> HttpResponse:
        seconds = options.seconds_to_wait(request)
        values = validated(InvocationSerializer, request.data)
        receipt, ignored = Receipt({}), set[str]()
        call = replace(
            self.call_to(name, values["arguments"]),
            hung_up=hung_up(request),
            receipt=receipt,
            on_ignored=ignored.update,
        )
        labels = options.labels_of(request, values)
        make = partial(
            ports.call_directly,
            self.actor,
            call,
            labels,
            until_answered=before_answering(request),
            approval_seconds=seconds,
        )
        response = Deferred(make, partial(self._answer_of, receipt, ignored), outlasts_client=True)
        response.while_answering = lambda made: (
            nullcontext() if made.exception() else made.result().recording_a_hang_up()
        )
        return response

    def _answer_of(
        self, receipt: Receipt, ignored: set[str], call: asyncio.Task[ports.DirectResult]
    ) -> Response:
        try:
            done = call.result()
        except SoitError as error:
            return waiting_response(error)
        failure = done.outcome.error
        if failure and "body" in failure.details:
            details = {**failure.details, "body": with_bytes(done.run, failure.details["body"])}
            if "files" in details:
                details["files"] = [with_bytes(done.run, one) for one in details["files"]]
            failure = SoitError(failure.code, failure.message, details)
        result = {
            "run_id": done.run_id,
            "status": "failed" if failure else "succeeded",
            "result": with_bytes(done.run, done.outcome.result),
            "error": failure and failure.as_json(),
            "idempotent_replay": done.replayed,
            **({"ignored": sorted(ignored)} if ignored else {}),
            **({"meta": meta} if (meta := apart_from_meta(done.outcome.result)[1]) else {}),
        }
        return Response(result, headers={"X-Soit-Run-Id": done.run_id, **receipt.headers})
