from django.contrib import admin

from apps.audit.models import AuditEvent
from apps.tenancy.portal_pages import ScopedAdmin


@admin.register(AuditEvent)
class AuditEventAdmin(ScopedAdmin):
    purpose = "Every privileged change, tool call and refusal in this workspace. Events are only ever added."
    list_display = ("action", "object_name", "outcome", "actor", "created_at")
    list_filter = ("outcome", "action", "created_at")
    search_fields = ("actor", "object_name", "=run_id", "=request_id")
    facts = (
        "created_at",
        "action",
        "outcome",
        "actor",
        "api_key_id",
        "object_name",
        "run_id",
        "details",
        "request_id",
    )
