"""What people thought of a run's answer."""

from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.drf.serializers import Prose, Strict, validated
from apps.core.errors import Code, SoitError
from apps.ledger.models import Feedback, Run
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

#: The most ratings that one person may give one run.
MOST = 20


class FeedbackSerializer(Strict):
    rating = serializers.ChoiceField([1, -1])
    comment = Prose(max_length=2000, allow_blank=True, default="")


def require_to_rate(actor: Actor, run: Run) -> None:
    if run.principal_id == actor.user_id:
        actor.require_scope(Action.RUN)
    elif not actor.can(Action.INTERVENE):
        raise SoitError(Code.FORBIDDEN, "Only its principal, an admin or an owner may rate a run.")


@transaction.atomic
def give(actor: Actor, run: Run, data: Any, scrub: Callable[[str], str]) -> Feedback:
    """`scrub` takes the workspace's secrets out of a text."""
    require_to_rate(actor, run)
    values = validated(FeedbackSerializer, data)
    run = Run.objects.select_for_update(no_key=True).get(id=run.id)
    if not run.has_ended:
        raise SoitError(Code.CONFLICT, f"The run is {run.status}. Rate it once it has ended.")
    if run.erased_at and values["comment"]:
        message = "This run's content has been erased, so it keeps no comment. Send the rating alone."
        raise SoitError(Code.CONFLICT, message, {"field": "comment"})
    if run.feedback.filter(author_id=actor.user_id).count() >= MOST:
        raise SoitError(Code.CONFLICT, f"You have rated this run {MOST} times. The last rating stands.")
    row = run.feedback.create(
        rating=values["rating"], comment=scrub(values["comment"]), author_id=actor.user_id, author=actor.email
    )
    audit.event(actor, "run.rated", run, {"rating": row.rating}, run_id=run.id).save()
    return row


def latest_ratings() -> QuerySet[Feedback]:
    """Returns each person's latest rating of each run."""
    newer = Feedback.objects.filter(
        run=OuterRef("run"), author_id=OuterRef("author_id"), id__gt=OuterRef("id")
    )
    return Feedback.objects.exclude(Exists(newer))
