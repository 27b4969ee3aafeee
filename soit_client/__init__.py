"""Puts your own functions and model calls under a SOIT instance's rules, approvals and budgets."""

from soit_client.attachments import attachment
from soit_client.client import Client
from soit_client.errors import ApprovalPending, Refused, SoitError, Unreachable
from soit_client.tasks import Task

__all__ = ["ApprovalPending", "Client", "Refused", "SoitError", "Task", "Unreachable", "attachment"]
