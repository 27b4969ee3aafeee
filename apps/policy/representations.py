"""Backtests, revisions, holds and host requests as the API shows them."""

from typing import Any

from rest_framework import serializers as s

from apps.policy.backtests import DEFAULT_DAYS, MAX_DAYS
from apps.policy.host_requests import refused_steps
from apps.policy.models import Hold, HostRequest


class Days(s.IntegerField):
    def __init__(self) -> None:
        super().__init__(
            min_value=1, max_value=MAX_DAYS, default=DEFAULT_DAYS, help_text="How far back to look."
        )


class ChangedCallSerializer(s.Serializer[Any]):
    run_id = s.CharField(source="step.run_id")
    step_id = s.CharField(source="step.id")
    target = s.CharField(source="step.target")
    created_at = s.DateTimeField(source="step.created_at")
    outcome = s.ChoiceField(["deny", "require_approval", "delay"])
    reason = s.CharField()
    url = s.CharField()


class BacktestSerializer(s.Serializer[Any]):
    days = s.IntegerField()
    checked = s.IntegerField()
    would_deny = s.IntegerField(source="outcomes.deny")
    would_require_approval = s.IntegerField(source="outcomes.require_approval")
    would_delay = s.IntegerField(source="outcomes.delay", help_text="They would have met a limit.")
    not_judged = s.IntegerField(
        help_text="The record lacks what the draft asks about. They are not in `checked`."
    )
    already_so = s.IntegerField(help_text="Of `calls`, those that the present policy would treat the same.")
    summary = s.CharField()
    calls = ChangedCallSerializer(many=True, help_text="The newest 200 whose outcome would change.")


class RevisionSerializer(s.Serializer[Any]):
    id = s.CharField()
    number = s.IntegerField()
    author = s.CharField()
    created_at = s.DateTimeField()
    document = s.DictField()


class DifferenceSerializer(s.Serializer[Any]):
    section = s.CharField()
    name = s.CharField()
    action = s.CharField()
    old = s.DictField()
    new = s.DictField()


class HoldSerializer(s.Serializer[Hold]):
    id = s.CharField()
    agent = s.SerializerMethodField()
    workflow = s.SerializerMethodField()
    tool = s.SerializerMethodField()
    model = s.SerializerMethodField()
    reason = s.CharField()
    placed_by = s.CharField()
    created_at = s.DateTimeField()

    def get_agent(self, hold: Hold) -> str | None:
        return hold.target.removeprefix("agent:") if hold.target.startswith("agent:") else None

    def get_workflow(self, hold: Hold) -> str | None:
        return hold.target.removeprefix("workflow:") if hold.target.startswith("workflow:") else None

    def get_tool(self, hold: Hold) -> str | None:
        return hold.target if hold.target.startswith(("tool:", "mcp_tool:")) else None

    def get_model(self, hold: Hold) -> str | None:
        return hold.target.removeprefix("model:") if hold.target.startswith("model:") else None


class HostRequestSerializer(s.Serializer[HostRequest]):
    id = s.CharField()
    host = s.CharField()
    is_private = s.BooleanField()
    status = s.ChoiceField(HostRequest.State.values)
    reason = s.CharField()
    asked_by = s.CharField()
    decided_by = s.CharField()
    note = s.CharField()
    refused_calls = s.SerializerMethodField(help_text="The newest that were refused for this host.")
    created_at = s.DateTimeField()

    def get_refused_calls(self, request: HostRequest) -> list[dict[str, str]]:
        return [
            {
                "run_id": step.run_id,
                "step_id": step.id,
                "target": step.target,
                "principal": step.run.principal,
            }
            for step in refused_steps(self.context["view"].actor, request)
        ]
