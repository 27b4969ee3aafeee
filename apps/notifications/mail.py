"""Notification mail: who receives each event, the topics that a member has muted, and sending."""

from typing import Any

from django.conf import settings
from django.db import transaction
from rest_framework import serializers

from apps.accounts.models import SERVICE_DOMAIN
from apps.approvals import services as approvals
from apps.approvals.models import Approval
from apps.approvals.requirements import Person
from apps.core.drf.serializers import Distinct, Strict, validated
from apps.core.errors import Code, SoitError
from apps.ledger.access import readings
from apps.notifications.arguments import NOT_ALL_SHOWN
from apps.notifications.messages import REQUESTED, TOPIC_OF, Message, message_for, should_notify
from apps.notifications.models import NEWS, Preference
from apps.outbox.consumers import Event
from apps.outbox.mail import send_mail
from apps.tenancy.actors import Actor
from apps.tenancy.identity import present_actor
from apps.tenancy.models import Membership
from apps.tenancy.roles import Action, Role


class PreferenceSerializer(Strict):
    muted = Distinct(child=serializers.ChoiceField(NEWS), default=list)


def muted_by(actor: Actor) -> list[str]:
    preference = Preference.objects.filter(member=actor.membership).first()
    return list(preference.muted) if preference else []


@transaction.atomic
def mute(actor: Actor, data: Any) -> None:
    actor.require(Action.SELF_SERVICE)
    if actor.api_key:
        raise SoitError(Code.FORBIDDEN, "A key cannot silence its holder's mail. Sign in to change this.")
    Preference.objects.update_or_create(
        member=actor.membership, defaults=validated(PreferenceSerializer, data)
    )


def recipients(event_type: str, data: dict[str, Any]) -> list[str]:
    """Returns the membership ids of the people who should get mail about this event."""
    if settings.SOIT_MAIL is None or TOPIC_OF[event_type] not in NEWS or not should_notify(event_type, data):
        return []
    muting = [row.member_id for row in Preference.objects.all() if TOPIC_OF[event_type] in row.muted]
    approval = Approval.objects.get(id=data["approval_id"]) if event_type == REQUESTED else None
    users = [person.user_id for person in approvals.everyone() if _is_for(person, event_type, data, approval)]
    return list(
        Membership.objects.filter(user_id__in=users).exclude(id__in=muting).values_list("id", flat=True)
    )


def _is_for(person: Person, event_type: str, data: dict[str, Any], approval: Approval | None) -> bool:
    is_owner_or_admin = person.role in (Role.OWNER, Role.ADMIN)
    if approval is not None:
        return bool(approvals.rules_for(person, approval))
    if event_type == "release.review_requested":
        authors = data.get("authors", [data["principal"]])
        return person.role in data["reviewer_roles"] and person.email not in authors
    if event_type == "release.ended":
        return bool(person.email == data["principal"])
    if event_type.endswith(".decided"):
        return person.email == data.get("principal", data.get("asked_by")) != data["decided_by"]
    if event_type == "input.requested":
        # A service account reads no mail, so owners and admins are asked in its place.
        return (
            is_owner_or_admin
            if data["principal"].endswith(SERVICE_DOMAIN)
            else person.email == data["principal"]
        )
    if event_type.startswith(("run.", "schedule.")):
        return is_owner_or_admin or person.email == data["principal"]
    return is_owner_or_admin or person.email == data.get("member")


def send(event: Event) -> None:
    if (member := Membership.objects.filter(id=event.addressee).select_related("user").first()) is None:
        return
    message = message_for(event)
    arguments = _arguments_for(member, message, event) if message.arguments.values else ""
    choices = f"{settings.SOIT_PUBLIC_URL}/console/notifications/?workspace={event.workspace_id}"
    send_mail(
        member.user.email,
        f"[{message.workspace}] {message.text}",
        f"{message.text}.\n\n{arguments}{message.url}\n\nTo choose what you are told of: {choices}\n",
        f"{event.id}.{member.id}",
    )


def _arguments_for(member: Membership, message: Message, event: Event) -> str:
    """A paragraph of the mail, unless the member has stopped being an approver since it was queued."""
    actor, approval = present_actor(member.user_id), Approval.objects.get(id=event.data["approval_id"])
    if actor is None or not approvals.is_named(approvals.person_of(actor), approval):
        return ""
    readings.record(actor, [approval.run], readings.Via.MAIL)
    lines = "".join(f"{one.label}: {one.value}\n" for one in message.arguments.values)
    return f"{lines}\n" if message.arguments.is_complete else f"{lines}\n{NOT_ALL_SHOWN}\n\n"
