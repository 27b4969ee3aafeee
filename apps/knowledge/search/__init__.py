"""Keyword and vector search, and citations."""
