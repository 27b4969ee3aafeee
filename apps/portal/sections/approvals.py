from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.loader import render_to_string

from apps.accounts.models import name_for_reading
from apps.approvals.models import Approval
from apps.console.decision_pages import decide_or_show
from apps.observe.runs.approvals import show_approvals
from apps.portal.base import ScopedAdmin
from apps.tenancy.pages import actor_of


class StatusFilter(admin.SimpleListFilter):
    title = parameter_name = "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(state.value, state.label) for state in Approval.State]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Approval]) -> QuerySet[Approval]:
        return queryset.filter(Approval.having(status)) if (status := self.value()) else queryset


@admin.register(Approval)
class ApprovalAdmin(ScopedAdmin):
    purpose = "Calls that a rule has held for a person to decide."
    list_display = ("asked", "arguments", "status", "asked_by", "created_at")
    list_filter = (StatusFilter,)
    list_select_related = ("run", "step")
    search_fields = ("target",)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return lookup == "status"

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing = super().get_changelist_instance(request)
        for shown in show_approvals(actor_of(request), list(listing.result_list)):
            shown.approval.shown = shown  # type: ignore[attr-defined]
        return listing

    @admin.display(description="Request")
    def asked(self, approval: Any) -> str:
        return str(approval.shown.headline)

    def arguments(self, approval: Any) -> str:
        return render_to_string("approval_in_brief.html", {"shown": approval.shown})

    def asked_by(self, approval: Approval) -> str:
        return name_for_reading(approval.run.principal)

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if (context := decide_or_show(request, unquote(object_id))) is None:
            return redirect(request.path)
        return self.page(request, "admin/approval.html", context["shown"].headline, **context)
