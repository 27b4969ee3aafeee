"""Refreshes MCP servers' tool lists: when an owner asks, and by the clock."""

import logging
from concurrent.futures import Future
from datetime import timedelta

from django.utils import timezone

from apps.audit.services import SYSTEM
from apps.core import loop
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.core.scope import in_workspace, unscoped
from apps.policy import holds
from apps.ports.targets import TokenContext
from apps.tenancy.actors import Actor
from apps.tenancy.models import Membership
from apps.tenancy.roles import Action, Role
from apps.tools.mcp import pins, tool_list
from apps.tools.models import Connection, McpServer
from apps.tools.oauth.consent import token_context_for
from apps.tools.oauth.setups import setup_of

logger = logging.getLogger(__name__)

AT_ONCE = 8

_reading: set[Future[None]] = set()


def sync(actor: Actor, server: McpServer, *, quietly: bool = False) -> McpServer:
    """Lists and records a server's tools. Call it outside any transaction.

    A failure is stored on the server's row and, unless `quietly`, raised.
    """
    actor.require(Action.GOVERN)
    if not server.is_enabled:
        raise SoitError(Code.CONFLICT, f"{server.name} comes with {server.brought_by}, which is disabled.")
    found = loop.run(tool_list.read(server, token_context_for(actor.workspace, actor.membership)))
    if (recorded := pins.record(actor, server, found)) is None:
        raise SoitError(Code.CONFLICT, f"{server.name} was changed while it was being read. Sync it again.")
    if found.error is not None and not quietly:
        raise found.error
    return recorded


def sync_due() -> None:
    """Starts syncing the servers that are due, without waiting for them."""
    _reading.difference_update([one for one in _reading if one.done()])
    now = timezone.now()
    due = (
        McpServer.objects.filter(next_sync_at__lte=now).exclude(pinned_at=None).exclude(plugin__enabled=False)
    ).exclude(workspace__in=holds.restored_workspaces())
    due = due.filter(workspace__archived_at=None)
    with unscoped():
        servers = list(
            due.select_related("workspace", "read_as").order_by("next_sync_at")[: AT_ONCE - len(_reading)]
        )
    for server in servers:
        with in_workspace(server.workspace_id):
            later = now + timedelta(seconds=server.sync_seconds + tool_list.TIMEOUT_SECONDS)
            if McpServer.objects.filter(id=server.id, next_sync_at=server.next_sync_at).update(
                next_sync_at=later
            ):
                _reading.add(loop.submit(_sync(server, token_context_for(server.workspace, _reader(server)))))


def _reader(server: McpServer) -> Membership | None:
    """The member whose account lists the tools: whoever last synced, or else a connected owner or admin."""
    if (setup := setup_of(server)) is None or not setup.is_personal:
        return None
    connections = Connection.objects.filter(authority__key=setup.key).exclude(sealed_tokens=None)
    members = [one.member for one in connections.select_related("member").order_by("id") if one.member]
    governing = (one for one in members if one.role in (Role.OWNER, Role.ADMIN))
    return server.read_as if server.read_as in members else next(governing, None)


async def _sync(server: McpServer, context: TokenContext) -> None:
    try:
        await in_database(pins.record, SYSTEM, server, await tool_list.read(server, context))
    except Exception as error:
        # Log only the type: the message may quote the server's reply, and so a credential.
        logger.warning("The MCP server %s is left for the next reading: %s", server.id, type(error).__name__)
