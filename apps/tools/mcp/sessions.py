"""Negotiates an MCP revision with a server, and caches each caller's session for their next call."""

import asyncio
import time
from collections.abc import Hashable
from weakref import WeakValueDictionary

from apps.tools.mcp import transport
from apps.tools.mcp.transport import MODERN, WITH_SESSIONS, Endpoint, Refused, Session, UnreadableReply

IDLE_SECONDS = 1800
MAX_SESSIONS = 5000

#: Least recently used first. Used on the event loop only.
_sessions: dict[Hashable, Session] = {}
_locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


class Incompatible(UnreadableReply):
    def __str__(self) -> str:
        return "It speaks no revision of MCP that this client does."


async def negotiate(endpoint: Endpoint, known_version: str = "") -> Session:
    if known_version in WITH_SESSIONS:
        try:
            return await _initialize(endpoint)
        except Refused as refusal:
            _raise_unless_version_mismatch(refusal)
    for is_last in (False, True):
        try:
            versions = (await transport.ask(endpoint, Session(MODERN), "server/discover", {})).get(
                "supportedVersions"
            )
            if isinstance(versions, list) and MODERN in versions:
                return Session(MODERN)
        except Refused as refusal:
            _raise_unless_version_mismatch(refusal)
            if (
                refusal.error.get("code") == transport.UNSUPPORTED_VERSION
                and MODERN in str(_supported(refusal))
                and not is_last
            ):
                continue
        except UnreadableReply:
            pass
        break
    return await _initialize(endpoint)


async def session_for(
    key: Hashable, endpoint: Endpoint, known_version: str, *, must_be_live: bool
) -> Session:
    """A cached or new session.

    `must_be_live` pings a cached one first, since a write may get only one attempt.
    """
    async with _locks.setdefault(key, asyncio.Lock()):
        session, now = _sessions.get(key), time.monotonic()
        if session is None or now - session.used_at > IDLE_SECONDS:
            session = await negotiate(endpoint, known_version)
        elif must_be_live and session.id and not await _is_live(endpoint, session):
            session = await negotiate(endpoint, session.version)
        _sessions.pop(key, None)
        _sessions[key], session.used_at = session, now
        if len(_sessions) > MAX_SESSIONS:
            del _sessions[next(iter(_sessions))]
    return session


def forget(key: Hashable, session: Session) -> None:
    if _sessions.get(key) is session:
        del _sessions[key]


def is_about_the_session(refusal: Refused, session: Session) -> bool:
    """Whether a refusal calls for a new session. The specification says 404, but many servers say 400."""
    code = refusal.error.get("code")
    may_be_gone = refusal.status in (400, 404) and bool(session.id) and code != transport.INVALID_PARAMS
    return may_be_gone or code == transport.UNSUPPORTED_VERSION


async def _is_live(endpoint: Endpoint, session: Session) -> bool:
    try:
        await transport.ask(endpoint, session, "ping", {})
    except Refused as refusal:
        if refusal.status != 200 and not is_about_the_session(refusal, session):
            raise
        return refusal.status == 200
    return True


async def _initialize(endpoint: Endpoint) -> Session:
    session = Session("")
    hello = {
        "protocolVersion": WITH_SESSIONS[0],
        "capabilities": transport.CAPABILITIES,
        "clientInfo": transport.client_info(),
    }
    if (
        version := (await transport.ask(endpoint, session, "initialize", hello)).get("protocolVersion")
    ) not in WITH_SESSIONS:
        raise Incompatible
    session.version = str(version)
    if not (
        response := await transport.tell(endpoint, session, {"method": "notifications/initialized"})
    ).is_success:
        raise Refused(response, None)
    return session


def _raise_unless_version_mismatch(refusal: Refused) -> None:
    if refusal.status in (401, 403, 429, 502, 503, 504):
        raise refusal


def _supported(refusal: Refused) -> object:
    data = refusal.error.get("data")
    return data.get("supported") if isinstance(data, dict) else None
