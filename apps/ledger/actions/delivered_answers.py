"""Keeps a model's answer as its client got it, when the gates took a tool call out of it."""

from typing import Any

from django.db import transaction

from apps.ledger.models import DeliveredAnswer, Run
from apps.ledger.storage import content
from apps.ledger.storage.content import Contents


@transaction.atomic
def keep(run: Run, answer: Any, answer_digest: int | None) -> Any:
    """Returns the answer that stands, which is an earlier one if a repeat of the request got there first."""
    run = Run.objects.select_for_update(no_key=True).get(id=run.id)
    if run.erased_at:
        raise run.erased()
    if (earlier := find(run)) is not None:
        return earlier
    DeliveredAnswer.objects.create(run=run, digest=content.save(run, answer, "delivered-answer"))
    # The conversation's next turn will repeat this answer, and not the model's own.
    Run.objects.filter(id=run.id).update(answer_digest=answer_digest)
    return answer


def find(run: Run) -> Any:
    """None if the client got the model's own answer, or has had none."""
    digest = DeliveredAnswer.objects.filter(run=run).values_list("digest", flat=True).first()
    return digest and Contents([run], [digest]).value(run.id, digest)
