"""A person's own chats, which are their threads with agents: finding, renaming and deleting them."""

from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Code, SoitError, not_found
from apps.ledger.access.runs import visible_runs, within_reach
from apps.ledger.actions import control
from apps.ledger.models import Run, Thread
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

MAX_TITLE = 120


class TitleSerializer(Strict):
    title = serializers.CharField(
        max_length=MAX_TITLE, allow_blank=True, help_text="If empty, the chat goes by its first message."
    )


def own_chats(actor: Actor) -> QuerySet[Thread]:
    """The actor's chats that are not deleted."""
    threads = Thread.objects.filter(
        Exists(visible_runs(actor).filter(thread=OuterRef("id"))),
        principal_id=actor.user_id,
        subject__isnull=False,
        deleted_at=None,
    )
    runs = Run.objects.filter(thread=OuterRef("id"))
    if reach := within_reach(actor):
        # A key that reads only its own runs must not learn the title of what another began.
        threads = threads.exclude(Exists(runs.exclude(reach)))
    return threads


def find(actor: Actor, thread_id: str) -> Thread:
    if (thread := own_chats(actor).select_related("subject").filter(id=thread_id).first()) is None:
        raise not_found("chat", thread_id)
    return thread


@transaction.atomic
def rename(actor: Actor, thread: Thread, data: Any, scrub: Callable[[str], str]) -> None:
    """`scrub` takes the workspace's secrets out of a text."""
    actor.require_scope(Action.RUN)
    title = " ".join(scrub(validated(TitleSerializer, data)["title"]).split())
    # An erasure takes the same lock, so no title arrives after it.
    locked = lock(actor, thread)
    if title and not locked.runs.filter(erased_at=None).exists():
        message = "This chat's content has been erased, so it keeps no title."
        raise SoitError(Code.CONFLICT, message, {"field": "title"})
    if title != locked.title:
        Thread.objects.filter(id=thread.id).update(title=title)
        audit.record(actor, "chat.renamed", thread)
    thread.title = title


@transaction.atomic
def delete(actor: Actor, thread: Thread) -> list[str]:
    """Takes a chat out of its owner's history for good. Its runs stay in the ledger.

    Returns the ids of the open runs that this canceled.
    """
    actor.require_scope(Action.RUN)
    # Runs are locked before their thread. Look again afterwards, for a message that came in between.
    canceled = _cancel_open_runs(actor, thread)
    lock(actor, thread)
    canceled += _cancel_open_runs(actor, thread)
    # A name that a program chose is free again, and starts a new thread.
    Thread.objects.filter(id=thread.id).update(deleted_at=timezone.now(), title="", name=thread.id)
    audit.record(actor, "chat.deleted", thread, {"canceled_runs": canceled})
    return canceled


def open_runs(thread: Thread) -> QuerySet[Run]:
    assert thread.subject is not None
    return control.open_runs_of(thread.subject).filter(thread=thread)


def _cancel_open_runs(actor: Actor, thread: Thread) -> list[str]:
    run_ids = list(open_runs(thread).values_list("id", flat=True))
    for run_id in run_ids:
        control.withdraw(run_id, by=actor)
    return run_ids


def lock(actor: Actor, thread: Thread) -> Thread:
    """Locks a chat's open runs and then its thread, and returns the thread as it is now."""
    list(thread.runs.filter(ended_at=None).select_for_update(no_key=True).order_by("id").values_list("id"))
    own = Thread.objects.filter(id=thread.id, principal_id=actor.user_id, deleted_at=None)
    if (locked := own.select_for_update(no_key=True).first()) is None:
        raise not_found("chat", thread.id)
    return locked
