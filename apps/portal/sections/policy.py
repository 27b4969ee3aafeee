from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.utils import unquote
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.html import format_html

from apps.agents.models import Agent
from apps.api.serializers.policy import HOLD_KINDS, NewHoldSerializer
from apps.approvals.services import NoteSerializer
from apps.console import confirmations
from apps.console.presenters import changes, consequences, removals
from apps.console.presenters.audit_sentences import actor_name
from apps.core.bounded import work
from apps.core.data.text import storable
from apps.core.drf.serializers import validated
from apps.core.errors import SoitError
from apps.knowledge.models import KnowledgeBase
from apps.ledger.access.runs import find_run
from apps.ledger.actions import control
from apps.llm.models import Model
from apps.manifests import apply
from apps.ops.backup import review
from apps.policy import backtests, holds, host_requests, revisions
from apps.policy.models import (
    Hold,
    HostRequest,
    Limit,
    Revision,
    Safety,
    Targeted,
)
from apps.portal.base import ScopedAdmin
from apps.portal.definition_admin import BacktestedAdmin, DefinitionAdmin
from apps.portal.forms import policy
from apps.tenancy import keys
from apps.tenancy.inheritance import named_in_governed
from apps.tenancy.levels import Level
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action
from apps.tenancy.submissions import changed_nothing
from apps.tools.models import ClientTool, Tool
from apps.workflows.models import Workflow


class TargetedAdmin(BacktestedAdmin):
    level = Level.BOTH

    def covers(self, row: Targeted) -> str:
        return ", ".join([*row.tools, *(f"model {name}" for name in row.model_patterns)]) or "every call"


@admin.register(Limit)
class LimitAdmin(TargetedAdmin):
    purpose = "How many calls, or tokens, may go. A run waits for room, and a direct call gets 429."
    row_form = policy.LimitForm
    list_display = ("name", "covers", "counted_for", "allows")

    def counted_for(self, limit: Limit) -> str:
        return limit.get_per_display() + (f", with the key {limit.api_key}" if limit.api_key else "")

    def allows(self, limit: Limit) -> str:
        return ", ".join(limit.allowance(name) for name in Limit.SIZES if getattr(limit, name))


@admin.register(Safety)
class SafetyAdmin(DefinitionAdmin):
    level = Level.BOTH
    is_one_page = True
    row_form = policy.SafetyForm

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        purpose = (
            "Patterns find well-formed credentials and identifiers. They miss names, addresses, "
            "passwords, and "
            "anything that is encoded or spelt out. Each finding goes on its run's record, without the text."
        )
        return self.edit(request, Safety(), "Content safety", purpose=purpose)


@admin.register(Hold)
class HoldAdmin(ScopedAdmin):
    level = Level.BOTH
    is_one_page = True

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        if request.method == "POST":
            self._change(request)
            return redirect(self.url("changelist"))
        workspace = actor_of(request).workspace
        standing = {hold.target: hold for hold in Hold.objects.order_by("id")}
        restores_hold = standing.pop(Hold.RESTORE, None)
        kinds: dict[str, Any] = dict(
            zip(HOLD_KINDS, [Agent, Workflow, KnowledgeBase, Tool, Model], strict=True)
        )
        free = {
            kind: [row for row in named_in_governed(workspace, model) if row.ref not in standing]
            for kind, model in kinds.items()
        }
        offered = [row for row in named_in_governed(workspace, ClientTool) if "*" not in row.name]
        return self.page(
            request,
            "admin/holds.html",
            "Holds",
            holds=standing.values(),
            tenants_holds=holds.of_tenant(workspace),
            free=free,
            client_tools=[row for row in offered if row.ref not in standing],
            is_stopped="" in standing,
            restores_hold=restores_hold,
            restore=restores_hold and review.review_of(actor_of(request), restores_hold),
            may_lift=holds.may_lift_restore_hold(actor_of(request)),
        )

    def _change(self, request: HttpRequest) -> None:
        actor = actor_of(request)
        actor.require(Action.GOVERN)
        if hold_id := request.POST.get("lift"):
            if (standing := Hold.objects.filter(id=storable(hold_id)).first()) is None:
                messages.info(request, "That hold has already been lifted.")
                return
            holds.lift(actor, standing.id)
            rest = "The runs that the restore paused wait until someone resumes or cancels them."
            messages.success(
                request,
                f"The hold is lifted. {rest}"
                if standing.is_of_a_restore
                else "The hold is lifted, and its runs go on.",
            )
            return
        if request.POST.keys() & {"revoke", "resume", "cancel"}:
            messages.success(request, self._act_on_restore_review(request))
            return
        given = {name: request.POST[name] for name in ("reason", *HOLD_KINDS) if name in request.POST}
        values = validated(NewHoldSerializer, given)
        named = [values[kind].ref for kind in HOLD_KINDS if values[kind]]
        if named:
            hold = holds.place(actor, named[0], values["reason"])
        elif "everything" in request.POST:
            asked = consequences.of_stopping_everything(actor.workspace)
            hold = confirmations.carry_out(
                request, asked, lambda: holds.place(actor, "", values["reason"]), back=request.path
            )
        else:
            return
        messages.success(request, f"No further call is made for {hold}.")

    def _act_on_restore_review(self, request: HttpRequest) -> str:
        """Revokes a key, or cancels or resumes a run, from the review that the restore hold shows."""
        actor = actor_of(request)
        if "revoke" in request.POST:
            key = keys.find_key(actor, storable(request.POST["revoke"]))
            asked = removals.of_removing(actor, key, "Revoke")
            confirmations.carry_out(request, asked, lambda: keys.revoke_key(actor, key), back=request.path)
            return f"The key {key} is revoked."
        if "cancel" in request.POST:
            run = find_run(actor, storable(request.POST["cancel"]))
            control.cancel(actor, run)
            return f"The run of {run.name} is canceled."
        run = find_run(actor, storable(request.POST["resume"]))
        control.resume(actor, run)
        return f"The run of {run.name} goes on once the hold is lifted."


