"""The routes that cancel, pause, resume, retry, replay and rate a run."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.agents import services as agents
from apps.api.base.viewsets import ScopedViewSet
from apps.api.base.waiting import shown_run, started
from apps.api.serializers.runs import RunSerializer, StartedRunSerializer, ToolCallSerializer
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Invalid
from apps.ledger.access.runs import find_run
from apps.ledger.actions import control, feedback, options, reruns
from apps.ledger.models import Run
from apps.llm.references import ModelName
from apps.observe.runs.calls import show_calls
from apps.observe.runs.details import show_run
from apps.secrets.resolver import scrub_all
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action
from apps.tools import questions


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
    version = options.VersionOrDraft(default=None, allow_null=True, help_text="By default the source's.")
    model = ModelName(default=None, allow_null=True, help_text="For a rehearsal: in place of the source's.")


class RegenerateSerializer(options.LabelledSerializer):
    repeat_writes = serializers.BooleanField(
        default=False, help_text="Needed if a write was sent for this message, since it may be sent again."
    )


class ReplayQuery(options.WaitQuery):
    dry_run = serializers.BooleanField(default=False, help_text="Only list the writes that would repeat.")


class WritesSerializer(serializers.Serializer[Any]):
    writes = ToolCallSerializer(many=True)


class RunControlViewSet(ScopedViewSet):
    lookup_field = "id"
    # A grant may allow what the role does not, so each service checks the run itself.
    needs = dict.fromkeys(["cancel", "pause", "resume", "retry", "replay", "feedback"], Action.READ_OWN)
    needs |= {"regenerate": Action.READ_OWN}

    @extend_schema(request=None, responses=RunSerializer, parameters=[options.WaitQuery])
    @action(["POST"], detail=True)
    def cancel(self, request: Request, id: str) -> HttpResponse:  # noqa: A002
        return self._steer(request, id, control.cancel, Strict)

    @extend_schema(request=None, responses=RunSerializer, parameters=[options.WaitQuery])
    @action(["POST"], detail=True)
    def pause(self, request: Request, id: str) -> HttpResponse:  # noqa: A002
        return self._steer(request, id, control.pause, Strict)

    @extend_schema(request=ResumeSerializer, responses=RunSerializer, parameters=[options.WaitQuery])
    @action(["POST"], detail=True)
    def resume(self, request: Request, id: str) -> HttpResponse:  # noqa: A002
        return self._steer(request, id, control.resume, ResumeSerializer)

    @extend_schema(
        request=RetrySerializer,
        responses={202: StartedRunSerializer},
        parameters=[options.IDEMPOTENCY_KEY, options.WaitQuery],
    )
    @action(["POST"], detail=True)
    def retry(self, request: Request, id: str) -> HttpResponse:  # noqa: A002
        source, seconds = find_run(self.actor, id), options.seconds_to_wait(request)
        values = validated(RetrySerializer, request.data)
        begin = partial(
            reruns.retry, self.actor, source, options.labels_of(request, values), values["deadline_seconds"]
        )
        return started(self.actor, request, begin, seconds)

    @extend_schema(
        request=ReplaySerializer,
        responses={202: StartedRunSerializer, 200: WritesSerializer},
        parameters=[options.IDEMPOTENCY_KEY, ReplayQuery],
    )
    @action(["POST"], detail=True)
    def replay(self, request: Request, id: str) -> HttpResponse:  # noqa: A002
        source, query = find_run(self.actor, id), validated(ReplayQuery, request.query_params.dict())
        values = validated(ReplaySerializer, request.data)
        plan = reruns.Replay(
            **{name: values[name] for name in ("mode", "from_step", "input", "version", "model")}
        )
        if query["dry_run"]:
            writes = show_calls(self.actor, reruns.writes_that_would_repeat(self.actor, source, plan))
            return Response(WritesSerializer({"writes": writes}).data)
        labels = options.labels_of(request, values)
        begin = partial(reruns.replay, self.actor, source, plan, labels, values["deadline_seconds"])
        return started(self.actor, request, begin, query["wait"])

    @extend_schema(
        request=RegenerateSerializer,
        responses={202: StartedRunSerializer},
        parameters=[options.IDEMPOTENCY_KEY, options.WaitQuery],
    )
    @action(["POST"], detail=True)
    def regenerate(self, request: Request, id: str) -> HttpResponse:  # noqa: A002
        """Answers the last message of one of your chats again. The new answer takes the old one's place."""
        source, values = find_run(self.actor, id), validated(RegenerateSerializer, request.data)
        labels = options.labels_of(request, values)
        begin = partial(agents.regenerate, self.actor, source, labels, repeat_writes=values["repeat_writes"])
        return started(self.actor, request, begin, options.seconds_to_wait(request))

    @extend_schema(request=feedback.FeedbackSerializer, responses=RunSerializer)
    @action(["POST"], detail=True)
    def feedback(self, request: Request, id: str) -> Response:  # noqa: A002
        feedback.give(self.actor, run := find_run(self.actor, id), request.data, scrub_all)
        return Response(RunSerializer(show_run(self.actor, run)).data)

    def _steer(
        self, request: Request, run_id: str, change: Callable[[Actor, Run], None], body: type[Strict]
    ) -> HttpResponse:
        run, seconds = find_run(self.actor, run_id), options.seconds_to_wait(request)
        values = validated(body, request.data)
        if (given := values.get("input")) is None and not values.get("decline"):
            change(self.actor, run)
        elif given is not None and values["decline"]:
            raise Invalid({"decline": "Give this or input, and not both."})
        else:
            questions.answer(self.actor, questions.find(self.actor, run, values["question_id"]), given)
        return shown_run(self.actor, run, seconds)
