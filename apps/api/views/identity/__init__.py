"""Accounts, workspaces, and who may do what in them."""
