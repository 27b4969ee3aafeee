from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apps.console import confirmations
from apps.console.confirmations import Confirmation
from apps.knowledge import memory
from apps.tenancy.pages import actor_of

PAGE_SIZE = 200


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    if request.method == "POST":
        if "everything" in request.POST or "note" in request.POST:
            _erase(request, request.POST.get("note"))
        return redirect("console:memory")
    notes = memory.own_notes(actor).order_by("-id")
    found = list(
        (notes.filter(id__lt=before) if (before := request.GET.get("before")) else notes)[: PAGE_SIZE + 1]
    )
    older = found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None
    return render(request, "console/memory.html", {"notes": found[:PAGE_SIZE], "older": older})


def _erase(request: HttpRequest, note_id: str | None) -> None:
    actor = actor_of(request)
    question = "Erase all of your notes?" if note_id is None else "Erase this note?"
    counts = {"Notes": memory.own_notes(actor).count() if note_id is None else 1}
    asked = Confirmation(question, "Erase", "No agent recalls an erased note. This cannot be undone.", counts)
    confirmations.carry_out(request, asked, lambda: memory.erase(actor, note_id), back=request.path)
    messages.success(request, "Erased.")
