"""From a credential to an actor, in one read that also brings the workspace's revision."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db.models import F, Q, QuerySet
from django.db.models.functions import Now
from django.urls import reverse
from django.utils import timezone

from apps.accounts import sessions
from apps.accounts.models import Method, SignIn, TokenScope, User, is_live, live_sign_ins
from apps.accounts.tokens import LIMITED_PREFIX, sign_in_named_by
from apps.core.crypto.tokens import hash_token
from apps.core.db.reads import read
from apps.core.db.statements import CompiledQuery, UnscopedCompiledQuery
from apps.core.errors import Code, SoitError, not_found
from apps.core.http.request_context import client
from apps.core.loop import from_snapshots, in_database, require_a_thread
from apps.core.scope import unscoped
from apps.tenancy.actors import Actor, Audience, archived
from apps.tenancy.models import ApiKey, Membership

KEY_PREFIX = "soit"

_SIGN_IN_COLUMNS = ("method", "last_active_at", "idle_minutes")
_APP_COLUMNS = (*_SIGN_IN_COLUMNS, "id", "scope", "mcp_server")


@dataclass(frozen=True)
class Credential:
    """A live sign-in or key. `actor` is None if its user is not a member of the workspace asked for."""

    user: User
    actor: Actor | None
    #: Empty for a key and for an app's limited sign-in, which cannot act on the account.
    sign_in_id: str = ""
    workspace_asked: str = ""
    method: str = ""
    #: Read only if there is no actor.
    has_suspended_memberships: bool = False

    def require_actor(self) -> Actor:
        """Returns the actor or raises. Every entry point calls this, so none skips the sign-in policy."""
        if self.user.closes_at is not None:
            message = f"Your account is being closed. To keep it, go to {_security_page()}."
            raise SoitError(Code.FORBIDDEN, message)
        if self.actor is not None:
            if self.actor.workspace.is_archived and (self.actor.api_key or self.actor.audience):
                raise archived(self.actor.workspace, "its keys and apps' tokens are refused")
            _check_sign_in_policy(self.actor, self.method)
            return self.actor
        if self.workspace_asked:
            raise not_found("workspace", self.workspace_asked)
        if self.has_suspended_memberships:
            message = (
                f"Choose which workspaces to stay in at {_security_page()}, or with "
                "POST /api/v1/me/suspended-memberships."
            )
            raise SoitError(Code.FORBIDDEN, message)
        raise SoitError(Code.FORBIDDEN, "You are not a member of any workspace. Ask an owner to invite you.")


def from_authorization(header: str, workspace: str = "", *, path: str = "") -> Credential:
    """`path` is where the request went. Without it, no app's token is accepted."""
    if _is_limited(token := _token_in(header)):
        return _of_app(_APP_BY_TOKEN.all(hash_token(token)), workspace, path)
    if not _is_key(token):
        return from_sign_in(sign_in_named_by(token), workspace)
    return _of_key(_actor_of_key(_KEY_BY_HASH.all(hash_token(token))), workspace)


async def read_authorization(header: str, workspace: str, *, path: str) -> Credential:
    """As `from_authorization`, for the event loop."""
    if _is_limited(token := _token_in(header)):
        return await from_snapshots(_of_app, await read(_APP_BY_TOKEN, hash_token(token)), workspace, path)
    if not _is_key(token):
        return await in_database(from_authorization, header, workspace)
    return await from_snapshots(
        _of_key, _actor_of_key(await read(_KEY_BY_HASH, hash_token(token))), workspace
    )


def is_ours(token: str) -> bool:
    """Whether this looks like one of our keys, or like an app's token."""
    return _is_key(token) or _is_limited(token)


def _token_in(header: str) -> str:
    scheme, _, token = header.strip().partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise SoitError(Code.UNAUTHORIZED, "Send the token or key as 'Authorization: Bearer <token>'.")
    return token.strip()


def _is_key(token: str) -> bool:
    return token.startswith(f"{KEY_PREFIX}_")


def _is_limited(token: str) -> bool:
    return token.startswith(f"{LIMITED_PREFIX}_")


def _of_app(found: list[Any], workspace: str, path: str) -> Credential:
    if not found:
        message = "This token is unknown, expired or revoked. Refresh it, or sign in again."
        raise SoitError(Code.UNAUTHORIZED, message)
    member = found[0]
    audience = (actor := _actor_of_app(member)).audience
    assert audience is not None
    if not audience.covers(path):
        raise SoitError(Code.UNAUTHORIZED, f"This token works only at {' and '.join(audience.roots)}.")
    sessions.note_use(member.its_id, member.its_last_active_at, member.its_idle_minutes)
    _note_use(member.user)
    matches = not workspace or actor.workspace.answers_to(workspace)
    return Credential(
        member.user, actor if matches else None, workspace_asked=workspace, method=member.its_method
    )


