from smtplib import SMTPException
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend
from django.db import transaction
from rest_framework import serializers

from apps.approvals import services as approvals
from apps.approvals.models import Approval
from apps.approvals.requirements import Person
from apps.core import loop
from apps.core.errors import Code, SoitError
from apps.core.serializers import Distinct, Strict, validated
from apps.notifications.messages import TOPIC_OF, is_worth_telling, message_for
from apps.notifications.models import Preference, Topic
from apps.outbox.consumers import DeliveryFailed, Event
from apps.tenancy.actors import Actor
from apps.tenancy.models import Membership
from apps.tenancy.roles import Action, Role

TIMEOUT_SECONDS = 20


class PreferenceSerializer(Strict):
    muted = Distinct(child=serializers.ChoiceField(Topic.values), default=list)


def muted_by(actor: Actor) -> list[str]:
    preference = Preference.objects.filter(member=actor.membership).first()
    return list(preference.muted) if preference else []


@transaction.atomic
def mute(actor: Actor, data: Any) -> None:
    actor.require(Action.READ)
    if actor.api_key:
        raise SoitError(Code.FORBIDDEN, "A key cannot silence its holder's mail. Sign in to change this.")
    Preference.objects.update_or_create(
        member=actor.membership, defaults=validated(PreferenceSerializer, data)
    )


def recipients(event_type: str, data: dict[str, Any]) -> list[str]:
    """Their memberships' ids."""
    if settings.SOIT_MAIL is None or not is_worth_telling(event_type, data):
        return []
    muting = [row.member_id for row in Preference.objects.all() if TOPIC_OF[event_type] in row.muted]
    approval = Approval.objects.get(id=data["approval_id"]) if event_type == "approval.requested" else None
    users = [person.user_id for person in approvals.everyone() if _is_for(person, event_type, data, approval)]
    return list(
        Membership.objects.filter(user_id__in=users).exclude(id__in=muting).values_list("id", flat=True)
    )


def _is_for(person: Person, event_type: str, data: dict[str, Any], approval: Approval | None) -> bool:
    governs = person.role in (Role.OWNER, Role.ADMIN)
    if approval is not None:
        return bool(approvals.rules_for(person, approval))
    if event_type.endswith(".decided"):
        return person.email == data.get("principal", data.get("asked_by")) != data["decided_by"]
    if event_type.startswith("run."):
        return governs or person.email == data["principal"]
    return governs or person.email == data.get("member")


def send(event: Event) -> None:
    if (member := Membership.objects.filter(id=event.addressee).select_related("user").first()) is None:
        return
    if settings.SOIT_MAIL is None:
        raise DeliveryFailed("The clock has no SOIT_EMAIL_URL. The operator can give it the same settings.")
    message, host = message_for(event), urlsplit(settings.SOIT_PUBLIC_URL).hostname
    loop.release_connection()
    choices = f"{settings.SOIT_PUBLIC_URL}/console/notifications/?workspace={event.workspace_id}"
    mail = EmailMessage(
        " ".join(f"[{message.workspace}] {message.text}".split()),
        f"{message.text}.\n\n{message.url}\n\nTo choose what you are told of: {choices}\n",
        settings.SOIT_MAIL["sender"] or f"soit@{host}",
        [member.user.email],
        headers={"Message-ID": f"<{event.id}.{member.id}@{host}>", "Auto-Submitted": "auto-generated"},
        connection=EmailBackend(**settings.SOIT_MAIL["server"], timeout=TIMEOUT_SECONDS),
    )
    try:
        mail.send()
    except (SMTPException, OSError) as error:
        raise DeliveryFailed(f"The mail server did not take it: {type(error).__name__}.") from error
