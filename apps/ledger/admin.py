from datetime import datetime

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.core import money
from apps.core.text import clip
from apps.ledger.models import CallInDoubt, CostEntry, Run, ToolCall
from apps.observe.answering import answer_or_show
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


@admin.register(CallInDoubt)
class InDoubtAdmin(ScopedAdmin):
    purpose = (
        "Writes that were sent and never answered. None is sent again until you say so: "
        "look for its idempotency key on the far side, then open it and answer."
    )
    list_display = ("tool", "arguments", "idempotency_key", "late_reply", "sent")
    search_fields = ("tool", "=idempotency_key")
    ordering = ("id",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[CallInDoubt]:
        calls = CallInDoubt.objects.filter(status=ToolCall.State.IN_DOUBT).order_by("id")
        return calls.select_related("step").prefetch_related("lateanswers")

    def arguments(self, call: ToolCall) -> str:
        return clip(call.step.input_summary, 120)

    def late_reply(self, call: ToolCall) -> str:
        return ", ".join(late.ending for late in call.lateanswers.all()) or "none"

    def sent(self, call: ToolCall) -> datetime | None:
        return call.outbound_started_at

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if (context := answer_or_show(request, unquote(object_id))) is None:
            return redirect(self.url("changelist"))
        return self.page(request, "admin/tool_call.html", context["shown"].call.tool, **context)


@admin.register(CostEntry)
class CostAdmin(LedgerAdmin):
    purpose = "One entry for each attempt of a model or tool call, at the price that it had then."
    list_display = ("source", "usd", "estimated", "billing_basis", "created_at")
    list_filter = ("source_kind", "estimated", "created_at")
    search_fields = ("source",)

    @admin.display(description="USD", ordering="amount")
    def usd(self, cost: CostEntry) -> str:
        return "unknown" if cost.amount is None else money.as_text(cost.amount)
