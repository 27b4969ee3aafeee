from functools import partial
from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request

from apps.agents.attachments import Attachments
from apps.agents.definitions import AGENTS
from apps.agents.models import Agent
from apps.agents.services import try_draft
from apps.api.base.versions import VersionedViewSet
from apps.api.base.waiting import started
from apps.api.serializers.runs import StartedRunSerializer
from apps.core.drf.serializers import Verbatim, validated
from apps.ledger.actions import options
from apps.ledger.actions.start import start_run
from apps.ledger.models import Level
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action


class AgentTestSerializer(options.LabelledSerializer):
    input = Verbatim()
    attachments = Attachments()
    thread_id = serializers.CharField(
        max_length=128, allow_blank=True, default="", help_text="An earlier run's, or any name of your own."
    )


class AgentRunSerializer(AgentTestSerializer):
    version = options.VersionNumber(default=None, allow_null=True, help_text="By default the published one.")
    sandbox = serializers.BooleanField(default=False, help_text="Tools that change things are not sent.")
    deadline_seconds = options.Deadline()


class AgentViewSet(VersionedViewSet):
    section = AGENTS
    levels = {**VersionedViewSet.levels, "test": Level.EDIT}
    needs = {**VersionedViewSet.needs, "test": Action.READ_OWN}

    @extend_schema(
        request=AgentRunSerializer,
        responses={202: StartedRunSerializer},
        parameters=[options.IDEMPOTENCY_KEY, options.WaitQuery],
    )
    @action(["POST"], detail=True)
    def runs(self, request: Request, name: str) -> HttpResponse:
        agent, values = self.get_object(), validated(AgentRunSerializer, request.data)
        return start(self.actor, request, agent, values, options.seconds_to_wait(request))

    @extend_schema(
        request=AgentTestSerializer,
        responses={202: StartedRunSerializer},
        parameters=[options.IDEMPOTENCY_KEY, options.WaitQuery],
    )
    @action(["POST"], detail=True)
    def test(self, request: Request, name: str) -> HttpResponse:
        """Runs the draft in a sandbox."""
        agent, values = self.get_object(), validated(AgentTestSerializer, request.data)
        labels = options.labels_of(request, values)
        begin = partial(
            try_draft,
            self.actor,
            agent,
            values["input"],
            labels,
            thread=values["thread_id"],
            attachments=values["attachments"],
        )
        return started(self.actor, request, begin, options.seconds_to_wait(request))


def start(
    actor: Actor, request: Request, agent: Agent, values: dict[str, Any], seconds: float | None = None
) -> HttpResponse:
    seconds = options.seconds_to_wait(request) if seconds is None else seconds
    begin = partial(
        start_run,
        actor,
        agent,
        values["input"],
        options.labels_of(request, values),
        version=values["version"],
        thread=values["thread_id"],
        sandbox=values["sandbox"],
        attachments=values["attachments"],
        deadline_seconds=values["deadline_seconds"],
    )
    return started(actor, request, begin, seconds)
