"""Append-only events: who did what, to what, and how it ended."""
