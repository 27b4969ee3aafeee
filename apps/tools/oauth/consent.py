"""The authorization-code flow with PKCE, by which a member connects an account of their own."""

import base64
import hashlib
import secrets
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import urlencode

from django.db import transaction
from django.utils import timezone

from apps.audit import services as audit
from apps.core import loop
from apps.core.crypto import keyring
from apps.core.crypto.tokens import hash_token, new_token
from apps.core.errors import Code, SoitError, not_found
from apps.core.scope import in_workspace, unscoped
from apps.egress.policy import load_policy
from apps.ledger.access import rights
from apps.ports.targets import TokenContext
from apps.secrets.models import Secret
from apps.tenancy.actors import Actor
from apps.tenancy.models import Membership, Workspace
from apps.tenancy.roles import Action
from apps.tools.models import Authority, Authorization, Connection, McpServer, Tool
from apps.tools.oauth import clients, tokens
from apps.tools.oauth.setups import Setup, redirect_uri, setups_in_use

LIFE = timedelta(minutes=10)


@dataclass(frozen=True)
class Offer:
    """An OAuth setup that a member can connect an account to, with their connection if they have one."""

    setup: Setup
    used_by: list[Tool | McpServer]
    connection: Connection | None

    @property
    def is_connected(self) -> bool:
        return self.connection is not None and self.connection.sealed_tokens is not None

    @property
    def missing_scopes(self) -> list[str]:
        found = self.connection
        return [one for one in found.wanted_scopes if one not in found.scopes] if found else []


def token_context_for(workspace: Workspace, member: Membership | None) -> TokenContext:
    return TokenContext(
        member, load_policy(workspace), {secret.id: secret for secret in Secret.objects.all()}
    )


def offers_to(actor: Actor) -> list[Offer]:
    own = {
        one.authority.key: one
        for one in Connection.objects.filter(member=actor.membership).select_related("authority")
    }
    return [
        Offer(setup, users, own.get(key))
        for key, (setup, users) in setups_in_use().items()
        if setup.is_personal
    ]


def find_offer(actor: Actor, name: str) -> Offer:
    """Finds an offer by its setup's key, or by the name or ref of a server or a tool that uses it."""
    for offer in offers_to(actor):
        if name == offer.setup.key or any(name in (row.name, row.ref) for row in offer.used_by):
            return offer
    raise not_found("connection", name)


def may_connect(actor: Actor) -> bool:
    return actor.api_key is None and (rights.may_run_any(actor) or rights.may_call_any(actor))


def require_to_connect(actor: Actor) -> None:
    if not may_connect(actor):
        raise SoitError(
            Code.FORBIDDEN, "Only someone who may run things can connect an account, and not with a key."
        )


def begin(actor: Actor, offer: Offer) -> str:
    """Returns the URL at which the member gives their consent."""
    require_to_connect(actor)
    setup, context = offer.setup, token_context_for(actor.workspace, actor.membership)
    authority = loop.run(clients.rediscover(setup, context))
    client_id = loop.run(clients.client_id_at(authority, setup, context))
    scopes = tokens.scopes_to_ask(authority, authority.connections.filter(member=actor.membership).first())
    state, verifier = new_token("soits"), secrets.token_urlsafe(48)
    pending = Authorization(
        authority=authority, member=actor.membership, state_hash=hash_token(state), scopes=scopes
    )
    pending.sealed_verifier = keyring.encrypt(verifier.encode(), owner=pending.id)
    pending.save(force_insert=True)
    query = {
        "response_type": "code",
        "client_id": client_id,
        "redirect_uri": redirect_uri(),
        "state": state,
        "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
        .decode()
        .rstrip("="),
        "code_challenge_method": "S256",
        "scope": " ".join(scopes),
        "resource": authority.metadata["resource"],
    }
    url: str = authority.metadata["authorization_endpoint"]
    return url + ("&" if "?" in url else "?") + urlencode({name: one for name, one in query.items() if one})


def find_pending(user_id: str, state: str) -> Authorization:
    """Finds the pending consent for `state`, only for the user who began it.

    Otherwise a link could connect one person's account to someone else's membership.
    """
    recent = Authorization.objects.filter(member__user_id=user_id, created_at__gt=timezone.now() - LIFE)
    with unscoped():
        if (
            pending := recent.filter(state_hash=hash_token(state)).select_related("authority").first()
        ) is None:
            raise _start_again("This consent is used, expired or someone else's.")
    return pending


def finish(actor: Actor, pending: Authorization, *, code: str, issuer: str | None) -> Offer:
    authority, offer = pending.authority, find_offer(actor, pending.authority.key)
    if not Authorization.objects.filter(id=pending.id).delete()[0]:
        raise _start_again("This consent has been used.")
    # RFC 9207: a code from another server must not be sent to this one.
    expected = authority.metadata["issuer"]
    if (issuer is None and authority.metadata.get("sends_iss")) or (
        expected and issuer not in (None, expected)
    ):
        raise _start_again("The answer did not come from the authorization server that was asked.")
    if not code:
        raise _start_again("The authorization server gave no consent.")
    verifier = keyring.decrypt(pending.sealed_verifier, owner=pending.id).decode()
    form = {
        "grant_type": "authorization_code",
        "code": code,
        "code_verifier": verifier,
        "redirect_uri": redirect_uri(),
    }
    issued = loop.run(
        clients.request_token(
            authority, offer.setup, token_context_for(actor.workspace, actor.membership), form
        )
    )
    with transaction.atomic():
        actor.workspace.lock()
        # A new row, since it may be another account, which must not get the last one's MCP sessions.
        earlier = Connection.objects.filter(authority=authority, member=actor.membership)
        wanted = earlier.values_list("wanted_scopes", flat=True).first() or []
        earlier.delete()
        connection = Connection.objects.create(
            authority=authority, member=actor.membership, wanted_scopes=wanted
        )
        fields = tokens.stored_as(connection, issued, pending.scopes)
        Connection.objects.filter(id=connection.id).update(**fields)
        audit.record(
            actor, "connection.made", offer.used_by[0], {"scopes": fields["scopes"], "issuer": expected}
        )
    return offer


@transaction.atomic
def disconnect(actor: Actor, offer: Offer) -> None:
    actor.require(Action.SELF_SERVICE)
    if actor.api_key:
        raise SoitError(Code.FORBIDDEN, "A key cannot change its holder's connections. Sign in to do that.")
    if offer.connection is not None:
        audit.record(actor, "connection.ended", offer.used_by[0])
        offer.connection.delete()


def sweep() -> None:
    """Deletes the tokens that no definition uses any more."""
    old = timezone.now() - LIFE
    with unscoped():
        if (expired := Authorization.objects.filter(created_at__lt=old)).exists():
            expired.delete()
        workspace_ids = set(Authority.objects.values_list("workspace_id", flat=True))
    for workspace_id in workspace_ids:
        with in_workspace(workspace_id):
            if (
                unused := Authority.objects.filter(created_at__lt=old).exclude(key__in=setups_in_use())
            ).exists():
                unused.delete()


def _start_again(why: str) -> SoitError:
    return SoitError(Code.FORBIDDEN, f"{why} Start again, under Linked accounts in the console.")
