from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme

from apps.approvals.models import Approval
from apps.approvals.services import visible_approvals
from apps.console.decision_pages import decide_or_show
from apps.observe.runs.approvals import show_approvals
from apps.tenancy.pages import actor_of

PAGE_SIZE = 50


def index(request: HttpRequest) -> HttpResponse:
    actor, asked = actor_of(request), request.GET.get("status", "")
    status = asked if asked in Approval.State.values else Approval.State.PENDING.value
    approvals = visible_approvals(actor).filter(Approval.having(status))
    if before := request.GET.get("before"):
        approvals = approvals.filter(id__lt=before)
    found = list(approvals.order_by("-id")[: PAGE_SIZE + 1])
    context = {
        "approvals": show_approvals(actor, found[:PAGE_SIZE]),
        "older": found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None,
        "status": status,
        "statuses": Approval.State.choices,
    }
    return render(request, "console/approvals.html", context)


def detail(request: HttpRequest, approval_id: str) -> HttpResponse:
    if (context := decide_or_show(request, approval_id)) is not None:
        return render(request, "console/approval.html", context)
    back = request.POST.get("next", "")
    is_ours = (
        back.startswith("/console/") and back.isprintable() and url_has_allowed_host_and_scheme(back, None)
    )
    return redirect(back if is_ours else request.path)
