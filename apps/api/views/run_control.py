"""The routes that act on runs and on calls in doubt, and grants. Those that read runs are in `observe`."""

from collections.abc import Callable
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps import ports
from apps.agents.definitions import AGENTS
from apps.api.base.started_runs import started
from apps.api.base.viewsets import ScopedViewSet
from apps.api.serializers.runs import RunSerializer, StartedRunSerializer, ToolCallSerializer
from apps.core.drf.filters import PeriodQuery, within
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Invalid
from apps.knowledge.definitions import KNOWLEDGE_BASES
from apps.ledger.access import explain, grants
from apps.ledger.access.runs import find_run
from apps.ledger.actions import control, doubts, feedback, options, reruns
from apps.ledger.models import Run, Subject, ToolCall
from apps.observe.runs.calls import show_calls
from apps.observe.runs.details import show_run
from apps.secrets.resolver import scrub_all
from apps.tenancy.actors import Actor
from apps.tenancy.members import find_member
from apps.tenancy.models import Membership, ServiceAccount
from apps.tenancy.roles import Action
from apps.tools import questions
from apps.workflows.definitions import WORKFLOWS


class ResumeSerializer(Strict):
    input = serializers.JSONField(default=None, allow_null=True, help_text="For a run that asks for some.")
    decline = serializers.BooleanField(default=False, help_text="Tell what asks that it gets no input.")
    question_id = serializers.CharField(
        default="", help_text="By default the oldest of the run's `questions`."
    )


class RetrySerializer(options.LabelledSerializer):
    deadline_seconds = options.Deadline()


class ReplaySerializer(RetrySerializer):
    mode = serializers.ChoiceField([mode.value for mode in reruns.REPLAY_MODES])
    from_step = serializers.CharField(
        max_length=255,
        allow_blank=True,
        default="",
        help_text="A key or id. Earlier steps come from the record.",
    )
    input = serializers.JSONField(default=None, allow_null=True, help_text="By default the source's.")
    version = options.VersionNumber(default=None, allow_null=True, help_text="By default the source's.")


class ReplayQuery(options.WaitQuery):
    dry_run = serializers.BooleanField(default=False, help_text="Only list the writes that would repeat.")


class WritesSerializer(serializers.Serializer[Any]):
    writes = ToolCallSerializer(many=True)


class RunControlViewSet(ScopedViewSet):
    lookup_field = "id"
    # A grant may allow what the role does not, so each service checks the run itself.
    needs = dict.fromkeys(["cancel", "pause", "resume", "retry", "replay", "feedback"], Action.READ_OWN)

    @extend_schema(request=None, responses=RunSerializer, parameters=[options.WaitQuery])
    @action(["POST"], detail=True)
    def cancel(self, request: Request, id: str) -> Response:  # noqa: A002
        return self._steer(request, id, control.cancel, Strict)

    @extend_schema(request=None, responses=RunSerializer, parameters=[options.WaitQuery])
    @action(["POST"], detail=True)
    def pause(self, request: Request, id: str) -> Response:  # noqa: A002
        return self._steer(request, id, control.pause, Strict)

    @extend_schema(request=ResumeSerializer, responses=RunSerializer, parameters=[options.WaitQuery])
    @action(["POST"], detail=True)
    def resume(self, request: Request, id: str) -> Response:  # noqa: A002
        return self._steer(request, id, control.resume, ResumeSerializer)

    @extend_schema(
        request=RetrySerializer,
        responses={202: StartedRunSerializer},
        parameters=[options.IDEMPOTENCY_KEY, options.WaitQuery],
    )
    @action(["POST"], detail=True)
    def retry(self, request: Request, id: str) -> Response:  # noqa: A002
        source, seconds = find_run(self.actor, id), options.seconds_to_wait(request)
        values = validated(RetrySerializer, request.data)
        run = reruns.retry(self.actor, source, options.labels_of(request, values), values["deadline_seconds"])
        return started(self.actor, run, seconds)

    @extend_schema(
        request=ReplaySerializer,
        responses={202: StartedRunSerializer, 200: WritesSerializer},
        parameters=[options.IDEMPOTENCY_KEY, ReplayQuery],
    )
    @action(["POST"], detail=True)
    def replay(self, request: Request, id: str) -> Response:  # noqa: A002
        source, query = find_run(self.actor, id), validated(ReplayQuery, request.query_params.dict())
        values = validated(ReplaySerializer, request.data)
        plan = reruns.Replay(values["mode"], values["from_step"], values["input"], values["version"])
        if query["dry_run"]:
            writes = show_calls(self.actor, reruns.writes_that_would_repeat(self.actor, source, plan))
            return Response(WritesSerializer({"writes": writes}).data)
        labels = options.labels_of(request, values)
        run = reruns.replay(self.actor, source, plan, labels, values["deadline_seconds"])
        return started(self.actor, run, query["wait"])

    @extend_schema(request=feedback.FeedbackSerializer, responses=RunSerializer)
    @action(["POST"], detail=True)
    def feedback(self, request: Request, id: str) -> Response:  # noqa: A002
        feedback.give(self.actor, run := find_run(self.actor, id), request.data, scrub_all)
        return Response(RunSerializer(show_run(self.actor, run)).data)

    def _steer(
        self, request: Request, run_id: str, change: Callable[[Actor, Run], None], body: type[Strict]
    ) -> Response:
        run, seconds = find_run(self.actor, run_id), options.seconds_to_wait(request)
        values = validated(body, request.data)
        if (given := values.get("input")) is None and not values.get("decline"):
            change(self.actor, run)
        elif given is not None and values["decline"]:
            raise Invalid({"decline": "Give this or input, and not both."})
        else:
            questions.answer(self.actor, questions.find(self.actor, run, values["question_id"]), given)
        return Response(
            RunSerializer(show_run(self.actor, options.after_waiting(self.actor, run, seconds))).data
        )


