"""Tests the connection to an MCP server by listing its tools. Calls no tool, and pins nothing."""

from apps.core import loop
from apps.core.errors import Code, SoitError
from apps.ports import probes
from apps.ports.probes import Finding, Reason
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action
from apps.tools.mcp import tool_list
from apps.tools.models import McpServer
from apps.tools.oauth.consent import token_context_for


def probe(actor: Actor, server: McpServer) -> Finding:
    """Lists the server's tools and records the finding. Call it outside any transaction."""
    actor.require(Action.GOVERN)
    if not server.is_enabled:
        raise SoitError(Code.CONFLICT, f"{server.name} comes with {server.brought_by}, which is disabled.")
    context = token_context_for(actor.workspace, actor.membership)
    found = loop.run(tool_list.read(server, context, probes.TIMEOUT_SECONDS))
    if found.error is not None:
        finding = Finding.of(found.error)
    else:
        tools = f"{len(found.tools)} tool{'s' if len(found.tools) != 1 else ''}"
        message = f"The connection works. It speaks MCP {found.protocol}, and offers {tools}."
        finding = Finding(Reason.OK, message, sorted(found.tools))
    return probes.recorded(actor, server, "mcp_server.tested", finding)
