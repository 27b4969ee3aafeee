"""Imports the operations of a Swagger 2 or OpenAPI 3 description as HTTP tools."""
