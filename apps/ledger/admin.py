from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.core import money
from apps.ledger.models import CostEntry, Run, ToolCall
from apps.tenancy.portal_pages import ScopedAdmin


class LedgerAdmin(ScopedAdmin):
    """Each row opens its run's page."""

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        row = self.row(request, object_id)
        return redirect("console:run", getattr(row, "run_id", row.id))


@admin.register(Run)
class RunAdmin(LedgerAdmin):
    purpose = (
        "Every agent run and direct call. "
        "They appear as soon as someone chats in the console or uses the API."
    )
    list_display = ("id", "name", "status", "principal", "created_at")
    list_filter = ("status", "mode", "created_at")
    search_fields = ("=id", "name", "principal")


@admin.register(ToolCall)
class ToolCallAdmin(LedgerAdmin):
    purpose = "Every tool call, sent or refused."
    list_display = ("tool", "status", "attempt_count", "idempotency_key", "created_at")
    list_filter = ("status", "effect", "created_at")
    search_fields = ("tool", "=idempotency_key")


@admin.register(CostEntry)
class CostAdmin(LedgerAdmin):
    purpose = "One entry for each attempt of a model or tool call, at the price that it had then."
    list_display = ("source", "usd", "estimated", "billing_basis", "created_at")
    list_filter = ("source_kind", "estimated", "created_at")
    search_fields = ("source",)

    @admin.display(description="USD", ordering="amount")
    def usd(self, cost: CostEntry) -> str:
        return "unknown" if cost.amount is None else money.as_text(cost.amount)
