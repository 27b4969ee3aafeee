"""What an owner can do about the outbox."""

from django.db import transaction
from django.db.models.functions import Now

from apps.audit import services as audit
from apps.core.errors import Code, SoitError
from apps.outbox.models import Delivery
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action


@transaction.atomic
def send_again(actor: Actor, delivery: Delivery) -> Delivery:
    """Gives a dead letter a fresh set of attempts."""
    actor.require(Action.GOVERN)
    dead = Delivery.objects.filter(id=delivery.id, status=Delivery.State.DEAD)
    if not dead.update(status=Delivery.State.PENDING, attempts=0, due_at=Now()):
        raise SoitError(Code.CONFLICT, "Only a dead letter can be sent again, and this is not one.")
    audit.record(actor, "delivery.sent_again", delivery, {"event_id": delivery.event_id})
    return Delivery.objects.get(id=delivery.id)
