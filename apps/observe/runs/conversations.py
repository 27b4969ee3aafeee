"""The calls that continue one another, or that a program gave one name, as one reader may see them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db.models import Count, Exists, Max, OuterRef, Q, QuerySet, Sum
from django.db.models.functions import Coalesce
from rest_framework import serializers

from apps.core.data import money
from apps.core.errors import not_found
from apps.ledger.access.runs import visible_runs
from apps.ledger.models import CostEntry, Run, StepType, Thread
from apps.observe.runs import totals
from apps.tenancy.actors import Actor


@dataclass(frozen=True)
class Conversation:
    thread: Thread
    principal: str
    runs: int
    model_calls: int
    tool_calls: int
    untrusted: bool
    last_call_at: datetime
    #: Includes the cost of the agents that it called. None if any price is unknown.
    cost: str | None


class ConversationSerializer(serializers.Serializer[Any]):
    id = serializers.CharField(source="thread.id")
    name = serializers.CharField(source="thread.label", help_text="GET /runs?thread_id= takes this.")
    principal = serializers.CharField()
    runs = serializers.IntegerField()
    model_calls = serializers.IntegerField()
    tool_calls = serializers.IntegerField()
    untrusted = serializers.BooleanField()
    cost = serializers.CharField(allow_null=True)
    created_at = serializers.DateTimeField(source="thread.created_at")
    last_call_at = serializers.DateTimeField()


def visible_threads(actor: Actor, *, chats: bool = False) -> QuerySet[Thread]:
    """The conversations of outside programs or, with `chats`, those with SOIT's own agents."""
    has_runs = Exists(visible_runs(actor).filter(**{_link(chats): OuterRef("id")}))
    return Thread.objects.filter(has_runs, subject__isnull=not chats).select_related("subject")


def find(actor: Actor, thread_id: str, *, chats: bool = False) -> Conversation:
    found = list(visible_threads(actor, chats=chats).filter(id=thread_id))
    for conversation in summarise_threads(actor, found):
        return conversation
    raise not_found("conversation", thread_id)


def runs_in(actor: Actor, threads: Sequence[Thread]) -> QuerySet[Run]:
    """The threads are all chats, or none is."""
    return visible_runs(actor).filter(**{f"{_link(_are_chats(threads))}__in": [one.id for one in threads]})


def tokens_in(actor: Actor, thread: Thread) -> dict[str, int]:
    return totals.tokens_of(list(_costs_of(runs_in(actor, [thread])).only("quantities", "source_kind")))


def summarise_threads(actor: Actor, threads: Sequence[Thread]) -> list[Conversation]:
    runs, link = runs_in(actor, threads), _link(_are_chats(threads))
    counted = runs.values(link).annotate(
        by=Max("principal"),
        total=Count("id"),
        models=Count("id", filter=Q(mode=StepType.MODEL)),
        tools=Count("id", filter=Q(mode=StepType.TOOL)),
        tainted=Count("id", filter=Q(untrusted=True)),
        last=Max("created_at"),
    )
    priced = (
        _costs_of(runs)
        .values(thread=Coalesce(f"run__root__{link}", f"run__{link}"))
        .annotate(total=Sum("amount"), unknown=Count("id", filter=Q(amount=None)))
    )
    amounts = {row["thread"]: None if row["unknown"] else _as_text(row["total"]) for row in priced}
    rows = {row[link]: row for row in counted}
    return [
        Conversation(
            thread,
            row["by"],
            row["total"],
            row["models"],
            row["tools"],
            thread.untrusted or bool(row["tainted"]),
            row["last"],
            amounts.get(thread.id, "0"),
        )
        for thread in threads
        if (row := rows.get(thread.id))
    ]


def _are_chats(threads: Sequence[Thread]) -> bool:
    return any(thread.subject_id for thread in threads)


def _link(chats: bool) -> str:
    return "thread_id" if chats else "conversation_id"


def _costs_of(runs: QuerySet[Run]) -> QuerySet[CostEntry]:
    """With their children's. It takes a union, because with OR either database reads every cost."""
    children = Run.objects.filter(root__in=runs).values("id")
    return CostEntry.objects.filter(run__in=runs.order_by().values("id").union(children, all=True))


def _as_text(amount: Decimal) -> str:
    return money.as_text(money.rounded(Decimal(amount)))
