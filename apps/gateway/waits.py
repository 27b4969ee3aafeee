"""What a run, or any run below it, needs from a person before it can go on."""

from dataclasses import dataclass, field
from typing import Any

from apps.approvals.models import Approval
from apps.approvals.services import visible_approvals
from apps.gateway.errors import page_of
from apps.ledger.actions.doubts import in_tree_of, visible_calls
from apps.ledger.models import CLIENT_TOOL_PREFIX, Run, Step, ToolCall
from apps.tenancy.actors import Actor
from apps.tools.questions import Asked, asked_in

APPROVAL, INPUT, IN_DOUBT, CLIENT = "approval", "input_required", "in_doubt", "client_tool"


@dataclass(frozen=True)
class Wait:
    reason: str
    id: str
    message: str
    url: str
    step: Step | None = None
    #: The `Approval`, or the question as it was `Asked`.
    row: Any = field(default=None, repr=False)


def waits_of(actor: Actor, run: Run) -> list[Wait]:
    """What the run waits for. Empty while it can continue by itself. A call in doubt outlasts its run."""
    if not (run.has_ended or run.needs_a_person):
        return []
    approvals = visible_approvals(actor).filter(in_tree_of(run.id), Approval.having(Approval.State.PENDING))
    doubts = visible_calls(actor).filter(in_tree_of(run.id), status=ToolCall.State.IN_DOUBT)
    found = [
        *map(_for_approval, approvals.order_by("id")),
        *map(_for_input, asked_in(actor, run)),
        *map(_for_doubt, doubts.order_by("id")),
    ]
    if found or run.has_ended:
        return found
    reason = run.wait_reason or "paused"
    message = "The run is on hold." if reason == "hold" else "The run waits for a person."
    return [Wait(reason if reason == "hold" else "paused", run.id, message, page_of("runs", run.id))]


def _for_approval(approval: Approval) -> Wait:
    message = f"{'The node' if approval.is_of_a_node else 'The call to'} {approval.target} needs approval."
    return Wait(APPROVAL, approval.id, message, page_of("approvals", approval.id), approval.step, approval)


def _for_input(asked: Asked) -> Wait:
    step = asked.question.step
    reason = CLIENT if step.target.startswith(CLIENT_TOOL_PREFIX) else INPUT
    return Wait(reason, asked.question.id, asked.message, page_of("runs", step.run_id), step, asked)


def _for_doubt(call: ToolCall) -> Wait:
    message = (
        f"{call.tool} was sent and no clear answer came. An owner or admin must say whether it happened."
    )
    return Wait(IN_DOUBT, call.id, message, page_of("in-doubt", call.id), call.step)
