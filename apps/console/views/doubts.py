"""Pages for calls in doubt: writes that were sent, and whose outcome is unknown."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apps.console.decision_pages import resolve_or_show
from apps.ledger.actions.doubts import visible_calls
from apps.ledger.models import ToolCall
from apps.observe.runs.calls import show_calls
from apps.tenancy.pages import actor_of

PAGE_SIZE = 50


def index(request: HttpRequest) -> HttpResponse:
    """Lists the calls in doubt, oldest first, since those have waited longest."""
    actor = actor_of(request)
    calls = visible_calls(actor).filter(status=ToolCall.State.IN_DOUBT, id__gt=request.GET.get("after", ""))
    found = list(calls.order_by("id")[: PAGE_SIZE + 1])
    newer = found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None
    return render(
        request, "console/doubts.html", {"calls": show_calls(actor, found[:PAGE_SIZE]), "newer": newer}
    )


def detail(request: HttpRequest, call_id: str) -> HttpResponse:
    if (context := resolve_or_show(request, call_id)) is None:
        return redirect("console:doubts")
    return render(request, "console/tool_call.html", context)
