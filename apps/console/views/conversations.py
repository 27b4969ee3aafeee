from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render

from apps.agents.models import KIND as AGENT
from apps.ledger.access import readings
from apps.ledger.access.withholding import withhold
from apps.ledger.models import Run, Thread
from apps.ledger.statuses import FAILURES
from apps.observe.runs import conversations, transcript
from apps.tenancy.actors import Actor
from apps.tenancy.pages import actor_of

PAGE_SIZE = 50
_LISTED_FAILURES = 5
#: A page that opens at a run starts this many runs before it.
_LEAD_IN = 3


def index(request: HttpRequest) -> HttpResponse:
    actor, chats = actor_of(request), request.GET.get("kind") == "chats"
    threads = conversations.visible_threads(actor, chats=chats)
    if before := request.GET.get("before"):
        threads = threads.filter(id__lt=before)
    found = list(threads.order_by("-id")[: PAGE_SIZE + 1])
    context = {
        "chats": chats,
        "conversations": conversations.summarise_threads(actor, found[:PAGE_SIZE]),
        "older": found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None,
    }
    return render(request, "console/conversations.html", context)


def detail(request: HttpRequest, thread_id: str) -> HttpResponse:
    actor = actor_of(request)
    is_chat = Thread.objects.filter(id=thread_id).exclude(subject=None).exists()
    conversation = conversations.find(actor, thread_id, chats=is_chat)
    runs = conversations.runs_in(actor, [conversation.thread])
    page, failed = _page_of(runs, request.GET), runs.filter(status__in=FAILURES)
    turns = Q(mode=AGENT) | Q(chain__isnull=False)
    skipped = runs.filter(id__lt=page[0].id).count()
    context = {
        "conversation": conversation,
        "tokens": conversations.tokens_in(actor, conversation.thread),
        "failure_count": failed.count(),
        "failures": _with_readable_errors(actor, list(failed.order_by("-id")[:_LISTED_FAILURES])),
        "last_turn": runs.filter(turns).exclude(ended_at=None).order_by("id").last(),
        "turns": transcript.of_conversation(actor, page),
        "first": skipped + 1,
        "last": skipped + len(page),
        "earlier": page[0].id if skipped else None,
        "later": page[-1].id if skipped + len(page) < conversation.runs else None,
    }
    return render(request, "console/conversation.html", context)


def _page_of(runs: QuerySet[Run], query: QueryDict) -> list[Run]:
    """The runs `after` or `before` one, those `at` one, the `latest`, or else the first."""
    if "before" in query or "latest" in query:
        older = runs.filter(id__lt=query["before"]) if "before" in query else runs
        found = list(older.order_by("-id")[:PAGE_SIZE])[::-1]
    else:
        after = query.get("after", "")
        if at := query.get("at"):
            ids = runs.filter(id__lt=at).order_by("-id").values_list("id", flat=True)
            after = next(iter(ids[_LEAD_IN : _LEAD_IN + 1]), "")
        found = list(runs.filter(id__gt=after).order_by("id")[:PAGE_SIZE])
    return found or list(runs.order_by("id")[:PAGE_SIZE])


def _with_readable_errors(actor: Actor, runs: list[Run]) -> list[Run]:
    withhold(*set(runs) - set(readings.opened(actor, runs, readings.Via.RUN)))
    return runs
