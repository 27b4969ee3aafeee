"""Creates and revokes API keys."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from rest_framework import serializers

from apps.accounts.models import User
from apps.audit import services as audit
from apps.core.crypto.tokens import hash_token, new_token
from apps.core.drf.serializers import Strict, validated
from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.core.scope import in_workspace, unscoped
from apps.tenancy.actors import Actor
from apps.tenancy.cost_centers import CostCenter, CostCenterChange, require_may_assign
from apps.tenancy.definitions import Reference
from apps.tenancy.identity import KEY_PREFIX
from apps.tenancy.models import ApiKey, Membership, ServiceAccount
from apps.tenancy.roles import Action, Role, Scope

#: Each ends something else that acts as a person without a sign-in, when a reset revokes their keys.
ended_with_keys: list[Callable[[User, audit.Author], None]] = []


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
    service_account = Reference(
        ServiceAccount, default=None, allow_null=True, help_text="Its holder. By default, yourself."
    )
    cost_center = CostCenter(default="", help_text="In place of its holder's. Only an admin may give one.")


class Rotation(Strict):
    overlap_seconds = serializers.IntegerField(
        min_value=0, max_value=30 * 86400, default=0, help_text="How long the old key goes on working."
    )


def visible_keys(actor: Actor) -> QuerySet[ApiKey]:
    keys = ApiKey.objects.select_related("holder__user", "holder__service_account")
    return keys if actor.can(Action.AUDIT) else keys.filter(holder=actor.membership)


def find_key(actor: Actor, key_id: str) -> ApiKey:
    if (key := visible_keys(actor).filter(id=key_id).first()) is None:
        raise not_found("API key", key_id)
    return key


@transaction.atomic
def create_key(actor: Actor, data: Any) -> tuple[ApiKey, str]:
    """Returns the row and the key itself, which is not kept."""
    actor.require(Action.SELF_SERVICE)
    if actor.api_key and not actor.is_from_the_tenant:
        # Otherwise a stolen key could outlive its expiry, its limits and its revocation.
        raise SoitError(Code.FORBIDDEN, "A key cannot create keys. Sign in to create one.")
    values = validated(NewApiKey, data)
    if account := values.pop("service_account"):
        actor.require(Action.MANAGE_MEMBERS)
        values["service_account"] = account.name
    elif actor.is_from_the_tenant:
        raise Invalid({"service_account": "A tenant makes keys only for service accounts. Name one."})
    if values["cost_center"]:
        require_may_assign(actor)
    key, token = _issue(
        actor,
        account.member if account else actor.membership,
        name=values["name"],
        scopes=sorted(set(values["scopes"])),
        allowed_models=values["allowed_models"],
        allowed_tools=values["allowed_tools"],
        cost_center=values["cost_center"],
        expires_at=timezone.now() + timedelta(days=values["expires_in_days"]),
    )
    audit.record(actor, "api_key.created", key, values)
    return key, token


@transaction.atomic
def change_key(actor: Actor, key: ApiKey, data: Any) -> ApiKey:
    """Sets the cost centre of a key, and of the others in its chain of rotations."""
    require_may_assign(actor)
    values = validated(CostCenterChange, data)
    actor.workspace.lock()
    key = find_key(actor, key.id)
    if (name := values.get("cost_center", key.cost_center)) != key.cost_center:
        audit.record(actor, "api_key.cost_center_changed", key, {"from": key.cost_center, "to": name})
        ApiKey.objects.filter(line=key.line).update(cost_center=name)
        key.cost_center = name
    return key


@transaction.atomic
def rotate_key(actor: Actor, old: ApiKey, data: Any) -> tuple[ApiKey, str]:
    """Replaces a key. The new key keeps the old key's name, limits, lifetime and spend."""
    actor.require(Action.SELF_SERVICE)
    if not _is_theirs_to_rotate(actor, old):
        message = "Only a key's holder may rotate it, or an admin a service account's, and not with a key."
        raise SoitError(Code.FORBIDDEN, message)
    values, now = validated(Rotation, data), timezone.now()
    actor.workspace.lock()
    old = find_key(actor, old.id)
    if ApiKey.objects.filter(line=old.line).latest("id") != old or not old.is_live:
        raise SoitError(Code.CONFLICT, "This key has ended, or has already been rotated.")
    kept = {
        name: getattr(old, name)
        for name in ("name", "line", "scopes", "allowed_models", "allowed_tools", "cost_center")
    }
    key, token = _issue(actor, old.holder, **kept, expires_at=now + (old.expires_at - old.created_at))
    old.expires_at = min(old.expires_at, now + timedelta(seconds=values["overlap_seconds"]))
    old.save(update_fields=["expires_at"])
    audit.record(actor, "api_key.rotated", old, {**values, "new_key_id": key.id})
    return key, token


