"""Template tags about runs, and about what waits for a person's decision."""

from typing import Any

from django import template
from django.db.models import QuerySet
from django.urls import reverse
from django.utils.html import format_html

from apps.approvals.models import Approval
from apps.approvals.services import visible_approvals
from apps.console import menu
from apps.console.forms.from_schema import SchemaForm
from apps.evals import releases
from apps.ledger.access import rights
from apps.ledger.access.runs import passes, require_to_control, require_to_rerun, visible_runs
from apps.ledger.actions import control, feedback, reruns
from apps.ledger.actions.doubts import in_tree_of, open_in, visible_calls
from apps.ledger.models import Level, Origin, Run, Step, Subject, ToolCall
from apps.ledger.statuses import CUT_SHORT, Status
from apps.observe.runs.approvals import ShownApproval, count_to_approve, show_approvals
from apps.policy import host_requests
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action
from apps.tools.questions import Asked

register = template.Library()


@register.simple_tag
def count_in_doubt(actor: Actor) -> int:
    return visible_calls(actor).filter(status=ToolCall.State.IN_DOUBT).count()


@register.filter
def runs_something(actor: Actor) -> bool:
    return rights.may_run_any(actor)


@register.filter
def may_run(actor: Actor, subject: Subject) -> bool:
    return rights.may(actor, subject, Level.RUN)


@register.filter
def may_edit(actor: Actor, subject: Subject | None) -> bool:
    return rights.may(actor, subject, Level.EDIT) if subject else actor.can(Action.BUILD)


@register.filter
def open_doubts(run: Run, actor: Actor) -> QuerySet[ToolCall]:
    return open_in(actor, run)


@register.simple_tag(takes_context=True)
def run_link(context: Any, run_id: str, *words: object) -> str:
    """Links to a run, or gives plain text if the reader may not see the run."""
    actor, text = context["actor"], "".join(map(str, words))
    sees_all = actor.can(Action.READ) and not rights.hidden_from(actor)
    if not sees_all and not visible_runs(actor).filter(id=run_id).exists():
        return text
    return format_html('<a href="{}">{}</a>', reverse("console:run", args=[run_id]), text)


@register.filter
def its_retry(run: Run) -> Run | None:
    may_have_one = run.has_ended and run.status != Status.SUCCEEDED
    return run.successors.filter(origin=Origin.RETRY).first() if may_have_one else None


@register.filter
def actions_for(run: Run, actor: Actor) -> list[str]:
    """Returns the actions that the actor could successfully take on the run now."""
    if run.has_ended:
        if (
            run.erased_at
            or not passes(require_to_rerun, actor, run)
            or (run.subject and run.subject.deleted_at)
        ):
            return []
        may_retry = (
            run.error and passes(require_to_control, actor, run) and reruns.obstacle_to_retry(run) is None
        )
        return (["retry"] if may_retry else []) + (["replay"] if reruns.can_be_replayed(run) else [])
    if not control.may_control(actor, run) or run.halt in CUT_SHORT:
        return []
    if run.is_direct:
        return ["cancel"]
    is_paused = run.halt == Status.PAUSED or run.wait_reason == "paused"
    return ["resume" if is_paused else "pause", "cancel"]


@register.simple_tag
def count_pending(actor: Actor) -> int:
    """Counts the pending approvals that the actor may approve."""
    return count_to_approve(actor, list(_pending(actor)[:100]))


@register.simple_tag
def console_menu(actor: Actor, page: str) -> list[dict[str, Any]]:
    waiting = {"approvals": count_pending(actor), "doubts": count_in_doubt(actor)}
    if actor.can(Action.READ):
        waiting["releases"] = len(releases.awaiting(actor))
    return menu.groups(actor, page, waiting)


@register.filter
def pending_approvals(run: Run, actor: Actor) -> list[ShownApproval]:
    return [] if run.has_ended else show_approvals(actor, list(_pending(actor).filter(in_tree_of(run.id))))


@register.filter
def answer_form(asked: Asked) -> SchemaForm:
    form = SchemaForm(asked.schema, None, lambda given: None, "input")
    form.auto_id = f"{asked.question.id}_%s"
    return form


@register.filter
def may_try_changes(actor: Actor, run: Run) -> bool:
    return reruns.may_try_changes(actor, run)


@register.filter
def may_answer(actor: Actor, run: Run) -> bool:
    return passes(require_to_control, actor, run)


@register.filter
def askable_host(step: Step) -> str:
    return entry[0] if (entry := host_requests.entry_for(step)) else ""


@register.filter
def may_rate(actor: Actor, run: Run) -> bool:
    return run.has_ended and not run.is_run_by_its_client and passes(feedback.require_to_rate, actor, run)


def _pending(actor: Actor) -> QuerySet[Approval]:
    return visible_approvals(actor).filter(Approval.having(Approval.State.PENDING)).order_by("id")
