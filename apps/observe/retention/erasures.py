"""Requests to erase one run's content, or one person's."""

import secrets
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
from apps.ledger import copies
from apps.ledger.access.runs import find_run
from apps.ledger.actions import handovers
from apps.ledger.labels import pseudonym
from apps.ledger.models import Run
from apps.observe.models import Erasure
from apps.observe.retention import eraser, labels, near_matches, parts, still_needed
from apps.observe.retention.batches import BATCH, bounded
from apps.policy import counters
from apps.tenancy import submissions
from apps.tenancy.actors import Actor
from apps.tenancy.models import Membership
from apps.tenancy.roles import Action

#: The most runs that an erasure names, of those that it waits for or had to leave.
MOST_EXAMPLES = 20


class _Count(serializers.IntegerField):
    def __init__(self, **kwargs: Any) -> None:
        self.key = kwargs.pop("key")
        super().__init__(read_only=True, source="counts", **kwargs)

    def to_representation(self, value: Any) -> int:
        return int(value.get(self.key, 0))


class ErasureSerializer(Strict):
    id = serializers.CharField(read_only=True)
    run_id = serializers.CharField(max_length=40, default="", allow_blank=True)
    member = serializers.CharField(
        max_length=254, default="", allow_blank=True, help_text="An address, or a user's id."
    )
    end_user = serializers.CharField(
        max_length=256, default="", allow_blank=True, help_text="Once it is done, their pseudonym."
    )
    status = serializers.ChoiceField(["queued", "waiting", "done"], read_only=True)
    erased_runs = serializers.IntegerField(read_only=True)
    erased_labels = _Count(key="labels", help_text="How many runs lost their labels and error texts.")
    erased_notes = _Count(key="notes")
    erased_cases = _Count(key="cases")
    kept_runs = _Count(
        key="kept_runs", help_text="Their labels and error texts are under an older seal, and stay."
    )
    kept_events = _Count(key="kept_events", help_text="Older audit events that quote the runs, and stay.")
    nothing_matched = serializers.BooleanField(read_only=True, help_text="It is done, and found no run.")
    near_matches = serializers.SerializerMethodField(help_text="If nothing matched, end users spelled alike.")
    waiting_runs = serializers.IntegerField(
        read_only=True, help_text="They are erased once nothing needs them."
    )
    asked_by = serializers.CharField(read_only=True)
    created_at = serializers.DateTimeField(read_only=True)
    finished_at = serializers.DateTimeField(read_only=True, allow_null=True)

    def get_near_matches(self, erasure: Erasure) -> list[str]:
        return near_matches.labels_of(erasure.examples.get("near", []))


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
    named = {name: value for name, value in values.items() if value and name != "end_user"}
    audit.record(actor, "erasure.requested", erasure, named)
    return erasure


def find(erasure_id: str) -> Erasure:
    if (erasure := Erasure.objects.filter(id=erasure_id).first()) is None:
        raise not_found("erasure", erasure_id)
    return erasure


def carry_out(erasure: Erasure) -> Iterator[None]:
    """Makes one pass over an erasure, yielding after each batch. Runs still needed wait for the next pass."""
    Erasure.objects.filter(id=erasure.id, finished_at=None, salt="").update(salt=secrets.token_hex(32))
    if (erasure := find(erasure.id)).finished_at:
        return
    whose = run_filter(erasure) & Q(created_at__lte=erasure.created_at)
    theirs, after = Run.objects.filter(whose, depth=0).order_by("id").values_list("id", flat=True), ""
    found, waiting, kept, events = set[str](), set[str](), set[str](), 0
    while root_ids := list(theirs.filter(id__gt=after)[:BATCH]):
        after = root_ids[-1]
        for batch in bounded([one for one in _with_copies(root_ids, erasure) if one not in found]):
            _erase(erasure, batch)
            found.update(batch)
            kept.update(labels.sealed_with_labels(still_needed.runs_of(batch)))
            events += labels.count_events_with_content(still_needed.runs_of(batch))
            yield
        # Look for copies again: a replay may have started just before its source was erased.
        left = Run.objects.filter(id__in=_with_copies(root_ids, erasure), labels_erased_at=None)
        waiting.update(left.values_list("id", flat=True))
    for kind in () if erasure.run_id else copies.registered:
        kind.erase_labels(whose, erasure.salt)
    if erasure.end_user and not waiting:
        counters.forget_end_user(erasure.end_user)
    near = near_matches.runs_of_similar(erasure.end_user) if erasure.end_user and not found else []
    examples = {
        "waiting": sorted(waiting)[:MOST_EXAMPLES],
        "kept": sorted(kept)[:MOST_EXAMPLES],
        "near": near,
    }
    counts = {"runs": len(found), "kept_runs": len(kept), "kept_events": events}
    _end_pass(erasure, len(waiting), counts, examples)


