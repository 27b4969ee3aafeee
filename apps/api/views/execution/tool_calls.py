"""Tool calls: listing them, authorising and reporting those that a program runs, and resolving doubts."""

import asyncio
from functools import partial
from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps import ports
from apps.api.base.invocation import AwaitingApprovalSerializer, waiting_response
from apps.api.base.viewsets import ScopedViewSet
from apps.api.serializers.runs import ToolCallSerializer
from apps.core.drf.filters import PeriodQuery, within
from apps.core.drf.serializers import Number, validated
from apps.core.errors import SoitError
from apps.core.http.deferred import Deferred, hung_up
from apps.ledger import conversations
from apps.ledger.access import rights
from apps.ledger.access.runs import readable_runs
from apps.ledger.actions import doubts, handovers, options, reports
from apps.ledger.models import CLIENT_TOOL_PREFIX, Effect, StepType, ToolCall
from apps.observe.runs.calls import show_calls
from apps.ports.authorisations import Authorisation, authorise
from apps.tenancy.roles import Action
from apps.tools.client import inventory, names, targets


class ToolCallQuery(PeriodQuery):
    status = serializers.ChoiceField(ToolCall.State.values, required=False)
    run_id = serializers.CharField(
        required=False, help_text="A run at the top of its tree brings its children's."
    )
    thread_id = serializers.CharField(required=False, help_text="A conversation's name or id.")
    tool = serializers.CharField(required=False, help_text="A ref.")
    call_id = serializers.CharField(required=False, help_text="The provider's id for a client's call.")
    idempotency_key = serializers.CharField(required=False)


class AuthorizationRequestSerializer(options.LabelledSerializer):
    tool = serializers.CharField(max_length=1000, help_text="Its name. Rules know it as `tool:client:NAME`.")
    arguments = serializers.DictField(default=dict)
    defaults = serializers.ListField(
        child=serializers.CharField(max_length=200),
        max_length=200,
        default=list,
        help_text="The dotted paths of arguments with their default values, which a model may leave out.",
    )
    effect = serializers.ChoiceField(
        Effect.values, default=None, allow_null=True, help_text="An owner's stricter setting wins."
    )
    call_id = serializers.CharField(
        max_length=1000,
        default="",
        allow_blank=True,
        help_text="The provider's id, if a model made the call.",
    )
    report_within_seconds = Number(
        min_value=0.1,
        max_value=options.MAX_DEADLINE_SECONDS,
        default=600,
        allow_null=True,
        help_text="A write with no report by then is in doubt. With null, it is only `unreported`.",
    )


class AuthorizationSerializer(serializers.Serializer[Any]):
    tool_call_id = serializers.CharField()
    run_id = serializers.CharField()
    status = serializers.ChoiceField(
        ["authorized", "succeeded", "failed"],
        help_text="Run the call only if it is `authorized`. Otherwise it was run before, under this key.",
    )
    result = serializers.JSONField(allow_null=True, help_text="What was reported then.")
    idempotent_replay = serializers.BooleanField()


class ToolCallViewSet(ScopedViewSet):
    serializer_class = ToolCallSerializer
    lookup_field = "id"
    # The identity gate decides who may have a call authorised, so that its refusal is on the record.
    needs = dict.fromkeys(["list", "retrieve", "authorize", "report"], Action.READ_OWN)
    needs |= {"resolve": Action.INTERVENE}

    @extend_schema(parameters=[ToolCallQuery])
    def list(self, request: Request) -> Response:
        query = validated(ToolCallQuery, request.query_params.dict())
        exact = {name: query[name] for name in ("status", "tool", "idempotency_key") if name in query}
        calls = doubts.visible_calls(self.actor).filter(within(query), **exact)
        if "idempotency_key" in query:
            calls = calls.filter(run__in=readable_runs(self.actor))
        if run_id := query.get("run_id"):
            calls = calls.filter(doubts.in_tree_of(run_id))
        if name := query.get("thread_id"):
            calls = calls.filter(run__in=readable_runs(self.actor).filter(conversations.named(name)))
        if call_id := query.get("call_id"):
            calls = calls.filter(handovers.having_call_id(call_id))
        page = show_calls(self.actor, self.paginate_queryset(calls) or [])
        return self.page_of(page or [], ToolCallSerializer)

    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        [shown] = show_calls(self.actor, [doubts.find_call(self.actor, id)], whole=True)
        return Response(ToolCallSerializer(shown).data)

    @extend_schema(
        request=AuthorizationRequestSerializer,
        responses={200: AuthorizationSerializer, 202: AwaitingApprovalSerializer},
        parameters=[options.IDEMPOTENCY_KEY, options.WaitQuery],
    )
    @action(["POST"], detail=False)
    def authorize(self, request: Request) -> HttpResponse:
        """Puts a call that the caller will run itself through the gates."""
        seconds, values = (
            options.seconds_to_wait(request),
            validated(AuthorizationRequestSerializer, request.data),
        )
        name = values["tool"].removeprefix(CLIENT_TOOL_PREFIX)
        if rights.may_call_any(self.actor) and (unlisted := inventory.unlisted([name])):
            inventory.add(unlisted)
        resolve = partial(targets.resolve, declared_effect=values["effect"])
        call = ports.Call(
            ports.STEP_KEY,
            StepType.TOOL,
            names.ref_of(name),
            values["arguments"],
            resolve,
            hung_up=hung_up(request),
        )
        local = handovers.LocalCall(
            call.ref,
            names.refs_on_v1(name),
            call.arguments,
            defaults=values["defaults"],
            call_id=values["call_id"],
            report_within=values["report_within_seconds"],
        )
        ask = partial(authorise, self.actor, call, options.labels_of(request, values), local, seconds=seconds)
        return Deferred(ask, self._answer_of, outlasts_client=True)

    def _answer_of(self, asking: asyncio.Task[Authorisation]) -> Response:
        try:
            done = asking.result()
        except SoitError as error:
            return waiting_response(error)
        call, answer = done.call, {"status": "authorized", "result": None}
        if call.status not in reports.WITHOUT_AN_OUTCOME:
            [shown] = show_calls(self.actor, [doubts.find_call(self.actor, call.id)], whole=True)
            answer = {"status": call.status, "result": shown.known_result}
        return Response(
            {"tool_call_id": call.id, "run_id": call.run_id, **answer, "idempotent_replay": done.is_repeat}
        )

    @extend_schema(request=reports.ReportSerializer)
    @action(["POST"], detail=True)
    def report(self, request: Request, id: str) -> Response:  # noqa: A002
        """Records the outcome of a call that the caller ran itself."""
        rights.require_to_call_any(self.actor)
        ports.report(self.actor, doubts.find_call(self.actor, id), request.data)
        return self.retrieve(request, id)

    @extend_schema(request=doubts.ResolveSerializer)
    @action(["POST"], detail=True)
    def resolve(self, request: Request, id: str) -> Response:  # noqa: A002
        ports.resolve(self.actor, doubts.find_call(self.actor, id), request.data)
        return self.retrieve(request, id)
