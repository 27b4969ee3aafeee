"""Finds from the ledger what a workspace should tighten, and offers a fix for each finding."""
