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
from apps.core.data.text import storable
from apps.core.errors import not_found
from apps.ledger.access.runs import visible_runs
from apps.ledger.models import CostEntry, StepType, Thread, ToolCall
from apps.llm.protocols import protocol_of
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.observe.runs.calls import ShownCall, show_calls
from apps.observe.runs.details import ShownRun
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


@dataclass(frozen=True)
class Turn:
    """One run of a conversation. For a model call, it has only the messages that the call added."""

    shown: ShownRun
    asked: str = ""
    answer: str = ""
    wanted_tools: Sequence[str] = ()
    is_chat: bool = False
    #: For a tool call that the client ran.
    call: ShownCall | None = None


def visible_threads(actor: Actor) -> QuerySet[Thread]:
    return Thread.objects.filter(
        Exists(visible_runs(actor).filter(conversation=OuterRef("id"))), subject=None
    )


def find(actor: Actor, thread_id: str) -> Conversation:
    for conversation in summarise_threads(actor, list(visible_threads(actor).filter(id=thread_id))):
        return conversation
    raise not_found("conversation", thread_id)


def summarise_threads(actor: Actor, threads: Sequence[Thread]) -> list[Conversation]:
    runs = visible_runs(actor).filter(conversation__in=threads)
    counted = runs.values("conversation_id").annotate(
        by=Max("principal"),
        total=Count("id"),
        models=Count("id", filter=Q(mode=StepType.MODEL)),
        tools=Count("id", filter=Q(mode=StepType.TOOL)),
        tainted=Count("id", filter=Q(untrusted=True)),
        last=Max("created_at"),
    )
    costs = CostEntry.objects.filter(Q(run__in=runs) | Q(run__root__in=runs))
    priced = costs.values(thread=Coalesce("run__root__conversation_id", "run__conversation_id")).annotate(
        total=Sum("amount"), unknown=Count("id", filter=Q(amount=None))
    )
    amounts = {row["thread"]: None if row["unknown"] else _as_text(row["total"]) for row in priced}
    rows = {row["conversation_id"]: row for row in counted}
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


def turns_of(actor: Actor, shown: Sequence[ShownRun]) -> list[Turn]:
    own = ToolCall.objects.filter(run__in=[one.run for one in shown if one.run.is_run_by_its_client])
    calls = {one.run.id: one for one in show_calls(actor, list(own.select_related("step", "run")))}
    return [Turn(one, call=calls[one.run.id]) if one.run.id in calls else _turn_of(one) for one in shown]


def _turn_of(shown: ShownRun) -> Turn:
    if (protocol := protocol_of(shown.input)) is None:
        return Turn(shown)
    turns = protocol.turns(shown.input)
    last = protocol.view(next(reversed(objects_of(turns)), {}))
    asked = text_of(turns) or (last.text if last.role == "user" else "")
    answer, tools = protocol.text_and_tool_names(object_of(shown.output))
    return Turn(shown, asked, answer, list(map(storable, tools)), is_chat=True)


def _as_text(amount: Decimal) -> str:
    return money.as_text(money.rounded(Decimal(amount)))
