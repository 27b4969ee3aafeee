from apps.tools.models.client_tools import ClientTool
from apps.tools.models.connections import Authority, Authorization, Connection
from apps.tools.models.plugins import Part, Plugin, PluginVersion
from apps.tools.models.tools import MCP_PREFIX, McpServer, Skill, Tool, is_oauth, name_in

__all__ = [
    "MCP_PREFIX",
    "Authority",
    "Authorization",
    "ClientTool",
    "Connection",
    "McpServer",
    "Part",
    "Plugin",
    "PluginVersion",
    "Skill",
    "Tool",
    "is_oauth",
    "name_in",
]