def _actor_of_app(member: Any) -> Actor:
    return Actor(member, sign_in_id=member.its_id, audience=Audience(member.its_scope, member.its_mcp_server))


def app_actors(sign_in_ids: list[str]) -> list[Actor]:
    """The actors of those limited sign-ins that still work."""
    with unscoped():
        members = list(_apps(id__in=sign_in_ids))
    return [actor for one in members if (actor := _if_meets_policy(_actor_of_app(one), one.its_method))]


def _of_key(actor: Actor | None, workspace: str) -> Credential:
    if actor is None:
        raise SoitError(Code.UNAUTHORIZED, "This API key is unknown, expired or revoked. Create a new one.")
    _note_use(actor.membership.user, actor.api_key)
    matches = not workspace or actor.workspace.answers_to(workspace)
    return Credential(actor.membership.user, actor if matches else None, workspace_asked=workspace)


def from_sign_in(sign_in_id: str, workspace: str = "", *, is_use: bool = True) -> Credential:
    """The credential of a sign-in.

    `workspace` is a name or an id. Without it, the oldest membership of an ordinary workspace wins.
    """
    membership = _membership_in(workspace, sign_in_id) if workspace else _SIGNED_IN.first(sign_in_id)
    if membership is not None:
        user, actor = membership.user, Actor(membership, sign_in_id=sign_in_id)
        method, last_active_at, idle_minutes = (
            getattr(membership, f"its_{name}") for name in _SIGN_IN_COLUMNS
        )
    elif (row := _unlimited_sign_ins().filter(id=sign_in_id).select_related("user").first()) is not None:
        user, actor = row.user, None
        method, last_active_at, idle_minutes = (getattr(row, name) for name in _SIGN_IN_COLUMNS)
    else:
        raise sessions.signed_out()
    if is_use:
        sessions.note_use(sign_in_id, last_active_at, idle_minutes)
        _note_use(user)
    with unscoped():
        is_suspended = actor is None and Membership.objects.filter(user=user, is_suspended=True).exists()
    return Credential(user, actor, sign_in_id, workspace, method, has_suspended_memberships=is_suspended)


def _membership_in(workspace: str, sign_in_id: str) -> Any:
    """Of several with this name, the one that the user has known by it longest.

    So neither an invitation nor a renaming in another tenant can divert a request.
    """
    found = [one for one in _SIGNED_IN_TO.all(sign_in_id, workspace) if one.workspace.answers_to(workspace)]
    return min(found, key=lambda one: max(one.created_at, one.workspace.known_since(workspace)), default=None)


def present_actor(user_id: str, api_key_id: str = "") -> Actor | None:
    """Reads a run's principal afresh, in the workspace in scope. Signing out does not stop a run."""
    if api_key_id:
        return _actor_of_key(_KEY_BY_ID.all(api_key_id))
    return next(map(Actor, _MEMBERSHIP.all(user_id)), None)


async def read_present_actor(user_id: str, api_key_id: str) -> Actor | None:
    """As `present_actor`, for the event loop."""
    if api_key_id:
        return _actor_of_key(await read(_KEY_BY_ID, api_key_id))
    return next(map(Actor, await read(_MEMBERSHIP, user_id)), None)


def actor_behind(user_id: str, api_key_id: str) -> Actor | None:
    """As `present_actor`. A key that was rotated, and not revoked, hands its runs on to its successor."""
    if (actor := present_actor(user_id, api_key_id)) is not None or not api_key_id:
        return actor
    line = ApiKey.objects.filter(id=api_key_id, revoked_at=None).values("line")
    successor = ApiKey.objects.filter(line__in=line, id__gt=api_key_id).order_by("id").last()
    return present_actor(user_id, successor.id) if successor else None


def require_actor_behind(user_id: str, api_key_id: str) -> Actor:
    if (actor := actor_behind(user_id, api_key_id)) is None:
        raise SoitError(
            Code.FORBIDDEN, "The membership or the key behind this run has ended or been revoked."
        )
    return actor


def recheck(actor: Actor) -> Actor | None:
    """Reads the actor's credential again, for work that outlasts a request. None if it is no longer valid."""
    if actor.audience:
        return next(iter(app_actors([actor.sign_in_id])), None)
    try:
        if actor.sign_in_id:
            return from_sign_in(actor.sign_in_id, actor.workspace.id, is_use=False).require_actor()
    except SoitError:
        return None
    return _if_meets_policy(present_actor(actor.user_id, actor.api_key_id))


def valid_actors(credential_ids: list[str]) -> list[Actor]:
    """As `recheck`, for many keys and sign-ins at once. A sign-in gives an actor in each workspace."""
    found = [_if_meets_policy(_actor_of_key([key])) for key in _keys(id__in=credential_ids)]
    found += app_actors(credential_ids)
    signed_in = _memberships().filter(_is_unlimited(id__in=credential_ids))
    for one in signed_in.annotate(its_id=F("user__sign_ins__id"), its_method=F("user__sign_ins__method")):
        found.append(_if_meets_policy(Actor(one, sign_in_id=one.its_id), one.its_method))
    return [actor for actor in found if actor is not None]


