"""Stored credentials: encrypted, write-only, and bound to the hosts that may receive them."""
