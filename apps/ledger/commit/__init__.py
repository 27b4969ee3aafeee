"""Writes a run's rows in one transaction, fenced by its lease."""
