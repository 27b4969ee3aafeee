from typing import Any
from urllib.parse import urlencode

from django.contrib import admin
from django.db import models
from django.http import HttpRequest

from apps.audit.models import INSTANCE, AccountEvent, AuditEvent, Outcome
from apps.audit.search import EventQuery, search
from apps.core.drf.filters import filled_in
from apps.core.drf.serializers import validated
from apps.core.errors import Invalid
from apps.core.scope import current_workspace_id, in_workspace
from apps.portal.base import InstanceAdmin, ScopedAdmin
from apps.tenancy.levels import Level


@admin.register(AuditEvent)
class AuditEventAdmin(ScopedAdmin):
    level = Level.BOTH
    purpose = (
        "Every sign-in, privileged change, tool call and refusal in this workspace. The database refuses to "
        "change an event, and each is sealed."
    )
    facts = (
        "created_at",
        "action",
        "outcome",
        "actor",
        "api_key_id",
        "object_name",
        "object_id",
        "run_id",
        "details",
        "address",
        "user_agent",
        "request_id",
    )

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        # Bookmarks may hold Django's own spelling of a filter.
        filters = {
            name.removesuffix("__exact"): value for name, value in filled_in(request.GET.dict()).items()
        }
        before, is_own, problem, found = filters.pop("before", ""), self.model is AuditEvent, "", []
        try:
            events = search(validated(EventQuery, filters)).filter(**({"id__lt": before} if before else {}))
            with in_workspace(current_workspace_id() if is_own else INSTANCE):
                found = list(events.order_by("-id")[: self.list_per_page + 1])
        except Invalid as error:
            problem = error.message
        context = {
            "purpose": self.purpose,
            "filters": filters,
            "problem": problem,
            "outcomes": Outcome.values,
            "events": [(event, self.url("change", event.id)) for event in found[: self.list_per_page]],
            "older": found[-2].id if len(found) > self.list_per_page else None,
            "export": f"/api/v1/exports/audit?{urlencode({**filters, 'format': ''})}" if is_own else "",
        }
        return self.page(request, "admin/audit.html", "Audit" if is_own else "Account events", **context)


@admin.register(AccountEvent)
class AccountEventAdmin(InstanceAdmin, AuditEventAdmin):  # type: ignore[misc]
    purpose = "Sign-ins, failures and changes for every account, and attempts on addresses that have none."

    def get_queryset(self, request: HttpRequest) -> Any:
        # Bypass the scoped manager: the rest of the page is still rendered in a workspace's scope.
        return models.QuerySet(AccountEvent).filter(workspace_id=INSTANCE).order_by("-id")
