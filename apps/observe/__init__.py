"""Reads the ledger for people and programs: runs, their evidence, their costs and their streams."""
