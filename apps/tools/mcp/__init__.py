"""The MCP client, over streamable HTTP only, and the pins of what servers offer."""
