"""Tells people what needs them, by mail and by webhook, through the outbox."""
