"""Logic shared by the console's and the portal's pages for calls in doubt and for approvals."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest

from apps.approvals import services as approvals
from apps.console.forms.runs import ResolveForm
from apps.core.errors import Code, Invalid, SoitError
from apps.core.form_errors import message_for_a_page
from apps.ledger.actions.doubts import find_call
from apps.ledger.models import Resolution
from apps.observe.runs.approvals import show_approvals
from apps.observe.runs.calls import show_calls
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action


def resolve_or_show(request: HttpRequest, call_id: str) -> dict[str, Any] | None:
    """Resolves a call in doubt and returns None, or else returns the context of `tool_call.html`."""
    actor = actor_of(request)
    call = find_call(actor, call_id)
    form = ResolveForm(actor, call, request.POST if request.method == "POST" else None)
    if form.is_bound:
        actor.require(Action.INTERVENE)
        if form.submit():
            messages.success(request, f"Your answer is recorded. {_what_follows(form.result)}")
            return None
    return {"shown": show_calls(actor, [find_call(actor, call_id)], whole=True)[0], "form": form}


def decide_or_show(request: HttpRequest, approval_id: str) -> dict[str, Any] | None:
    """Returns the context of `approval.html`, or None after a posted decision, even a refused one."""
    actor = actor_of(request)
    approval = approvals.find(actor, approval_id)
    if request.method != "POST":
        return {"shown": show_approvals(actor, [approval])[0]}
    if (decision := request.POST.get("decision")) not in ("approve", "reject"):
        raise Invalid({"decision": "Use one of: approve, reject."})
    try:
        note = {"note": request.POST.get("note", "")}
        decided = approvals.decide(actor, approval, note, approves=decision == "approve")
    except SoitError as error:
        if error.code is Code.FORBIDDEN:
            raise
        messages.error(request, message_for_a_page(error))
    else:
        messages.success(request, approvals.receipt_for(decided))
    return None


def _what_follows(resolution: Resolution) -> str:
    run = resolution.tool_call.run
    if run.has_ended:
        return "Its run has ended, and stays as it is."
    return "The run goes on once it is resumed." if run.halt else "The run goes on."
