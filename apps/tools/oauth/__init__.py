"""OAuth 2.1 as the MCP specification lays it down, for MCP servers and HTTP tools alike."""
