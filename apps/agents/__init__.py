"""Agents: a draft, its published versions, and the loop that runs them."""
