from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from apps.ledger.access.runs import visible_runs
from apps.observe.runs import conversations
from apps.observe.runs.details import show_runs
from apps.tenancy.pages import actor_of

PAGE_SIZE = 50


def index(request: HttpRequest) -> HttpResponse:
    actor = actor_of(request)
    threads = conversations.visible_threads(actor)
    if before := request.GET.get("before"):
        threads = threads.filter(id__lt=before)
    found = list(threads.order_by("-id")[: PAGE_SIZE + 1])
    context = {
        "conversations": conversations.summarise_threads(actor, found[:PAGE_SIZE]),
        "older": found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None,
    }
    return render(request, "console/conversations.html", context)


def detail(request: HttpRequest, thread_id: str) -> HttpResponse:
    actor = actor_of(request)
    conversation = conversations.find(actor, thread_id)
    runs = visible_runs(actor).filter(conversation=conversation.thread, id__gt=request.GET.get("after", ""))
    found = list(runs.order_by("id")[: PAGE_SIZE + 1])
    context = {
        "conversation": conversation,
        "turns": conversations.turns_of(actor, show_runs(actor, found[:PAGE_SIZE], opens_artifacts=True)),
        "later": found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None,
    }
    return render(request, "console/conversation.html", context)
