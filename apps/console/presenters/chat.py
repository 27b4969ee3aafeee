"""What the chat page and the agent editor show of a chat."""

from collections import Counter
from typing import Any

from django.urls import reverse

from apps.console.confirmations import Confirmation
from apps.core.data.text import clip
from apps.core.errors import Code
from apps.ledger.access.runs import visible_runs
from apps.ledger.actions import chats, reruns, threads
from apps.ledger.actions.doubts import visible_calls
from apps.ledger.models import TRIAL, Run, StepType, Thread
from apps.llm.failures import error_in
from apps.llm.models import Model, Provider
from apps.llm.response_fields import object_of
from apps.observe.runs.details import ShownStep, show_run
from apps.observe.runs.transcript import Call
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

SHOWN_RUNS = 30
LONGEST_REASON = 600


def is_with_draft(thread: Thread) -> bool:
    return thread.runs.filter(version__number=TRIAL).exists()


def url_of(thread: Thread) -> str:
    page = "console:agent" if is_with_draft(thread) else "console:chat"
    return f"{reverse(page, args=[str(thread.subject)])}?thread={thread.id}"


def exchanges_of(actor: Actor, thread: Thread | None) -> dict[str, Any]:
    if thread is None:
        return {"thread": None, "exchanges": []}
    standing = visible_runs(actor).filter(thread=thread, id__in=threads.standing_runs(thread).values("id"))
    runs = list(standing.order_by("-id")[: SHOWN_RUNS + 1])
    return {
        "thread": thread,
        "exchanges": [show_run(actor, run) for run in reversed(runs[:SHOWN_RUNS])],
        "has_earlier": len(runs) > SHOWN_RUNS,
    }


def providers_reason(actor: Actor, item: ShownStep | Call) -> str:
    """The provider's own words for a model call's failure, or "" if it gave none that this reader should get.

    Words about the request are for whoever made it. Any others may name the account, its balance or part of
    its key, so they are not for the user role, nor for a workspace that only borrows its tenant's provider.
    """
    if item.step.type != StepType.MODEL or not item.step.error_code:
        return ""
    details = object_of(object_of(item.output).get("details"))
    body = details.get("body")
    is_about_the_request = details.get("request_at_fault") or item.step.error_code == Code.CONTEXT_EXCEEDED
    # Otherwise the body is a piece of an answer.
    is_an_error = is_about_the_request or "status" in details or "error" in object_of(body)
    if not (body and is_an_error):
        return ""
    if not is_about_the_request and not (actor.can(Action.READ) and _is_on_own_providers(item.step.target)):
        return ""
    return clip(" ".join(error_in(body)["message"].split()), LONGEST_REASON)


def _is_on_own_providers(ref: str) -> bool:
    if (model := Model.lookup(ref.removeprefix("model:"))) is None or model.offer or model.provider.offer:
        return False
    pooled = Provider.objects.filter(name__in=[one["provider"] for one in model.deployments])
    return not pooled.exclude(offer="").exists()


def of_repeating_writes(actor: Actor, run: Run) -> Confirmation:
    writes = reruns.writes_for_message(run)
    visible = set(visible_calls(actor).filter(id__in=[call.id for call in writes]))
    return Confirmation(
        "Answer again, and maybe repeat its changes?",
        "Regenerate, and allow repeats",
        "The agent made these changes for this message. They are not undone. It will not remember them, "
        "so it may make them a second time. To avoid that, send a new message instead.",
        dict(Counter(call.tool if call in visible else "Calls of a restricted agent" for call in writes)),
    )


def of_deleting(thread: Thread) -> Confirmation:
    open_runs = list(chats.open_runs(thread))
    summary = (
        "It leaves your history for good, and cannot be continued. What was said and done stays in the "
        "workspace's record under Runs, where owners, admins and auditors can read it, until retention or "
        "an erasure removes it."
    )
    if open_runs:
        summary += " Its unfinished answer is canceled, and any approval that it waits for is withdrawn."
    return Confirmation("Delete this chat?", "Delete the chat", summary, runs=open_runs)
