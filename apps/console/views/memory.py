from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from apps.knowledge import memory
from apps.tenancy.pages import actor_of

PAGE_SIZE = 200


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    if request.method == "POST":
        if "everything" in request.POST or "note" in request.POST:
            memory.erase(actor, request.POST.get("note"))
            messages.success(request, "Erased.")
        return redirect("console:memory")
    notes = memory.own_notes(actor).order_by("-id")
    found = list(
        (notes.filter(id__lt=before) if (before := request.GET.get("before")) else notes)[: PAGE_SIZE + 1]
    )
    older = found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None
    return render(request, "console/memory.html", {"notes": found[:PAGE_SIZE], "older": older})
