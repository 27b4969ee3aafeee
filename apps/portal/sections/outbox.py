from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from apps.ops.deliveries import send_again
from apps.outbox.models import Delivery
from apps.portal.base import ScopedAdmin
from apps.tenancy.levels import Level
from apps.tenancy.pages import actor_of


@admin.register(Delivery)
class DeliveryAdmin(ScopedAdmin):
    level = Level.BOTH
    purpose = (
        "Each event, for each webhook, mail recipient and installed consumer. "
        "One that failed 64 times is a dead letter: open it to send it again."
    )
    list_display = ("type", "consumer", "status", "attempts", "created_at")
    list_filter = ("status", "consumer", "created_at")
    search_fields = ("type", "=event_id")
    facts = (
        "status",
        "addressee",
        "event_id",
        "created_at",
        "data",
        "attempts",
        "last_error",
        "due_at",
        "delivered_at",
    )
    facts_template = "admin/delivery.html"

    def routes(self) -> list[tuple[str, str, Any]]:
        return [*super().routes(), ("<object_id>/resend/", "resend", require_POST(self.resend))]

    def resend(self, request: HttpRequest, object_id: str) -> HttpResponse:
        delivery = send_again(actor_of(request), self.row(request, object_id))
        messages.success(request, f"{delivery} will be sent again.")
        return redirect(self.url("changelist"))
