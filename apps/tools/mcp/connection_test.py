"""Tests the connection to an MCP server by listing its tools, and notes any drift. It calls and pins none."""

from apps.core import loop
from apps.core.errors import Code, SoitError
from apps.ports import probes
from apps.ports.probes import Finding, Reason
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action
from apps.tools.mcp import pins, tool_list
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
        # Recording a first listing would pin it.
        recorded = pins.record(actor, server, found) if server.pinned_at else None
        finding = _with_drift(Finding(Reason.OK, message, sorted(found.tools)), recorded)
    return probes.recorded(actor, server, "mcp_server.tested", finding)


def _with_drift(works: Finding, server: McpServer | None) -> Finding:
    changes = [one.change for one in pins.drift_of(server)] if server else []
    new = changes.count(pins.NEW)
    hidden = f" New tools are hidden until you accept them: {new}." if new else ""
    if refused := len(changes) - new:
        message = (
            f"It answers, but {refused} of its pinned tools {'has' if refused == 1 else 'have'} changed or "
            f"gone. Calls to those are refused until you review them under Admin > MCP servers.{hidden}"
        )
        return Finding(Reason.TOOLS_CHANGED, message, works.offered)
    return Finding(Reason.OK, works.message + hidden, works.offered)
