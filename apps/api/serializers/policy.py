"""Backtests, revisions, holds and host requests as the API shows them."""

from contextlib import suppress
from typing import Any

from rest_framework import serializers as s

from apps.agents.models import Agent
from apps.core.drf.serializers import Prose, Strict
from apps.core.scope import in_workspace
from apps.knowledge.models import KnowledgeBase
from apps.ledger.models import CLIENT_TOOL_PREFIX
from apps.llm.models import Model
from apps.policy.backtests import DEFAULT_DAYS, MAX_DAYS
from apps.policy.host_requests import refused_steps
from apps.policy.models import Hold, HostRequest
from apps.tenancy.definitions import Reference
from apps.tenancy.inheritance import workspace_in_scope
from apps.tools.client import names
from apps.tools.models import ClientTool, Tool
from apps.workflows.models import Workflow

_THOSE_THAT_MATTER = "Those that the rule names, or else the first few, as short texts."


class Days(s.IntegerField):
    def __init__(self) -> None:
        super().__init__(
            min_value=1, max_value=MAX_DAYS, default=DEFAULT_DAYS, help_text="How far back to look."
        )


class ChangedCallSerializer(s.Serializer[Any]):
    run_id = s.CharField(source="step.run_id")
    step_id = s.CharField(source="step.id")
    workspace = s.CharField(source="step.workspace.name")
    target = s.CharField(source="step.target")
    created_at = s.DateTimeField(source="step.created_at")
    outcome = s.ChoiceField(["deny", "require_approval", "delay"])
    reason = s.CharField()
    arguments = s.DictField(child=s.CharField(), help_text=_THOSE_THAT_MATTER)
    url = s.CharField()


class ObservationSerializer(s.Serializer[Any]):
    id = s.CharField(source="row.id")
    run_id = s.CharField(source="row.step.run_id")
    step_id = s.CharField(source="row.step_id")
    workspace = s.CharField(source="row.workspace.name")
    target = s.CharField(source="row.step.target")
    principal = s.CharField(source="row.step.run.principal")
    outcome = s.ChoiceField(["deny", "require_approval"], source="row.outcome")
    arguments = s.DictField(child=s.CharField(), help_text=_THOSE_THAT_MATTER)
    created_at = s.DateTimeField(source="row.created_at")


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
    only_observed = s.IntegerField(help_text="Of `calls`, those that a rule would stop once it is enforced.")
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
    knowledge_base = s.SerializerMethodField()
    tool = s.SerializerMethodField()
    model = s.SerializerMethodField()
    reason = s.CharField()
    placed_by = s.CharField()
    is_of_a_restore = s.BooleanField(help_text="Only an owner may lift it, signed in and not with a key.")
    created_at = s.DateTimeField()

    def get_agent(self, hold: Hold) -> str | None:
        return hold.target.removeprefix("agent:") if hold.target.startswith("agent:") else None

    def get_workflow(self, hold: Hold) -> str | None:
        return hold.target.removeprefix("workflow:") if hold.target.startswith("workflow:") else None

    def get_knowledge_base(self, hold: Hold) -> str | None:
        kind, _, name = hold.target.partition(":")
        return name if kind == "knowledge_base" else None

    def get_tool(self, hold: Hold) -> str | None:
        return hold.target if hold.target.startswith(("tool:", "mcp_tool:")) else None

    def get_model(self, hold: Hold) -> str | None:
        return hold.target.removeprefix("model:") if hold.target.startswith("model:") else None


class BegunCallSerializer(s.Serializer[Any]):
    id = s.CharField()
    tool = s.CharField()
    effect = s.CharField()
    status = s.CharField()
    idempotency_key = s.CharField()
    input_summary = s.CharField(source="step.input_summary")


class InterruptedRunSerializer(s.Serializer[Any]):
    id = s.CharField(source="run.id")
    name = s.CharField(source="run.name")
    status = s.CharField(source="run.status")
    principal = s.CharField(source="run.principal")
    parent_run_id = s.CharField(source="run.parent_id", allow_null=True)
    calls = BegunCallSerializer(many=True, help_text="Those that had begun, and had no outcome.")
    may_have_called = s.ListField(child=s.CharField(), help_text="What it may call that changes things.")


class RestoredKeySerializer(s.Serializer[Any]):
    id = s.CharField()
    name = s.CharField()
    hint = s.CharField()
    holder = s.CharField()
    scopes = s.ListField(child=s.CharField())
    last_used_at = s.DateTimeField(allow_null=True)
    revoked_at = s.DateTimeField(allow_null=True)


class RestoredMemberSerializer(s.Serializer[Any]):
    id = s.CharField()
    email = s.CharField(source="user.email")
    role = s.CharField()


class OpenApprovalSerializer(s.Serializer[Any]):
    id = s.CharField()
    run_id = s.CharField()
    target = s.CharField()
    status = s.CharField()


class RestoreReviewSerializer(s.Serializer[Any]):
    backup_at = s.DateTimeField()
    restored_at = s.DateTimeField()
    seal_faults = s.IntegerField(help_text="In the whole instance. The operator accepted them.")
    run_count = s.IntegerField()
    runs = InterruptedRunSerializer(many=True, help_text="Up to 500 of those that had not ended.")
    api_keys = RestoredKeySerializer(many=True, help_text="Those that were live.")
    members = RestoredMemberSerializer(many=True)
    approvals = OpenApprovalSerializer(many=True, help_text="Pending, or approved and not used.")
    invitations = s.ListField(child=s.CharField(), help_text="Whose invitations the restore withdrew.")
    lost_secrets = s.ListField(child=s.CharField(), help_text="Those whose values Vault did not give.")
    schedules = s.ListField(child=s.CharField(), help_text="Those with times that will be skipped.")
    budgets = s.ListField(child=s.CharField(), help_text="They do not count what was spent since.")
    deliveries = s.IntegerField(help_text="Those that had not been made, and may have been since.")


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


HOLD_KINDS = ("agent", "workflow", "knowledge_base", "tool", "model")


class _Held(Reference):
    """For a tenant's hold, it is whatever has this name in any of its workspaces."""

    def run_validation(self, data: Any = s.empty) -> Any:
        if isinstance(data, str) and (workspace := workspace_in_scope()).is_management:
            for one in workspace.governed():
                with in_workspace(one.id), suppress(s.ValidationError):
                    return super().run_validation(data)
        return super().run_validation(data)


class _AnyTool(_Held):
    """Also takes a client's tool, by its ref. No client need have offered it yet."""

    def run_validation(self, data: Any = s.empty) -> Any:
        if isinstance(data, str) and data.startswith(CLIENT_TOOL_PREFIX):
            name = data.removeprefix(CLIENT_TOOL_PREFIX)
            if name != names.usable(name):
                raise s.ValidationError("Give one tool's name after tool:client:, and no pattern.")
            return ClientTool(name=name)
        return super().run_validation(data)


class NewHoldSerializer(Strict):
    reason = Prose(max_length=500, allow_blank=True, default="")
    agent = _Held(Agent, default=None, allow_null=True)
    workflow = _Held(Workflow, default=None, allow_null=True)
    knowledge_base = _Held(KnowledgeBase, default=None, allow_null=True)
    tool = _AnyTool(Tool, max_length=210, default=None, allow_null=True)
    model = _Held(Model, default=None, allow_null=True)
