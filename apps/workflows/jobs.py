"""The work that a run waits for: a node's call or wait, and closing what a failure has stopped."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from apps import ports
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.ledger.actions import control
from apps.ledger.journal.journal import Journal, Suspended
from apps.ledger.journal.writes import open_doubts
from apps.ledger.models import StepType
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import Status
from apps.ledger.worker import children, finish
from apps.llm import targets as models
from apps.tools import targets as tools
from apps.workflows import waits
from apps.workflows.graphs import Type, ref_of
from apps.workflows.walk import Stop, Visit


@dataclass(eq=False)
class Call:
    visit: Visit
    request: Any
    idempotency_key: str = ""

    @property
    def key(self) -> str:
        return self.visit.key


Job = Call | Stop


async def carry_out(journal: Journal, job: Job) -> Outcome:
    """Runs a job. It may be called again for the same job after raising `Suspended`."""
    if isinstance(job, Stop):
        return await in_database(_close, journal, job)
    node, key = job.visit.node, job.key
    if not (ref := ref_of(node.spec)):
        return await in_database(waits.wait, journal, key, node, job.request)
    if node.type == Type.LLM:
        fallbacks = journal.pinned["fallbacks"].get(ref, [])
        call = ports.Call(key, StepType.MODEL, ref, job.request, models.resolve, fallbacks=fallbacks)
    elif node.type == Type.TOOL:
        own = {name: node.spec[name] for name in ("max_attempts", "timeout_seconds") if name in node.spec}
        resolve = partial(tools.resolve_with, own)
        call = ports.Call(key, StepType.TOOL, ref, job.request, resolve, idempotency_key=job.idempotency_key)
    else:
        return await children.call_child(journal, key, ref, job.request)
    return await ports.call(journal, call)


def cancel_children(journal: Journal, prefix: str = "") -> None:
    if child_ids := [step.child_id for step in journal.open_steps(prefix) if step.child_id]:
        control.cancel_children(journal.run, child_ids)


def _close(journal: Journal, stop: Stop) -> Outcome:
    """Cancels the open steps and child runs under a stop's key. Call it once none is in flight."""
    cause = f"the node {stop.error.details['node']}" if "node" in stop.error.details else "the run"
    reason = SoitError(Code.CANCELED, f"It was not finished, since {cause} failed.")
    finish.close_calls(journal, reason, Status.CANCELED, stop.key)
    cancel_children(journal, stop.key)
    if (wait := children.collect_all(journal, Status.CANCELED, stop.key)) is not None:
        raise wait
    # A run may fail with a call in doubt, but it must not continue until that is resolved.
    if stop.key and (call_id := _in_doubt_under(journal, stop.key)):
        raise Suspended(Status.PAUSED, {"kind": "tool_call", "id": call_id, "reason": "in_doubt"})
    return Outcome()


def _in_doubt_under(journal: Journal, prefix: str) -> str:
    for step in (step for step in list(journal.steps.values()) if step.key.startswith(prefix)):
        if step.status == Status.PAUSED:
            return step.tool_call.id
        if step.error and step.child is not None and (call := open_doubts(step.child).first()):
            return call.id
    return ""
