"""Reads what came before a call from the ledger, for the rules that use `history` or `provenance`."""
