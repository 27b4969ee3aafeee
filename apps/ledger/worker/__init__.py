"""Queues runs and executes them under a lease."""
