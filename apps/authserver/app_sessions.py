"""Starts and ends the sign-ins that apps hold for people."""

from typing import Any

from django.db import transaction

from apps.accounts import sessions, tokens
from apps.accounts.models import SignIn, TokenScope, live_sign_ins
from apps.audit import services as audit
from apps.authserver import clients
from apps.core.errors import Code, SoitError
from apps.core.scope import in_workspace, unscoped
from apps.tenancy import identity
from apps.tenancy.actors import Actor
from apps.tenancy.models import Membership
from apps.tenancy.roles import Action

CODING_AGENTS = "Coding agents, by soit token"


def start(parent: SignIn, *, scope: str, member_id: str = "", **app: str) -> SignIn:
    """Signs an app in by a person's leave. Raises if what they gave that with has ended since.

    Call it in a transaction.
    """
    parent.user.locked()
    if (present := live_sign_ins().filter(id=parent.id).first()) is None:
        raise sessions.signed_out()
    if scope == TokenScope.ACCOUNT:
        return sessions.start_from(present, scope=scope, **app)
    with unscoped():
        member = Membership.objects.filter(id=member_id, user=parent.user).first()
    if member is None:
        raise identity.ended()
    actor = identity.from_sign_in(parent.id, member.workspace_id, is_use=False).require_actor()
    place = {"member_id": member.id, "workspace_id": member.workspace_id}
    sign_in = sessions.start_from(present, scope=scope, **place, **app)
    with in_workspace(member.workspace_id):
        audit.record(actor, "session.app_allowed", sign_in, {"scope": scope, **app})
    return sign_in


@transaction.atomic
def token_for_agents(actor: Actor) -> dict[str, Any]:
    """An access token for a coding agent. All that one sign-in asks for in a workspace share a session."""
    actor.require(Action.SELF_SERVICE)
    if not actor.sign_in_id:
        message = "A key cannot get tokens. Give the agent the key itself, or sign in with `soit login`."
        raise SoitError(Code.FORBIDDEN, message)
    actor.require_live_sign_in()
    limits = {"scope": TokenScope.RUN.value, "member_id": actor.membership.id}
    sign_in = live_sign_ins().filter(user_id=actor.user_id, parent_id=actor.sign_in_id, **limits).first()
    if sign_in is None:
        parent = SignIn.objects.get(id=actor.sign_in_id)
        sign_in = start(parent, client_id=clients.COMMAND.id, app=CODING_AGENTS, **limits)
    # Otherwise the session could end for being idle while the token is still new.
    sessions.note_use(sign_in.id, sign_in.last_active_at, sign_in.idle_minutes)
    return {
        "access_token": tokens.issue_access_token(sign_in),
        "token_type": "Bearer",
        "expires_in": tokens.seconds_for(sign_in),
        "scope": sign_in.scope,
    }


def end_those_of(member: Membership) -> None:
    """Their tokens stop with the membership anyway. This takes them off the lists of sessions."""
    user = member.user
    for sign_in in live_sign_ins().filter(user=user, member_id=member.id):
        sessions.end_one(user, sign_in.id, "membership_ended", by=audit.SYSTEM)