def _erase(erasure: Erasure, root_ids: list[str]) -> None:
    if Run.objects.filter(id__in=root_ids, erased_at=None).exists():
        eraser.erase_content(root_ids, erasure.id, timezone.now(), partial(_count_runs, erasure))
    # Retention leaves the rest, so runs that it has already erased still have it.
    erased = still_needed.runs_of(root_ids).exclude(erased_at=None)
    with transaction.atomic():
        _add(erasure, "notes", Note.objects.filter(step__run__in=erased).delete()[0])
    if ids := list(erased.filter(depth=0).values_list("id", flat=True)):
        for kind in copies.registered:
            with transaction.atomic():
                _add(erasure, "cases", kind.erase(ids))
    labels.erase(root_ids, erasure, partial(_add, erasure, "labels"))


@transaction.atomic
def _end_pass(erasure: Erasure, waiting: int, counts: dict[str, int], examples: dict[str, list[str]]) -> None:
    if (row := _locked(erasure)).finished_at:
        return
    row.waiting_runs, row.counts, row.examples = waiting, row.counts | counts, examples
    if not waiting:
        if row.end_user:
            left = pseudonym(row.end_user, row.salt) if counts["runs"] else ""
            Erasure.objects.filter(end_user=row.end_user).exclude(finished_at=None).update(end_user=left)
            row.end_user = left
        row.finished_at, row.salt = timezone.now(), ""
        audit.record(audit.SYSTEM, "erasure.finished", row, {"runs": row.erased_runs})
    row.save()
    submissions.forget_pages(row.workspace_id, row.finished_at or row.created_at)


def _locked(erasure: Erasure) -> Erasure:
    return Erasure.objects.select_for_update(no_key=True).get(id=erasure.id)


def _count_runs(erasure: Erasure, runs: QuerySet[Run]) -> None:
    Erasure.objects.filter(id=erasure.id).update(erased_runs=F("erased_runs") + runs.count())


def _add(erasure: Erasure, name: str, count: int) -> None:
    if count:
        counts = _locked(erasure).counts
        Erasure.objects.filter(id=erasure.id).update(counts={**counts, name: counts.get(name, 0) + count})


def run_filter(erasure: Erasure) -> Q:
    if erasure.run_id:
        return Q(id=erasure.run_id)
    if erasure.member_id:
        # An earlier account of theirs may have had the same address.
        return Q(principal_id=erasure.member_id) | Q(principal=normalise_email(erasure.member))
    # An earlier pass has given some of the runs the pseudonym, and their copies may still wait.
    return Q(end_user__in=[erasure.end_user, pseudonym(erasure.end_user, erasure.salt)])


def _with_copies(root_ids: list[str], erasure: Erasure) -> list[str]:
    """Adds the runs that hold copies of these runs' content, whoever started them.

    They are retries, replays, the runs of test cases and a conversation's later turns. A model's answer and
    the tool calls in it are copies of one another.
    """
    found, level = set(root_ids), set(root_ids)
    while level:
        made = Run.objects.filter(source__in=still_needed.runs_of(level))
        given = {one for kind in copies.registered for one in kind.runs_given(level)}
        given |= parts.later_turns_holding(still_needed.runs_of(level), erasure.created_at)
        given |= handovers.runs_tied_to(still_needed.runs_of(level))
        level = {*made.values_list(Coalesce("root_id", "id"), flat=True), *given} - found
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