@admin.register(Revision)
class RevisionAdmin(ScopedAdmin):
    level = Level.BOTH
    purpose = (
        "Each change to egress, rules, limits, budgets or content safety. Open one to compare or restore it."
    )
    list_display = ("revision", "what_changed", "by", "created_at")
    ordering = ("-number",)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        shown, workspace = list(changelist.result_list), actor_of(request).workspace
        earlier = Revision.objects.filter(number__in=[one.number - 1 for one in shown])
        documents = dict(earlier.values_list("number", "document"))
        for one in shown:
            before = documents.get(one.number - 1)
            one.changes = None if before is None else revisions.differences(before, one.document)
            one.is_in_force = one.number == workspace.policy_revision
        return changelist

    @admin.display(ordering="number")
    def revision(self, revision: Any) -> str:
        badge = ' <span class="soit"><span class="badge succeeded">In force</span></span>'
        return format_html(
            '<span class="unbroken">{}</span>' + (badge if revision.is_in_force else ""), revision
        )

    def what_changed(self, revision: Any) -> str:
        if revision.changes is None:
            return "The policy that the workspace began with." if revision.number == 1 else ""
        return changes.in_brief(revision.changes) or "Nothing: it is the same as the one before."

    def by(self, revision: Revision) -> str:
        return actor_name(revision.author)

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        actor, context = actor_of(request), {}
        revision = revisions.find(actor.workspace, unquote(object_id))
        if request.method == "POST":
            actor.require(Action.GOVERN)
            if "_try" not in request.POST:
                return self._restore(request, revision)
            context["backtest"] = self._backtest(request, revision)
        other = revisions.find(actor.workspace, request.GET.get("from") or str(max(1, revision.number - 1)))
        return self.page(
            request,
            "admin/revision.html",
            str(revision),
            revision=revision,
            author=actor_name(revision.author),
            other=other,
            numbers=Revision.objects.order_by("-number").values_list("number", flat=True)[:200],
            differences=revisions.differences(other.document, revision.document),
            if_restored=revisions.differences_if_restored(actor.workspace, revision),
            **context,
        )

    @work.atomic
    def _restore(self, request: HttpRequest, revision: Revision) -> HttpResponse:
        actor = actor_of(request)
        # With the lock, the difference that was confirmed is the one that is applied.
        actor.workspace.lock()
        asked = consequences.of_restoring(actor, revision)
        confirmations.carry_out(request, asked, lambda: apply.restore(actor, revision), back=request.path)
        work.require_results()
        messages.success(request, f"The policy is as it was at revision {revision.number}.")
        return redirect(self.url("changelist"))

    def _backtest(self, request: HttpRequest, revision: Revision) -> backtests.Report | None:
        changed_nothing(request)
        try:
            backtest = apply.restore(actor_of(request), revision, dry_run=True).backtest
        except SoitError as error:
            messages.error(request, f"It cannot be restored as it is. {error.message}")
            return None
        if backtest is None:
            messages.info(
                request, "It changes no rule, limit, budget or egress, so there is nothing to backtest."
            )
        return backtest


@admin.register(HostRequest)
class HostRequestAdmin(ScopedAdmin):
    purpose = "Hosts that builders have asked for, from a call that egress refused."
    list_display = ("host", "status", "asked_by", "reason", "created_at")
    list_filter = ("status",)
    search_fields = ("asked_by",)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        found, has_duplicates = super().get_search_results(request, queryset, search_term)
        if part := search_term.strip().lower():
            # Hosts are encrypted, so the database cannot search them.
            found |= queryset.filter(
                id__in=[one.id for one in queryset.only("host") if part in one.host.lower()]
            )
        return found, has_duplicates

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        actor = actor_of(request)
        asked = host_requests.find(actor, unquote(object_id))
        if request.method == "POST":
            note = validated(NoteSerializer, {"note": request.POST.get("note", "")})["note"]
            decided = host_requests.decide(actor, asked, grant="grant" in request.POST, note=note)
            messages.success(request, f"{decided} is {decided.status}.")
            return redirect(self.url("changelist"))
        others = HostRequest.objects.filter(host=asked.host, status=HostRequest.State.PENDING).exclude(
            id=asked.id
        )
        context = {
            "asked": asked,
            "askers": [asked, *others],
            "steps": host_requests.refused_steps(actor, asked),
        }
        return self.page(request, "admin/host_request.html", asked.host, **context)
