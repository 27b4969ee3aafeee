from datetime import datetime
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.db.models import QuerySet, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from apps.accounts.models import name_for_reading
from apps.console import confirmations
from apps.console.decision_pages import resolve_or_show
from apps.console.presenters import consequences
from apps.console.templatetags.soit import short_usd, usd
from apps.console.templatetags.soit_transcript import on_one_line
from apps.core.data.documents import read_loosely
from apps.core.data.text import clip, storable
from apps.ledger.access import explain, grants, readings
from apps.ledger.models import Access, CallInDoubt, CostEntry, MemberGrant, Run, Subject, ToolCall
from apps.portal.base import ScopedAdmin
from apps.portal.forms.grants import GrantForm
from apps.portal.ledger_admin import LedgerAdmin
from apps.tenancy.models import Membership
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action


@admin.register(Run)
class RunAdmin(LedgerAdmin):
    purpose = (
        "Every agent run and direct call. "
        "They appear as soon as someone chats in the console or uses the API."
    )
    list_display = ("name", "status", "by", "cost", "created_at")
    list_filter = ("status", "mode", "created_at")
    search_fields = ("=id", "name", "principal")
    costs_by = "run_id"
    filter_choices = {
        "mode": (
            "agent",
            "workflow",
            "model",
            "tool",
            "knowledge_base",
            "ingestion",
            "indexing",
            "evaluation",
        )
    }

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listed = super().get_changelist_instance(request)
        costs = CostEntry.objects.filter(run_id__in=[run.id for run in listed.result_list])
        amounts = dict(costs.values_list("run_id").annotate(Sum("amount")))
        for run in listed.result_list:
            run.own_cost = amounts.get(run.id, 0)
        return listed

    @admin.display(ordering="principal")
    def by(self, run: Run) -> str:
        return name_for_reading(run.principal)

    def cost(self, run: Any) -> str:
        """Its own calls' only, since its children have rows too."""
        return "unknown" if run.own_cost is None else short_usd(run.own_cost)


class CallsAdmin(ScopedAdmin):
    """A list of tool calls, which shows some of what was said in them."""

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listed = super().get_changelist_instance(request)
        run_ids = [call.run_id for call in listed.result_list]
        readings.record_ids(actor_of(request), run_ids, readings.Via.TOOL_CALL)
        return listed


@admin.register(ToolCall)
class ToolCallAdmin(CallsAdmin, LedgerAdmin):  # type: ignore[misc]
    purpose = "Every tool call, sent or refused."
    list_display = ("tool", "status", "attempt_count", "idempotency_key", "created_at")
    list_filter = ("status", "effect", "created_at")
    search_fields = ("tool", "idempotency_key__exact")


@admin.register(CallInDoubt)
class InDoubtAdmin(CallsAdmin):
    purpose = (
        "Writes that were sent and never answered. None is sent again until you say so: "
        "look for its idempotency key in the remote system, then open it and answer."
    )
    list_display = ("tool", "arguments", "idempotency_key", "late_reply", "sent")
    search_fields = ("tool", "idempotency_key__exact")
    ordering = ("id",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[CallInDoubt]:
        calls = CallInDoubt.objects.filter(status=ToolCall.State.IN_DOUBT).order_by("id")
        return calls.select_related("step").prefetch_related("lateanswers")

    def arguments(self, call: ToolCall) -> str:
        return clip(on_one_line(read_loosely(call.step.input_summary)), 120)

    def late_reply(self, call: ToolCall) -> str:
        return ", ".join(late.ending for late in call.lateanswers.all()) or "none"

    def sent(self, call: ToolCall) -> datetime | None:
        return call.outbound_started_at

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if (context := resolve_or_show(request, unquote(object_id))) is None:
            return redirect(self.url("changelist"))
        return self.page(request, "admin/tool_call.html", context["shown"].call.tool, **context)


@admin.register(CostEntry)
class CostAdmin(LedgerAdmin):
    purpose = "One entry for each attempt of a model or tool call, at the price that it had then."
    list_display = ("source", "cost", "estimated", "billed_by", "created_at")
    list_filter = ("source_kind", "estimated", "created_at")
    search_fields = ("source",)
    costs_by = "id"
    filter_choices = {"source_kind": ("model", "builtin", "mcp", "plugin")}

    @admin.display(ordering="amount")
    def cost(self, entry: CostEntry) -> str:
        return usd(entry.amount)

    @admin.display(description="Billing basis", ordering="billing_basis")
    def billed_by(self, entry: CostEntry) -> str:
        return entry.billing_basis.replace("_", " ")


@admin.register(MemberGrant)
class GrantAdmin(ScopedAdmin):
    is_one_page = True

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        actor, is_post = actor_of(request), request.method == "POST"
        if is_post:
            actor.require(Action.MANAGE_MEMBERS)
        if grant_id := request.POST.get("revoke"):
            grant = grants.find(actor, storable(grant_id))
            asked = consequences.of_revoking_grant(grant)
            confirmations.carry_out(request, asked, lambda: grants.revoke(actor, grant), back=request.path)
            messages.success(request, "Revoked. Runs that relied on it stop at their next call.")
            return redirect(self.url("changelist"))
        if (form := GrantForm(actor, None, request.POST if is_post else None)).submit():
            messages.success(request, f"Granted {form.result}.")
            return redirect(self.url("changelist"))
        rows = [(grant, grants.describe(grant)) for grant in grants.visible_grants(actor)]
        return self.page(request, "admin/grants.html", "Grants", form=form, grants=rows)


@admin.register(Access)
class AccessAdmin(ScopedAdmin):
    is_one_page = True

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        members = Membership.objects.select_related("user", "workspace", "service_account").order_by(
            "user__email"
        )
        subjects = Subject.present().order_by("name")
        member, subject = (
            get_object_or_404(rows, id=asked) if (asked := request.GET.get(name)) else None
            for name, rows in (("member", members), ("subject", subjects))
        )
        about: list[Any] = [subject] if subject else list(subjects) if member else []
        who: list[Any] = [member] if member else list(members)
        context = {"members": members, "subjects": subjects, "member": member, "subject": subject}
        standings = explain.explain(actor_of(request), who, about)
        return self.page(request, "admin/access.html", "Who can do what", standings=standings, **context)
