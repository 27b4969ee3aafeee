"""Creates and revokes API keys."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.errors import Code, SoitError, not_found
from apps.core.serializers import Strict, validated
from apps.core.tokens import hash_token, new_token
from apps.tenancy.actors import Actor
from apps.tenancy.identity import KEY_PREFIX
from apps.tenancy.models import ApiKey
from apps.tenancy.roles import Action, Role, Scope


class NewApiKey(Strict):
    name = serializers.CharField(max_length=100)
    scopes = serializers.ListField(child=serializers.ChoiceField(Scope.values), min_length=1)
    expires_in_days = serializers.IntegerField(min_value=1, max_value=365)
    allowed_models = serializers.ListField(
        child=serializers.CharField(max_length=100),
        max_length=500,
        default=None,
        allow_null=True,
        help_text="Names or patterns. Without the field the key is not limited; an empty list allows none.",
    )
    allowed_tools = serializers.ListField(
        child=serializers.RegexField(
            r"[:*]", max_length=200, error_messages={"invalid": "Give a ref, such as tool:http:refund."}
        ),
        max_length=500,
        default=None,
        allow_null=True,
        help_text="Refs or patterns, such as tool:http:*.",
    )


def visible_keys(actor: Actor) -> QuerySet[ApiKey]:
    keys = ApiKey.objects.select_related("holder__user")
    return keys if actor.can(Action.AUDIT) else keys.filter(holder=actor.membership)


def find_key(actor: Actor, key_id: str) -> ApiKey:
    if (key := visible_keys(actor).filter(id=key_id).first()) is None:
        raise not_found("API key", key_id)
    return key


@transaction.atomic
def create_key(actor: Actor, data: Any) -> tuple[ApiKey, str]:
    """Returns the row and the key itself, which is not kept."""
    actor.require(Action.READ)
    if actor.api_key:
        # Otherwise a stolen key could outlive its expiry, its limits and its revocation.
        raise SoitError(Code.FORBIDDEN, "A key cannot create keys. Sign in to create one.")
    values = validated(NewApiKey, data)
    token = new_token(KEY_PREFIX)
    key = ApiKey.objects.create(
        holder=actor.membership,
        name=values["name"],
        key_hash=hash_token(token),
        hint=token[: len(KEY_PREFIX) + 5],
        scopes=sorted(set(values["scopes"])),
        allowed_models=values["allowed_models"],
        allowed_tools=values["allowed_tools"],
        expires_at=timezone.now() + timedelta(days=values["expires_in_days"]),
    )
    audit.record(actor, "api_key.created", key, values)
    return key, token


@transaction.atomic
def revoke_key(actor: Actor, key: ApiKey) -> None:
    mine = key.holder_id == actor.membership.id and actor.api_key_id in ("", key.id)
    actor.require(Action.READ_OWN if mine else Action.MANAGE_MEMBERS)
    if key.holder.role == Role.OWNER and actor.role != Role.OWNER:
        raise SoitError(Code.FORBIDDEN, "Only an owner may revoke an owner's key.")
    if ApiKey.objects.filter(id=key.id, revoked_at=None).update(revoked_at=timezone.now()):
        audit.record(actor, "api_key.revoked", key)
