"""Imports the operations of an OpenAPI 3 description as HTTP tools."""