def callers_behind(user_id: str, api_key_id: str) -> set[str]:
    """The ids of the users whose own act this is: its principal, and the maker of a service account's key."""
    if not api_key_id:
        return {user_id}
    makers = ApiKey.objects.filter(id=api_key_id).exclude(maker_id="")
    return {user_id, *makers.values_list("maker_id", flat=True)}


def may_rotate(actor: Actor, key: ApiKey) -> bool:
    successors = ApiKey.objects.filter(line=key.line, id__gt=key.id)
    return key.is_live and _is_theirs_to_rotate(actor, key) and not successors.exists()


def _is_theirs_to_rotate(actor: Actor, key: ApiKey) -> bool:
    is_theirs = key.holder_id == actor.membership.id
    return not actor.api_key and (
        is_theirs or (key.holder.user.is_service and actor.can(Action.MANAGE_MEMBERS))
    )


def _issue(actor: Actor, holder: Membership, **fields: Any) -> tuple[ApiKey, str]:
    token = new_token(KEY_PREFIX)
    key = ApiKey(holder=holder, key_hash=hash_token(token), hint=token[: len(KEY_PREFIX) + 5], **fields)
    key.line = key.line or key.id
    key.maker_id = actor.user_id if holder.user.is_service else ""
    key.save(force_insert=True)
    # A budget may name this key, so the snapshots must be reloaded.
    actor.workspace.raise_revision()
    actor.require_live_sign_in()
    return key, token


@transaction.atomic
def revoke_key(actor: Actor, key: ApiKey) -> None:
    """The audit event lists the members whom the key let in, who stay."""
    mine = key.holder_id == actor.membership.id and actor.api_key_id in ("", key.id)
    actor.require(Action.READ_OWN if mine else Action.MANAGE_MEMBERS)
    if key.holder.role == Role.OWNER and actor.role != Role.OWNER:
        raise SoitError(Code.FORBIDDEN, "Only an owner may revoke an owner's key.")
    _revoke(actor, key)


def admitted_by(key: ApiKey) -> QuerySet[Membership]:
    """The members whom this key, or another in its chain of rotations, invited or mapped a group for."""
    return Membership.of_people().filter(admitted_by_key=key.line).order_by("id")


def groups_mapped_by(key: ApiKey) -> list[str]:
    """The identity provider's groups that have a role because of this key, and go on letting people in."""
    lines = key.workspace.groups_mapped_by_keys
    return [one["group"] for one in key.workspace.sso_mappings if lines.get(one["group"]) == key.line]


def live_keys_of(user: User) -> list[ApiKey]:
    """The user's own keys, in every workspace."""
    with unscoped():
        return list(ApiKey.objects.filter(holder__user=user, revoked_at=None, expires_at__gt=timezone.now()))


def revoke_keys_of(user: User, *, by: audit.Author) -> None:
    _revoke_everywhere(by, live_keys_of(user))
    for end in ended_with_keys:
        end(user, by)


def revoke_keys_made_by(user: User, *, by: audit.Author) -> None:
    """Revokes the service accounts' keys that the user made, and has therefore seen."""
    with unscoped():
        made = list(ApiKey.objects.filter(maker_id=user.id, revoked_at=None, expires_at__gt=timezone.now()))
    _revoke_everywhere(by, made)


def _revoke_everywhere(author: audit.Author, keys: list[ApiKey]) -> None:
    for key in keys:
        with in_workspace(key.workspace_id):
            _revoke(author, key)


def _revoke(author: audit.Author, key: ApiKey) -> None:
    if ApiKey.objects.filter(id=key.id, revoked_at=None).update(revoked_at=timezone.now()):
        # The update has waited for any invitation that was being accepted, so the list is whole.
        admitted = [member.user.email for member in admitted_by(key)]
        audit.record(author, "api_key.revoked", key, {"admitted": admitted} if admitted else {})
