"""Reads a manifest's new MCP servers before it is applied: no request may leave inside its transaction."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from apps.core import loop
from apps.core.drf.serializers import validated
from apps.core.errors import Invalid
from apps.egress.services import EGRESS
from apps.policy.backtests import preview_policy_change
from apps.tenancy.actors import Actor
from apps.tools.mcp import tool_list
from apps.tools.mcp.definitions import MCP_SERVERS
from apps.tools.mcp.tool_list import Listing
from apps.tools.models import McpServer
from apps.tools.oauth.consent import token_context_for

MAX_NEW_SERVERS = 100


def read_new_servers(actor: Actor, manifest: Any) -> dict[str, Listing]:
    """Fetches the tool lists of new MCP servers, under the manifest's own egress lists.

    Invalid definitions are skipped here, and `apply` reports them.
    """
    items = manifest.get(MCP_SERVERS.key) if isinstance(manifest, dict) else None
    if not (isinstance(items, list) and actor.can(MCP_SERVERS.action)):
        return {}
    servers = []
    for item in items:
        with suppress(Invalid):
            server = McpServer(**validated(MCP_SERVERS.serializer, item))
            if (
                not McpServer.objects.filter(name=server.name, url=server.url)
                .exclude(pinned_at=None)
                .exists()
            ):
                servers.append(server)
    if len(servers) > MAX_NEW_SERVERS:
        raise Invalid({MCP_SERVERS.key: f"Add up to {MAX_NEW_SERVERS} servers at a time."})
    token_context = token_context_for(actor.workspace, actor.membership)
    if servers and manifest.get("egress") is not None:
        try:
            _, draft = preview_policy_change(actor, lambda: EGRESS.replace(actor, manifest["egress"]))
        except Invalid:
            return {}
        token_context = replace(token_context, egress=draft[actor.workspace].egress)

    async def read_all() -> list[Listing]:
        return await asyncio.gather(*(tool_list.read(server, token_context) for server in servers))

    return dict(zip((server.name for server in servers), loop.run(read_all()), strict=True))
