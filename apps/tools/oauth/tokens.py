"""Provides valid access tokens. When many calls or processes need a renewal at once, only one makes it."""

import asyncio
import json
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

import httpx
from django.db.models import F, Q
from django.utils import timezone

from apps.core.crypto import keyring
from apps.core.data.text import storable
from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.core.scope import current_workspace_id
from apps.ports.targets import Token, TokenContext
from apps.secrets.streams import SCRUBBED
from apps.tenancy.models import Membership
from apps.tools.mcp import sdk
from apps.tools.models import Authority, Connection
from apps.tools.oauth import clients
from apps.tools.oauth.clients import Issued
from apps.tools.oauth.discovery import challenge_field
from apps.tools.oauth.fetch import failed
from apps.tools.oauth.setups import Setup, connections_page

#: How long one process may spend renewing a token, discovery included, before another tries.
TURN_SECONDS = 40
#: A token is renewed this long before it expires, or a tenth of its life if that is less.
MARGIN_SECONDS = 30


async def token_for(setup: Setup, context: TokenContext) -> Token:
    try:
        async with asyncio.timeout(TURN_SECONDS + 5):
            while (claim := await in_database(_use_or_claim, setup, context.member)) is None:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise failed(f"No token could be had for {setup.place} in time. Try again.") from None
    connection, must_renew = claim
    # Shielded: cancelling halfway would lose a single-use refresh token.
    return _as_token(
        setup, await asyncio.shield(_renew(setup, context, connection)) if must_renew else connection
    )


def _use_or_claim(setup: Setup, member: Membership | None) -> tuple[Connection, bool] | None:
    """Returns the connection and whether this caller claimed its renewal, or None while another renews it."""
    token_owner, now = member if setup.is_personal else None, timezone.now()
    connection = (
        Connection.objects.select_related("authority")
        .filter(authority__key=setup.key, member=token_owner)
        .first()
    )
    if setup.is_personal and (token_owner is None or connection is None or connection.sealed_tokens is None):
        raise _not_connected(
            f"Calls to {setup.place} are made with your own account there, and none is connected."
        )
    if connection is None:
        connection, _ = Connection.objects.select_related("authority").get_or_create(
            authority=clients.authority_of(setup), member=None
        )
    if connection.sealed_tokens is not None and (connection.renew_at is None or connection.renew_at > now):
        return connection, False
    free = Connection.objects.filter(Q(renewing_until=None) | Q(renewing_until__lt=now), id=connection.id)
    is_ours = free.filter(generation=connection.generation).update(
        renewing_until=now + timedelta(seconds=TURN_SECONDS)
    )
    return (connection, True) if is_ours else None


async def _renew(setup: Setup, context: TokenContext, connection: Connection) -> Connection:
    this = Connection.objects.filter(id=connection.id, generation=connection.generation)
    try:
        async with asyncio.timeout(TURN_SECONDS - 5):
            issued, asked = await (_refresh if setup.is_personal else _client_credentials)(
                setup, context, connection
            )
    except clients.Revoked as error:
        await in_database(
            this.update, sealed_tokens=None, renewing_until=None, generation=F("generation") + 1
        )
        raise _not_connected(f"Your connection to {setup.place} has ended. {error.message}") from None
    except Exception as error:
        await in_database(this.update, renewing_until=None)
        raise (
            failed(f"No token could be had for {setup.place} in time.")
            if isinstance(error, TimeoutError)
            else error
        ) from None
    fields = stored_as(connection, issued, asked)
    await in_database(outages.retry_during_outage, partial(this.update, **fields), outages.LONG_WAIT)
    vars(connection).update(fields)
    return connection


async def _refresh(setup: Setup, context: TokenContext, connection: Connection) -> tuple[Issued, list[str]]:
    if not (refresh := _decrypted(connection)["refresh"]):
        raise clients.Revoked(Code.FORBIDDEN, "Its token has run out, and came with no way to renew it.")
    form = {"grant_type": "refresh_token", "refresh_token": refresh}
    issued = await clients.request_token(connection.authority, setup, context, form)
    return replace(issued, refresh=issued.refresh or refresh), connection.scopes


