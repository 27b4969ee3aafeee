"""The OAuth server, by which MCP clients and the `soit` command sign in for a person."""
