"""The id of the request being served, for errors, audit events and runs."""

from contextvars import ContextVar

request_id: ContextVar[str] = ContextVar("request_id", default="")