async def _client_credentials(
    setup: Setup, context: TokenContext, connection: Connection
) -> tuple[Issued, list[str]]:
    authority = connection.authority
    if authority.is_stale or not authority.metadata:
        connection.authority = authority = await clients.rediscover(setup, context)
    scopes = scopes_to_ask(authority, connection)
    form = {"grant_type": "client_credentials", **({"scope": " ".join(scopes)} if scopes else {})}
    try:
        return await clients.request_token(authority, setup, context, form), scopes
    except SoitError:
        # The endpoint may have moved, and a scope that the server refuses must not break every later call.
        await in_database(Authority.objects.filter(id=authority.id).update, is_stale=True)
        await in_database(Connection.objects.filter(id=connection.id).update, wanted_scopes=[])
        raise


def scopes_to_ask(authority: Authority, connection: Connection | None) -> list[str]:
    return [
        *dict.fromkeys([*authority.metadata["scopes"], *(connection.wanted_scopes if connection else [])])
    ]


def stored_as(connection: Connection, issued: Issued, asked: list[str]) -> dict[str, Any]:
    # The token that this one replaces may still be valid, so it is kept for scrubbing.
    former = _decrypted(connection)["access"] if connection.sealed_tokens else ""
    tokens = json.dumps({"access": issued.access, "refresh": issued.refresh, "former": former})
    life = issued.seconds
    return {
        "sealed_tokens": keyring.encrypt(tokens.encode(), owner=connection.id),
        "generation": connection.generation + 1,
        "renew_at": None
        if life is None
        else timezone.now() + timedelta(seconds=life - min(MARGIN_SECONDS, life / 10)),
        "renewing_until": None,
        "scopes": asked if issued.scopes is None else issued.scopes,
        "secret_records": issued.secret_records,
    }


def _decrypted(connection: Connection) -> dict[str, str]:
    return dict(json.loads(keyring.decrypt(connection.sealed_tokens or b"", owner=connection.id)))


def _as_token(setup: Setup, connection: Connection) -> Token:
    tokens = _decrypted(connection)
    facts = {"connection_id": connection.id, "flow": setup.auth["flow"], "scopes": connection.scopes}
    turned_down = partial(_turned_down, setup, connection)
    return Token(tokens["access"], list(tokens.values()), facts, connection.secret_records, turned_down)


async def _turned_down(setup: Setup, connection: Connection, response: httpx.Response) -> SoitError | None:
    this = Connection.objects.filter(id=connection.id, generation=connection.generation)
    if response.status_code == 401:
        await in_database(this.update, renew_at=timezone.now())
        await in_database(Authority.objects.filter(id=connection.authority_id).update, is_stale=True)
        return None
    await sdk.load()
    if challenge_field(response, "error") != "insufficient_scope":
        return SoitError(Code.FORBIDDEN, "")
    named = [one for one in storable(challenge_field(response, "scope")).split()[:50] if SCRUBBED not in one]
    if not (missing := [one for one in named if one not in connection.scopes]):
        return SoitError(Code.FORBIDDEN, "It wants more scope, and names none that the token lacks.")
    wanted = [*dict.fromkeys([*connection.wanted_scopes, *missing])]
    if setup.is_personal:
        await in_database(this.update, wanted_scopes=wanted)
        return _not_connected("It wants more scope than you have granted.", scopes=missing)
    if wanted == connection.wanted_scopes:
        message = "It wants more scope than the client has. An owner can check its scopes."
        return SoitError(Code.FORBIDDEN, message, {"scopes": missing})
    await in_database(this.update, wanted_scopes=wanted, renew_at=timezone.now())
    return None


def _not_connected(why: str, **details: Any) -> SoitError:
    url = connections_page(current_workspace_id())
    return SoitError(Code.FORBIDDEN, f"{why} Connect it at {url}.", {"connect_url": url, **details})
