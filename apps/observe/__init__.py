"""Oversight of the ledger: reading runs, the seal, evidence, retention and metrics."""