def _if_meets_policy(actor: Actor | None, method: str = "") -> Actor | None:
    try:
        return actor and Credential(actor.membership.user, actor, method=method).require_actor()
    except SoitError:
        return None


def require_still(actor: Actor) -> Actor:
    if (present := recheck(actor)) is None:
        raise ended()
    return present


def ended() -> SoitError:
    return SoitError(Code.UNAUTHORIZED, "This sign-in, key or membership has ended.")


def memberships_of(user_id: str) -> list[Membership]:
    with unscoped():
        return list(_memberships().filter(user_id=user_id).select_related("workspace__tenant"))


def _memberships() -> QuerySet[Membership]:
    members = Membership.objects.filter(is_suspended=False, user__is_active=True, user__closes_at=None)
    return members.select_related("user", "workspace").order_by("id")


def _keys(**which: str | list[str]) -> QuerySet[ApiKey]:
    keys = ApiKey.objects.filter(**which, holder__user__is_active=True, holder__user__closes_at=None)
    return keys.select_related("holder__user", "holder__workspace")


def _unlimited_sign_ins() -> QuerySet[SignIn]:
    return live_sign_ins().filter(scope=TokenScope.ACCOUNT)


def _is_unlimited(**which: Any) -> Q:
    """A filter for the memberships of these live sign-ins' users."""
    return is_live(Now(), "user__sign_ins__", scope=TokenScope.ACCOUNT.value, **which)


def _apps(**which: Any) -> QuerySet[Any]:
    """The membership of each live, limited sign-in, annotated with the sign-in's own columns."""
    memberships = _memberships().filter(is_live(Now(), "user__sign_ins__", member_id=F("id"), **which))
    return memberships.annotate(**{f"its_{name}": F(f"user__sign_ins__{name}") for name in _APP_COLUMNS})


def _signed_in(sign_in_id: str, workspace: str = "") -> QuerySet[Membership]:
    """The oldest membership of a live sign-in's user, or all that `workspace` may stand for.

    Each is annotated with the sign-in's own columns.
    """
    memberships = _memberships().filter(_is_unlimited(id=sign_in_id))
    columns = {f"its_{name}": F(f"user__sign_ins__{name}") for name in _SIGN_IN_COLUMNS}
    annotated: QuerySet[Membership] = memberships.annotate(**columns)
    if workspace:
        was_renamed = Q(workspace__name_history__isnull=False)
        return annotated.filter(Q(workspace_id=workspace) | Q(workspace__name=workspace) | was_renamed)
    return annotated.order_by("workspace__is_management", "id")[:1]


_SIGNED_IN = UnscopedCompiledQuery(_signed_in, 1)
_SIGNED_IN_TO = UnscopedCompiledQuery(_signed_in, 2)
_APP_BY_TOKEN = UnscopedCompiledQuery(
    lambda token_hash: _apps(access_tokens__token_hash=token_hash, access_tokens__expires_at__gt=Now()), 1
)
_MEMBERSHIP = CompiledQuery(lambda user_id: _memberships().filter(user_id=user_id), 1)
_KEY_BY_HASH = UnscopedCompiledQuery(lambda key_hash: _keys(key_hash=key_hash), 1)
_KEY_BY_ID = UnscopedCompiledQuery(lambda key_id: _keys(id=key_id), 1)


def _actor_of_key(keys: list[ApiKey]) -> Actor | None:
    return Actor(keys[0].holder, keys[0]) if keys and keys[0].is_live else None


def _check_sign_in_policy(actor: Actor, method: str) -> None:
    user, workspace = actor.membership.user, actor.workspace
    if actor.membership.sso_group and method == Method.PASSWORD:
        message = f"You are in {workspace} through single sign-on. Sign in that way, or use an API key."
        raise SoitError(Code.FORBIDDEN, message)
    if workspace.requires_mfa and not (user.mfa_since or user.is_service):
        who = "This key's holder can" if actor.api_key else "You can"
        raise SoitError(
            Code.MFA_REQUIRED,
            f"The workspace {workspace} requires a second factor. {who} set one up at {_security_page()}, "
            "or with POST /api/v1/me/mfa.",
            {"enrol_url": _security_page()},
        )


def _security_page() -> str:
    return settings.SOIT_PUBLIC_URL + reverse("security")


def _note_use(user: User, key: ApiKey | None = None) -> None:
    now = timezone.now()
    stale = now - sessions.NOTED_EVERY
    if key is not None and (key.last_used_at or stale) <= stale:
        require_a_thread()
        with unscoped():
            ApiKey.objects.filter(id=key.id).update(last_used_at=now, last_used_from=client.get().address)
    if (user.last_active_at or stale) <= stale:
        require_a_thread()
        User.objects.filter(id=user.id).update(last_active_at=now)
