from typing import Any

from django.contrib import admin
from django.db import models
from django.http import HttpRequest

from apps.audit.models import INSTANCE, AccountEvent, AuditEvent
from apps.tenancy.portal_pages import InstanceAdmin, ScopedAdmin


@admin.register(AuditEvent)
class AuditEventAdmin(ScopedAdmin):
    purpose = (
        "Every sign-in, privileged change, tool call and refusal in this workspace. Events are only "
        "ever added."
    )
    list_display = ("action", "object_name", "outcome", "actor", "address", "created_at")
    list_filter = ("outcome", "action", "created_at")
    search_fields = ("actor", "object_name", "=run_id", "=request_id", "=address")
    facts = (
        "created_at",
        "action",
        "outcome",
        "actor",
        "api_key_id",
        "object_name",
        "run_id",
        "details",
        "address",
        "user_agent",
        "request_id",
    )


@admin.register(AccountEvent)
class AccountEventAdmin(InstanceAdmin, AuditEventAdmin):  # type: ignore[misc]
    purpose = "Sign-ins, failures and changes for every account, and attempts on addresses that have none."

    def get_queryset(self, request: HttpRequest) -> Any:
        # Not through the scope: the page around this list is still a workspace's.
        return models.QuerySet(AccountEvent).filter(workspace_id=INSTANCE).order_by("-id")
