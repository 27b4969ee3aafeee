"""The MCP client, over streamable HTTP only, and pins: the tool definitions that an owner has accepted."""
