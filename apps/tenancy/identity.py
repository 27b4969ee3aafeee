"""From a credential to an actor, in one read that also brings the workspace's revision."""

from dataclasses import dataclass

from django.db.models import Q, QuerySet

from apps.accounts.models import User, live_sign_ins
from apps.accounts.services import signed_out
from apps.accounts.tokens import sign_in_named_by
from apps.core.errors import Code, SoitError, not_found
from apps.core.scope import unscoped
from apps.core.tokens import hash_token
from apps.tenancy.actors import Actor
from apps.tenancy.models import ApiKey, Membership

KEY_PREFIX = "soit"


@dataclass(frozen=True)
class Credential:
    """A live sign-in or key. `actor` is None if its user is not a member of the workspace asked for."""

    user: User
    actor: Actor | None
    sign_in_id: str = ""
    workspace_asked: str = ""

    def require_actor(self) -> Actor:
        if self.actor is not None:
            return self.actor
        if self.workspace_asked:
            raise not_found("workspace", self.workspace_asked)
        raise SoitError(Code.FORBIDDEN, "You are not a member of any workspace. Ask an owner to invite you.")


def from_authorization(header: str, workspace: str = "") -> Credential:
    scheme, _, token = header.strip().partition(" ")
    token = token.strip()
    if scheme.lower() != "bearer" or not token:
        raise SoitError(Code.UNAUTHORIZED, "Send the token or key as 'Authorization: Bearer <token>'.")
    if not token.startswith(f"{KEY_PREFIX}_"):
        return from_sign_in(sign_in_named_by(token), workspace)
    actor = _key_holder(Q(key_hash=hash_token(token)))
    if actor is None:
        raise SoitError(Code.UNAUTHORIZED, "This API key is unknown, expired or revoked. Create a new one.")
    matches = workspace in ("", actor.workspace.id, actor.workspace.name)
    return Credential(actor.membership.user, actor if matches else None, workspace_asked=workspace)


def from_sign_in(sign_in_id: str, workspace: str = "") -> Credential:
    """`workspace` is a name or an id. Of several that fit, the oldest membership wins."""
    sign_in = live_sign_ins().filter(id=sign_in_id)
    memberships = _memberships().filter(user_id__in=sign_in.values("user_id"))
    if workspace:
        memberships = memberships.filter(Q(workspace_id=workspace) | Q(workspace__name=workspace))
    with unscoped():
        membership = memberships.first()
    if membership is not None:
        return Credential(membership.user, Actor(membership, sign_in_id=sign_in_id), sign_in_id, workspace)
    if (row := sign_in.select_related("user").first()) is None:
        raise signed_out()
    return Credential(row.user, None, sign_in_id, workspace)


def present_actor(user_id: str, api_key_id: str = "") -> Actor | None:
    """A run's principal in the workspace in scope, as they stand now. Signing out does not stop a run."""
    if api_key_id:
        return _key_holder(Q(id=api_key_id))
    membership = _memberships().filter(user_id=user_id).first()
    return None if membership is None else Actor(membership)


def actor_behind(user_id: str, api_key_id: str) -> Actor | None:
    """As `present_actor`. A key that was rotated, and not revoked, hands its runs on to its successor."""
    if (actor := present_actor(user_id, api_key_id)) is not None or not api_key_id:
        return actor
    line = ApiKey.objects.filter(id=api_key_id, revoked_at=None).values("line")
    successor = ApiKey.objects.filter(line__in=line, id__gt=api_key_id).order_by("id").last()
    return present_actor(user_id, successor.id) if successor else None


def recheck(actor: Actor) -> Actor | None:
    """For what outlasts a request, such as a stream: the same credential, read again."""
    if not actor.sign_in_id:
        return present_actor(actor.user_id, actor.api_key_id)
    try:
        return from_sign_in(actor.sign_in_id, actor.workspace.id).actor
    except SoitError:
        return None


def memberships_of(user_id: str) -> list[Membership]:
    with unscoped():
        return list(_memberships().filter(user_id=user_id).select_related("workspace__tenant"))


def _memberships() -> QuerySet[Membership]:
    return Membership.objects.filter(user__is_active=True).select_related("user", "workspace").order_by("id")


def _key_holder(which: Q) -> Actor | None:
    keys = ApiKey.objects.filter(which, holder__user__is_active=True)
    with unscoped():
        key = keys.select_related("holder__user", "holder__workspace").first()
    return Actor(key.holder, key) if key and key.is_live else None
