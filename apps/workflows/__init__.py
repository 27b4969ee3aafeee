"""Workflows: graphs of calls, choices and waits."""
