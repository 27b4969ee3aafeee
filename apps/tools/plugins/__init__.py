"""Versioned packages of HTTP tools, MCP servers and skills. They hold data, and never code."""
