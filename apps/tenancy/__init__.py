"""Tenants, workspaces, roles and API keys, and the base classes that keep workspaces apart."""
