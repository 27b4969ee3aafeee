from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core.errors import not_found
from apps.core.serializers import validated
from apps.ledger import reruns, starting
from apps.ledger.access import find_run
from apps.ledger.models import Level, Origin, Run
from apps.ledger.services import start_run
from apps.ledger.viewsets import VersionedViewSet
from apps.observe.representations import StartedRunSerializer
from apps.observe.responses import started
from apps.tenancy.roles import Action
from apps.workflows.definitions import WORKFLOWS
from apps.workflows.services import try_draft


class TestRunSerializer(starting.LabelledSerializer):
    input = serializers.JSONField(default=dict, help_text="An object that fits `input_schema`.")


class WorkflowRunSerializer(TestRunSerializer):
    version = starting.VersionNumber(default=None, allow_null=True, help_text="By default the published one.")
    sandbox = serializers.BooleanField(default=False, help_text="Tools that change things are not sent.")
    deadline_seconds = starting.Deadline()


class RerunSerializer(starting.LabelledSerializer):
    input = serializers.JSONField(default=None, allow_null=True, help_text="By default the source's.")
    deadline_seconds = starting.Deadline()


_STARTS_A_RUN: dict[str, Any] = {
    "responses": {202: StartedRunSerializer},
    "parameters": [starting.IDEMPOTENCY_KEY, starting.WaitQuery],
}


class WorkflowViewSet(VersionedViewSet):
    section = WORKFLOWS
    levels = {**VersionedViewSet.levels, "test": Level.EDIT, "retry": Level.RUN, "replay": Level.RUN}
    needs = {**VersionedViewSet.needs, **dict.fromkeys(levels, Action.READ_OWN)}

    @extend_schema(request=WorkflowRunSerializer, **_STARTS_A_RUN)
    @action(["POST"], detail=True)
    def runs(self, request: Request, name: str) -> Response:
        workflow, seconds = self.get_object(), starting.seconds_to_wait(request)
        values = validated(WorkflowRunSerializer, request.data)
        options = {name: values[name] for name in ("version", "sandbox", "deadline_seconds")}
        run = start_run(self.actor, workflow, values["input"], starting.labels_of(request, values), **options)
        return started(self.actor, run, seconds)

    @extend_schema(request=TestRunSerializer, **_STARTS_A_RUN)
    @action(["POST"], detail=True)
    def test(self, request: Request, name: str) -> Response:
        """Runs the draft, in a sandbox."""
        workflow, seconds = self.get_object(), starting.seconds_to_wait(request)
        values = validated(TestRunSerializer, request.data)
        run = try_draft(self.actor, workflow, values["input"], starting.labels_of(request, values))
        return started(self.actor, run, seconds)

    @extend_schema(request=RerunSerializer, **_STARTS_A_RUN)
    @action(["POST"], detail=True, url_path="runs/(?P<run>[^/]+)/retry")
    def retry(self, request: Request, name: str, run: str) -> Response:
        source, seconds = self._own(run), starting.seconds_to_wait(request)
        values = validated(RerunSerializer, request.data)
        labels = starting.labels_of(request, values)
        again = reruns.retry(self.actor, source, labels, values["deadline_seconds"], values["input"])
        return started(self.actor, again, seconds)

    @extend_schema(request=RerunSerializer, **_STARTS_A_RUN)
    @action(["POST"], detail=True, url_path="runs/(?P<run>[^/]+)/replay")
    def replay(self, request: Request, name: str, run: str) -> Response:
        """A live replay: every write is made again."""
        source, seconds = self._own(run), starting.seconds_to_wait(request)
        values = validated(RerunSerializer, request.data)
        plan, labels = reruns.Replay(Origin.LIVE, input=values["input"]), starting.labels_of(request, values)
        again = reruns.replay(self.actor, source, plan, labels, values["deadline_seconds"])
        return started(self.actor, again, seconds)

    def _own(self, run_id: str) -> Run:
        workflow = self.get_object()
        if (run := find_run(self.actor, run_id)).subject_id != workflow.id:
            raise not_found(f"run of {workflow}", run_id)
        return run
