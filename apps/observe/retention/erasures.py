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
    """Makes one pass over an erasure, yielding after each batch. Runs still needed wait for the next pass."""
    waiting, after = 0, ""
    theirs = Run.objects.filter(_run_filter(erasure), depth=0, created_at__lte=erasure.created_at).order_by(
        "id"
    )
    while root_ids := list(theirs.filter(id__gt=after).values_list("id", flat=True)[:BATCH]):
        after = root_ids[-1]
        for batch in bounded(_with_reruns(root_ids)):
            if Run.objects.filter(id__in=batch, erased_at=None).exists():
                eraser.erase_content(batch, erasure.id, timezone.now(), partial(_count, erasure))
            # Retention does not delete notes, so runs that it has already erased may still have some.
            Note.objects.filter(step__run__in=still_needed.runs_of(batch).exclude(erased_at=None)).delete()
            yield
        # Look for reruns again: a replay may have started just before its source was erased.
        waiting += Run.objects.filter(id__in=_with_reruns(root_ids), erased_at=None).count()
    with transaction.atomic():
        unfinished = Erasure.objects.filter(id=erasure.id, finished_at=None)
        if (
            unfinished.update(waiting_runs=waiting, finished_at=None if waiting else timezone.now())
            and not waiting
        ):
            audit.record(audit.SYSTEM, "erasure.finished", erasure, {"runs": find(erasure.id).erased_runs})


def _count(erasure: Erasure, runs: QuerySet[Run]) -> None:
    Erasure.objects.filter(id=erasure.id).update(erased_runs=F("erased_runs") + runs.count())


def _run_filter(erasure: Erasure) -> Q:
    if erasure.run_id:
        return Q(id=erasure.run_id)
    if erasure.member_id:
        # An earlier account of theirs may have had the same address.
        return Q(principal_id=erasure.member_id) | Q(principal=normalise_email(erasure.member))
    return Q(end_user=erasure.end_user)


def _with_reruns(root_ids: list[str]) -> list[str]:
    """Adds the runs' retries and replays, whoever started them, since they contain copied content."""
    found, level = set(root_ids), set(root_ids)
    while level:
        made = Run.objects.filter(source__in=still_needed.runs_of(level))
        level = set(made.values_list(Coalesce("root_id", "id"), flat=True)) - found
        found |= level
    return sorted(found)


def _principal(given: str) -> str:
    """Returns the user id for an address or an id, even of someone who has left or closed their account."""
    email = normalise_email(given)
    users = User.objects.filter(Q(email=email) | Q(id=given)).values("id")
    found = (
        Membership.objects.filter(Q(user__in=users) | Q(id=given)).values_list("user_id", flat=True).first()
    )
    runs = Run.objects.filter(Q(principal=email) | Q(principal_id=given))
    if not (found := found or runs.values_list("principal_id", flat=True).first()):
        raise Invalid({"member": "This is no member, and has no run here. Check the address."})
    return str(found)
