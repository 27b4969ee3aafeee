"""Agents, workflows and knowledge bases as versioned definitions."""
