"""Runs, their calls, and the decisions that they wait for."""
