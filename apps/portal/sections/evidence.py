"""The portal's pages for the seal, retention and erasures."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Min
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.console.confirmations import ConfirmedForm
from apps.console.forms.derived import Derived
from apps.console.presenters import consequences
from apps.ledger.models import Run
from apps.observe.models import Erasure, Log, Retention, Tombstone, Unsealed
from apps.observe.retention import erasures, periods
from apps.observe.retention.periods import RETENTION, TENANT_RETENTION
from apps.observe.seal import keys, logs, notes
from apps.portal.base import EditableAdmin, ScopedAdmin
from apps.tenancy.definitions import Setting
from apps.tenancy.levels import Level
from apps.tenancy.pages import actor_of


@admin.register(Log)
class SealAdmin(ScopedAdmin):
    level = Level.BOTH
    is_one_page = True

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        context = {
            "log": logs.open_log(),
            "closed": Log.objects.exclude(closed_at=None).order_by("-id"),
            "keys": notes.as_pem(keys.public()),
            "unsealed": Unsealed.objects.count(),
            "oldest": Unsealed.objects.aggregate(time=Min("created_at"))["time"],
            "tombstones": Tombstone.objects.order_by("-id")[:10],
        }
        return self.page(request, "admin/seal.html", "Seal", **context)


class RetentionForm(ConfirmedForm):
    serializer = TENANT_RETENTION.serializer
    groups = [
        ("Content", ["content_days", "content_free", "grace_seconds"]),
        ("Records", ["records_days", "min_records_days"]),
    ]

    content_days = Derived(
        label="Keep content for, in days",
        help_text="Inputs, outputs, artifacts and comments. Empty keeps them as long as their records.",
    )
    content_free = Derived(
        label="Drop content once a run has ended",
        help_text="Agents then forget a conversation's earlier turns, and no run can be retried or replayed.",
    )
    grace_seconds = Derived(
        label="Seconds until then", help_text="The time that a caller has to fetch its answer."
    )
    records_days = Derived(
        label="Keep records for, in days",
        help_text=f"Runs, costs and audit events. At least {periods.FEWEST_RECORD_DAYS}, or empty for ever.",
    )
    min_records_days = Derived(
        label="Keep records for at least, in days", help_text="No workspace can then remove them sooner."
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if self.setting is RETENTION:
            del self.fields["min_records_days"]

    @property
    def setting(self) -> Setting:
        return TENANT_RETENTION if self.actor.workspace.is_management else RETENTION

    def describe(self) -> dict[str, Any]:
        return self.setting.describe()

    def perform(self) -> Any:
        self.lock()
        before = self.describe()
        self.setting.replace(self.actor, self.given(*self.fields))
        self.confirmation = consequences.of_retention(self.actor.workspace, before, self.describe())
        return "the retention"


@admin.register(Retention)
class RetentionAdmin(EditableAdmin):
    level = Level.BOTH
    is_one_page = True
    row_form = RetentionForm

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        purpose = (
            "It applies at once to what is stored already, and nothing that goes can be brought back. What a "
            "live run or a call in doubt needs is spared, and the seal still verifies."
        )
        return self.edit(request, actor_of(request).workspace, "Retention", purpose=purpose)


class ErasureForm(ConfirmedForm):
    run_id = forms.CharField(
        label="A run's id", required=False, help_text="With its children, retries and replays."
    )
    member = forms.CharField(
        label="Or a member's address", required=False, help_text="Also of one who has left."
    )
    end_user = forms.CharField(
        label="Or an end user", required=False, help_text="As callers gave it in end_user."
    )

    def perform(self) -> Any:
        erasure = erasures.ask(self.actor, self.given("run_id", "member", "end_user"))
        self.confirmation = consequences.of_erasing(erasure)
        return erasure


@admin.register(Erasure)
class ErasureAdmin(EditableAdmin):
    purpose = (
        "Requests to erase one run's content, or one person's. What a live run still needs is erased later."
    )
    row_form = ErasureForm
    list_display = ("of", "outcome", "erased_runs", "asked_by", "created_at")
    prefillable = ("run_id", "end_user")

    def of(self, erasure: Erasure) -> str:
        return str(erasure)

    @admin.display(description="Status")
    def outcome(self, erasure: Erasure) -> str:
        return "nothing matched" if erasure.nothing_matched else erasure.status

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        erasure = self.row(request, object_id)
        context = {
            "original": erasure,
            "outcome": self.outcome(erasure),
            "shown": erasures.ErasureSerializer(erasure).data,
            "waiting": Run.objects.filter(id__in=erasure.examples.get("waiting", [])).order_by("id"),
            "add_url": self.url("add") if self.has_add_permission(request) else "",
        }
        return self.page(request, "admin/erasure.html", f"Erasure of {erasure}", **context)

    def routes(self) -> list[tuple[str, str, Any]]:
        return [route for route in super().routes() if route[1] != "delete"]

    def edit(self, request: HttpRequest, row: Any, title: str, **context: Any) -> HttpResponse:
        return super().edit(request, row, "Erase content", saving="Erase", **context)

    def saved(self, request: HttpRequest, result: Any) -> HttpResponse:
        messages.success(request, "The erasure has begun. Reload this page to see how far it is.")
        return redirect(self.url("change", result.id))
