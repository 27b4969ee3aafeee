"""Middleware, error responses, the request context and host names."""
