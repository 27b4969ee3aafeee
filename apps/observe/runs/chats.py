"""A person's history of chats, for both the API and the console."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet, Subquery
from rest_framework import serializers

from apps.core.data.redaction import redact
from apps.core.errors import Invalid
from apps.ledger.actions import chats
from apps.ledger.models import TRIAL, Run, Thread
from apps.observe.index import search
from apps.observe.models import RunIndex
from apps.tenancy.actors import Actor

#: A search decrypts this many titles, and takes this many matching runs, from the newest.
MOST_SEARCHED = 2_000


@dataclass(frozen=True)
class Chat:
    thread: Thread
    #: The start of its first message that has not been erased.
    opening: str
    last_message_at: datetime

    @property
    def label(self) -> str:
        return redact(self.thread.title) or self.opening


class ChatQuery(serializers.Serializer[Any]):
    agent = serializers.CharField(max_length=64, default="", allow_blank=True, help_text="An agent's name.")
    q = serializers.CharField(
        max_length=200,
        default="",
        allow_blank=True,
        help_text="Words that are all in a chat's title, or all in one of its messages and its answer.",
    )


class ChatSerializer(serializers.Serializer[Any]):
    id = serializers.CharField(source="thread.id")
    thread_id = serializers.CharField(source="thread.name", help_text="GET /runs?thread_id= takes this.")
    agent = serializers.CharField(source="thread.subject.name")
    title = serializers.CharField(source="thread.title", help_text="Empty until it is renamed.")
    opening = serializers.CharField(help_text="The start of its first message.")
    created_at = serializers.DateTimeField(source="thread.created_at")
    last_message_at = serializers.DateTimeField()


def history(actor: Actor, *, agent: str = "", q: str = "") -> QuerySet[Thread]:
    """The actor's chats with published agents, without those whose content is all erased."""
    has_content = Exists(_readable().filter(thread=OuterRef("id")))
    is_with_draft = Exists(Run.objects.filter(thread=OuterRef("id"), version__number=TRIAL))
    threads = chats.own_chats(actor).filter(has_content, ~is_with_draft, subject__deleted_at=None)
    if agent:
        threads = threads.filter(subject__name=agent)
    return (_matching(actor, threads, q) if q.strip() else threads).select_related("subject")


def summarise(threads: Sequence[Thread]) -> list[Chat]:
    runs = Run.objects.filter(thread=OuterRef("id"))
    rows = Thread.objects.filter(id__in=[thread.id for thread in threads]).values_list(
        "id",
        Subquery(_readable().filter(thread=OuterRef("id")).order_by("id").values("input_summary")[:1]),
        Subquery(runs.order_by("-id").values("created_at")[:1]),
    )
    found = {thread_id: (redact(opening or ""), last) for thread_id, opening, last in rows}
    return [Chat(thread, *found[thread.id]) for thread in threads if thread.id in found]


def _readable() -> QuerySet[Run]:
    return Run.objects.filter(erased_at=None, is_withheld=False)


def _matching(actor: Actor, threads: QuerySet[Thread], q: str) -> QuerySet[Thread]:
    words = q.casefold().split()
    titles = threads.exclude(title="").order_by("-id").values_list("id", "title")[:MOST_SEARCHED]
    by_title = [one for one, title in titles if all(word in title.casefold() for word in words)]
    try:
        hits = search.hits_for(actor, RunIndex.objects.first(), q, only_own=True)
    except Invalid:
        # The index has only words and numbers. A title may have anything.
        return threads.filter(id__in=by_title)
    run_ids = search.newest_among(hits, _readable().filter(thread__in=threads.values("id")), MOST_SEARCHED)
    by_text = Run.objects.filter(id__in=run_ids).values_list("thread_id", flat=True)
    return threads.filter(id__in={*by_title, *by_text})
