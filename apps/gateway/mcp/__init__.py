"""The MCP server. It keeps no session, so any process can answer any request."""