class ToolCallQuery(PeriodQuery):
    status = serializers.ChoiceField(ToolCall.State.values, required=False)
    run_id = serializers.CharField(
        required=False, help_text="A run at the top of its tree brings its children's."
    )
    tool = serializers.CharField(required=False, help_text="A ref.")
    idempotency_key = serializers.CharField(required=False)


class ToolCallViewSet(ScopedViewSet):
    serializer_class = ToolCallSerializer
    lookup_field = "id"
    needs = {"list": Action.READ_OWN, "retrieve": Action.READ_OWN, "resolve": Action.INTERVENE}

    @extend_schema(parameters=[ToolCallQuery])
    def list(self, request: Request) -> Response:
        query = validated(ToolCallQuery, request.query_params.dict())
        exact = {name: query[name] for name in ("status", "tool", "idempotency_key") if name in query}
        calls = doubts.visible_calls(self.actor).filter(within(query), **exact)
        if run_id := query.get("run_id"):
            calls = calls.filter(doubts.in_tree_of(run_id))
        page = show_calls(self.actor, self.paginate_queryset(calls) or [])
        return self.get_paginated_response(ToolCallSerializer(page, many=True).data)

    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        [shown] = show_calls(self.actor, [doubts.find_call(self.actor, id)], whole=True)
        return Response(ToolCallSerializer(shown).data)

    @extend_schema(request=doubts.ResolveSerializer)
    @action(["POST"], detail=True)
    def resolve(self, request: Request, id: str) -> Response:  # noqa: A002
        ports.resolve(self.actor, doubts.find_call(self.actor, id), request.data)
        return self.retrieve(request, id)


class GrantQuery(serializers.Serializer[Any]):
    agent = serializers.CharField(required=False)
    workflow = serializers.CharField(required=False)
    knowledge_base = serializers.CharField(required=False)


def _subjects_in(actor: Actor, query: dict[str, Any]) -> list[Subject]:
    sections: dict[str, Any] = {"agent": AGENTS, "workflow": WORKFLOWS, "knowledge_base": KNOWLEDGE_BASES}
    return [section.find(actor, query[kind]) for kind, section in sections.items() if kind in query]


class GrantViewSet(ScopedViewSet):
    serializer_class = grants.GrantSerializer
    lookup_field = "id"
    needs = {
        **dict.fromkeys(["list", "retrieve"], Action.READ),
        **dict.fromkeys(["create", "destroy"], Action.MANAGE_MEMBERS),
    }

    @extend_schema(parameters=[GrantQuery])
    def list(self, request: Request) -> Response:
        named = _subjects_in(self.actor, validated(GrantQuery, request.query_params.dict()))
        return self.page(grants.tables(self.actor, **({"content_object__in": named} if named else {})))

    def retrieve(self, request: Request, id: str) -> Response:  # noqa: A002
        return Response(self.get_serializer(grants.find(self.actor, id)).data)

    def create(self, request: Request) -> Response:
        return Response(self.get_serializer(grants.give(self.actor, request.data)).data, status=201)

    def destroy(self, request: Request, id: str) -> Response:  # noqa: A002
        grants.revoke(self.actor, grants.find(self.actor, id))
        return Response(status=204)


class AccessQuery(GrantQuery):
    member = serializers.CharField(required=False)
    service_account = serializers.CharField(required=False)


class StandingSerializer(serializers.Serializer[Any]):
    id = serializers.CharField(source="member.id")
    email = serializers.CharField(source="member.user.email")
    service_account = serializers.CharField(source="member.service_account", allow_null=True)
    role = serializers.CharField(source="member.role")
    sso_group = serializers.CharField(source="member.sso_group")
    obstacle = serializers.CharField(help_text="What keeps them out for now, if anything.")
    actions = serializers.ListField(child=serializers.CharField(), help_text="What their role allows.")
    groups = serializers.ListField(child=serializers.CharField())
    api_key_ids = serializers.SerializerMethodField(help_text="Their live keys.")
    subjects = serializers.SerializerMethodField(
        help_text="Each with `ref`, `permission`, `why` and `grant_id`."
    )

    def get_api_key_ids(self, standing: explain.EffectiveAccess) -> list[str]:
        return [key.id for key in standing.keys]

    def get_subjects(self, standing: explain.EffectiveAccess) -> list[dict[str, Any]]:
        return [
            {
                "ref": f"{one.kind}:{one.name}",
                "permission": right.level,
                "why": right.why,
                "grant_id": right.grant_id or None,
            }
            for one, right in standing.subjects
        ]


class AccessViewSet(ScopedViewSet):
    """Who can do what here, and why."""

    serializer_class = StandingSerializer
    needs = {"list": Action.AUDIT}

    @extend_schema(parameters=[AccessQuery])
    def list(self, request: Request) -> Response:
        query = validated(AccessQuery, request.query_params.dict())
        members = Membership.objects.select_related("user", "workspace", "service_account")
        if "member" in query:
            members = members.filter(id=find_member(query["member"]).id)
        if "service_account" in query:
            members = members.filter(id=ServiceAccount.find(query["service_account"]).member_id)
        subjects = _subjects_in(self.actor, query) or Subject.present().order_by("name")
        standings = explain.explain(self.actor, [*(self.paginate_queryset(members) or [])], [*subjects])
        return self.get_paginated_response(StandingSerializer(standings, many=True).data)
