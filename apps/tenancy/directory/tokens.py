"""The bearer tokens with which an identity provider calls /scim/v2."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from rest_framework import serializers

from apps.accounts import sessions
from apps.accounts.models import User
from apps.audit import services as audit
from apps.core.crypto.tokens import hash_token, new_token
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Code, SoitError, not_found
from apps.core.scope import in_workspace, unscoped
from apps.tenancy.actors import Actor
from apps.tenancy.directory import lookup
from apps.tenancy.directory.changes import changing
from apps.tenancy.levels import Level
from apps.tenancy.models import ScimToken
from apps.tenancy.roles import Action

PREFIX = "soitscim"


class NewScimToken(Strict):
    name = serializers.CharField(max_length=100)
    expires_in_days = serializers.IntegerField(
        min_value=1,
        max_value=3650,
        default=None,
        allow_null=True,
        help_text="Without it, the token works until it is revoked.",
    )


@transaction.atomic
def create(actor: Actor, data: Any) -> tuple[ScimToken, str]:
    """Returns the row and the token itself, which is not kept."""
    Level.TENANT.require(actor.workspace)
    actor.require(Action.MANAGE_MEMBERS)
    if actor.api_key:
        # Otherwise a stolen key could outlive its expiry and its revocation.
        raise SoitError(Code.FORBIDDEN, "A key cannot create a SCIM token. Sign in to create one.")
    values, secret = validated(NewScimToken, data), new_token(PREFIX)
    days = values["expires_in_days"]
    token = ScimToken.objects.create(
        name=values["name"],
        token_hash=hash_token(secret),
        hint=secret[: len(PREFIX) + 5],
        maker=actor.membership.user,
        expires_at=days and timezone.now() + timedelta(days=days),
    )
    actor.require_live_sign_in()
    audit.record(actor, "scim_token.created", token, values)
    return token, secret


def find(token_id: str) -> ScimToken:
    if (token := ScimToken.objects.filter(id=token_id).first()) is None:
        raise not_found("SCIM token", token_id)
    return token


@transaction.atomic
def revoke(actor: Actor, token: ScimToken) -> None:
    actor.require(Action.MANAGE_MEMBERS)
    _revoke(actor, token)


def revoke_made_by(user: User, author: audit.Author) -> None:
    """For the takeover of an account, whose earlier holder has seen its tokens."""
    with unscoped():
        made = list(live().filter(maker=user))
    for token in made:
        with in_workspace(token.workspace_id):
            _revoke(author, token)


def revoke_all(by: audit.Author) -> None:
    for token in live():
        _revoke(by, token)


def live() -> QuerySet[ScimToken]:
    return ScimToken.objects.filter(Q(expires_at=None) | Q(expires_at__gt=timezone.now()), revoked_at=None)


def secret_in(authorization: str) -> str:
    """The SCIM token in an Authorization header, or "" if it has none."""
    scheme, _, secret = authorization.strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" and secret.strip().startswith(f"{PREFIX}_") else ""


def authenticate(authorization: str) -> ScimToken:
    with unscoped():
        found = live().filter(token_hash=hash_token(secret_in(authorization)))
        if (token := found.select_related("workspace__tenant", "maker").first()) is None:
            message = (
                "Send a SCIM token that has not expired or been revoked, as 'Authorization: Bearer <token>'. "
                "A tenant's admin creates one under Admin > SCIM tokens."
            )
            raise SoitError(Code.UNAUTHORIZED, message)
        if token.last_used_at is None or token.last_used_at < timezone.now() - sessions.NOTED_EVERY:
            found.update(last_used_at=timezone.now())
    return token


@contextmanager
def changing_with(token: ScimToken) -> Iterator[None]:
    """As `changing`. A token outlasts its maker, who has seen it, so it may not bring them back."""
    with changing(token.workspace.tenant):
        before = _groups_of_deactivated_maker(token)
        yield
        if before is None:
            return
        if (after := _groups_of_deactivated_maker(token)) is None or after - before:
            message = (
                f"This token was made by {token.maker.email}, who is deactivated, so it cannot bring them "
                "back or put them in a group. Replace it under Admin > SCIM tokens."
            )
            raise SoitError(Code.FORBIDDEN, message)


def _groups_of_deactivated_maker(token: ScimToken) -> set[str] | None:
    """None unless they are deactivated."""
    entry = lookup.entries_of(token.workspace_id, [token.maker]).get(token.maker_id)
    return None if entry is None or entry.is_active else set(entry.places.values_list("group_id", flat=True))


def base_url() -> str:
    return f"{settings.SOIT_PUBLIC_URL}/scim/v2"


def author(token: ScimToken) -> audit.Person:
    return audit.Person(token.id, f"scim:{token.name}")


def _revoke(by: audit.Author, token: ScimToken) -> None:
    if ScimToken.objects.filter(id=token.id, revoked_at=None).update(revoked_at=timezone.now()):
        audit.record(by, "scim_token.revoked", token)
