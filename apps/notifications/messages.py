"""The text and link of each event's notification. Their only content is the arguments that a rule names."""

from dataclasses import dataclass, field
from typing import Any

from django.conf import settings

from apps.approvals.models import Approval
from apps.ledger.models import StepType
from apps.notifications.arguments import ShownArguments, arguments_to_show
from apps.notifications.models import Topic
from apps.outbox.consumers import Event
from apps.policy.models import Budget
from apps.tenancy.models import Workspace

TEST, CHECKPOINT = "webhook.test", "audit.checkpoint"
REQUESTED, DECIDED = "approval.requested", "approval.decided"
#: No event: the wording of a request whose message in Slack is updated.
CLOSED = "approval.closed"

TOPIC_OF = {
    REQUESTED: Topic.APPROVALS,
    DECIDED: Topic.APPROVALS,
    "tool_call.in_doubt": Topic.IN_DOUBT,
    "budget.alert": Topic.BUDGETS,
    "run.failed": Topic.FAILED_RUNS,
    "run.expired": Topic.FAILED_RUNS,
    "host.requested": Topic.HOSTS,
    "host.decided": Topic.HOSTS,
    "input.requested": Topic.INPUT,
    "schedule.skipped": Topic.SCHEDULES,
    "schedule.stopped": Topic.SCHEDULES,
    "release.review_requested": Topic.RELEASES,
    "release.ended": Topic.RELEASES,
    CHECKPOINT: Topic.CHECKPOINTS,
}
_WORDING = {
    REQUESTED: ("{principal} needs approval {purpose}", "console/approvals/{approval_id}/"),
    CLOSED: ("{principal} asked for approval {purpose}", "console/approvals/{approval_id}/"),
    DECIDED: ("{decided_by} {status} {request}", "console/approvals/{approval_id}/"),
    "tool_call.in_doubt": ("A call to {tool} is in doubt", "console/in-doubt/{tool_call_id}/"),
    "budget.alert": (
        "The budget {budget}{whose} {state}: ${spent} of ${amount} is spent",
        "{budget_page}",
    ),
    "run.failed": ("A run of {name} failed with {error[code]}", "console/runs/{run_id}/"),
    "run.expired": ("A run of {name} passed its deadline", "console/runs/{run_id}/"),
    "host.requested": (
        "{asked_by} asks for the host {host}",
        "admin/policy/hostrequest/{request_id}/change/",
    ),
    "host.decided": ("{decided_by} {status} the host {host}", "console/runs/"),
    "input.requested": ("A run of {name} asks for input", "console/runs/{run_id}/"),
    "schedule.skipped": (
        "The schedule {schedule} skipped {due_at} ({reason})",
        "console/schedules/{schedule}/",
    ),
    "schedule.stopped": ("The schedule {schedule} has stopped", "console/schedules/{schedule}/"),
    "release.review_requested": (
        "{principal} needs a review of version {version} of {name}",
        "console/releases/{release_id}/",
    ),
    "release.ended": ("Version {version} of {name} is {status}", "console/releases/{release_id}/"),
    CHECKPOINT: ("The seal has {size} records", "admin/observe/log/"),
    TEST: ("This is a test of the webhook {webhook}", "admin/notifications/webhook/"),
}


@dataclass(frozen=True)
class Message:
    workspace: str
    text: str
    url: str
    arguments: ShownArguments = field(default_factory=ShownArguments)


def should_notify(event_type: str, data: dict[str, Any]) -> bool:
    """Whether an event deserves a notification.

    Sandbox runs are only trials, a direct call's caller already has its error or question, and a child run's
    failure goes to its parent.
    """
    if TOPIC_OF[event_type] == Topic.INPUT:
        return not (data["mode"] in StepType.values or data["sandbox"])
    if TOPIC_OF[event_type] != Topic.FAILED_RUNS:
        return True
    return not (data["mode"] in StepType.values or data["parent_run_id"] or data["sandbox"])


def message_for(event: Event) -> Message:
    data, workspace = event.data, Workspace.objects.get(id=event.workspace_id)
    target = data.get("target", "")
    node = target.removeprefix(Approval.OF_A_NODE)
    is_refusing = data.get("percent") == 100 and data.get("mode") != Budget.Mode.ALERT
    is_for_a_member = data.get("member") and not workspace.is_management
    extras = {
        "purpose": f"to call {target}" if node == target else f"at the node {node} of {data['name']}",
        "request": f"the call to {target}" if node == target else f"the node {node} of {data['name']}",
        "whose": _whose_budget(data),
        "budget_page": "console/runs/" if is_for_a_member else "admin/policy/budget/",
        "state": "has no more room" if is_refusing else f"has reached {data.get('percent')}%",
    }
    text, path = (template.format(**data, **extras) for template in _WORDING[event.type])
    url = f"{settings.SOIT_PUBLIC_URL}/{path}?workspace={workspace.id}"
    approval = Approval.objects.filter(id=data["approval_id"]).first() if event.type == REQUESTED else None
    return Message(workspace.name, text, url, arguments_to_show(approval) if approval else ShownArguments())


def _whose_budget(data: dict[str, Any]) -> str:
    if data.get("member"):
        return f" of {data['member']}"
    if (per := data.get("per")) == Budget.Per.END_USER:
        return " of an end user"
    return f" of the {Budget.Per(per).label} {data[per]}" if per and data[per] else ""
