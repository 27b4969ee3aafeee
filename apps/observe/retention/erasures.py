"""Requests to erase one run's content, or one person's."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone
from rest_framework import serializers

from apps.accounts.models import User, normalise_email
from apps.audit import services as audit
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Invalid, not_found
from apps.knowledge.models import Note
from apps.ledger.access.runs import find_run
from apps.ledger.models import Run
from apps.observe.models import Erasure
from apps.observe.retention import eraser, still_needed
from apps.observe.retention.batches import BATCH, bounded
from apps.tenancy.actors import Actor
from apps.tenancy.models import Membership
from apps.tenancy.roles import Action


class ErasureSerializer(Strict):
    id = serializers.CharField(read_only=True)
    run_id = serializers.CharField(max_length=40, default="", allow_blank=True)
    member = serializers.CharField(
        max_length=254, default="", allow_blank=True, help_text="An address, or a user's id."
    )
    end_user = serializers.CharField(max_length=256, default="", allow_blank=True)
    status = serializers.ChoiceField(["queued", "waiting", "done"], read_only=True)
    erased_runs = serializers.IntegerField(read_only=True)
    waiting_runs = serializers.IntegerField(
        read_only=True, help_text="They are erased once nothing needs them."
    )
    asked_by = serializers.CharField(read_only=True)
    created_at = serializers.DateTimeField(read_only=True)
    finished_at = serializers.DateTimeField(read_only=True, allow_null=True)


@transaction.atomic
def ask(actor: Actor, data: Any) -> Erasure:
    actor.require(Action.GOVERN)
    values = validated(ErasureSerializer, data)
    if sum(map(bool, values.values())) != 1:
        raise Invalid({"": "Give exactly one of run_id, member and end_user."})
    erasure = Erasure(asked_by=actor.email, **values)
    if erasure.run_id and (root_id := find_run(actor, erasure.run_id).root_id):
        raise Invalid({"run_id": f"The runs above it hold what it was asked and answered. Erase {root_id}."})
    if erasure.member:
        erasure.member_id = _principal(erasure.member)
    erasure.save(force_insert=True)
    audit.record(
        actor, "erasure.requested", erasure, {name: value for name, value in values.items() if value}
    )
    return erasure


def find(erasure_id: str) -> Erasure:
    if (erasure := Erasure.objects.filter(id=erasure_id).first()) is None:
        raise not_found("erasure", erasure_id)
    return erasure


def carry_out(erasure: Erasure) -> Iterator[None]:
    """One pass, which yields after each batch. What is still needed waits for the next."""
    waiting, after = 0, ""
    theirs = Run.objects.filter(_which(erasure), depth=0, created_at__lte=erasure.created_at).order_by("id")
    while tops := list(theirs.filter(id__gt=after).values_list("id", flat=True)[:BATCH]):
        after = tops[-1]
        for some in bounded(_with_reruns(tops)):
            if Run.objects.filter(id__in=some, erased_at=None).exists():
                eraser.erase_content(some, erasure.id, timezone.now(), partial(_count, erasure))
            # Retention leaves notes alone, so those of runs that it has erased are still there.
            Note.objects.filter(step__run__in=still_needed.runs_of(some).exclude(erased_at=None)).delete()
            yield
        # Looked for again: a replay may have begun just before its source was erased.
        waiting += Run.objects.filter(id__in=_with_reruns(tops), erased_at=None).count()
    with transaction.atomic():
        going_on = Erasure.objects.filter(id=erasure.id, finished_at=None)
        if (
            going_on.update(waiting_runs=waiting, finished_at=None if waiting else timezone.now())
            and not waiting
        ):
            audit.record(audit.SYSTEM, "erasure.finished", erasure, {"runs": find(erasure.id).erased_runs})


def _count(erasure: Erasure, runs: QuerySet[Run]) -> None:
    Erasure.objects.filter(id=erasure.id).update(erased_runs=F("erased_runs") + runs.count())


def _which(erasure: Erasure) -> Q:
    if erasure.run_id:
        return Q(id=erasure.run_id)
    if erasure.member_id:
        # An earlier account of theirs may have had the same address.
        return Q(principal_id=erasure.member_id) | Q(principal=normalise_email(erasure.member))
    return Q(end_user=erasure.end_user)


def _with_reruns(tops: list[str]) -> list[str]:
    """A retry or a replay holds a copy of what its source held, whoever asked for it."""
    found, level = set(tops), set(tops)
    while level:
        made = Run.objects.filter(source__in=still_needed.runs_of(level))
        level = set(made.values_list(Coalesce("root_id", "id"), flat=True)) - found
        found |= level
    return sorted(found)


def _principal(given: str) -> str:
    """Also someone who has left the workspace, or closed their account."""
    email = normalise_email(given)
    users = User.objects.filter(Q(email=email) | Q(id=given)).values("id")
    found = (
        Membership.objects.filter(Q(user__in=users) | Q(id=given)).values_list("user_id", flat=True).first()
    )
    runs = Run.objects.filter(Q(principal=email) | Q(principal_id=given))
    if not (found := found or runs.values_list("principal_id", flat=True).first()):
        raise Invalid({"member": "This is no member, and has no run here. Check the address."})
    return str(found)
