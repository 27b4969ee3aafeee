from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.approvals.models import Approval
from apps.console.decision_pages import decide_or_show
from apps.portal.base import ScopedAdmin


class StatusFilter(admin.SimpleListFilter):
    title = parameter_name = "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(state.value, state.label) for state in Approval.State]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Approval]) -> QuerySet[Approval]:
        return queryset.filter(Approval.having(status)) if (status := self.value()) else queryset


@admin.register(Approval)
class ApprovalAdmin(ScopedAdmin):
    purpose = "Calls that a rule has held for a person to decide."
    list_display = ("target", "status", "asked_by", "created_at", "expires_at")
    list_filter = (StatusFilter,)
    list_select_related = ("run",)
    search_fields = ("target",)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return lookup == "status"

    def asked_by(self, approval: Approval) -> str:
        return approval.run.principal

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if (context := decide_or_show(request, unquote(object_id))) is None:
            return redirect(request.path)
        return self.page(request, "admin/approval.html", context["shown"].approval.target, **context)
