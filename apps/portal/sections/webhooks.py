import json
from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from apps.console.forms.base import SectionForm
from apps.console.forms.derived import Derived
from apps.notifications import webhooks
from apps.notifications.models import Topic, Webhook
from apps.notifications.slack import app as slack_app
from apps.portal.columns import url_cell
from apps.portal.definition_admin import DefinitionAdmin
from apps.secrets.models import Secret
from apps.tenancy.levels import Level
from apps.tenancy.pages import actor_of


class WebhookForm(SectionForm):
    section = webhooks.WEBHOOKS
    shown_when = {
        "path_secret_id": ("format", [Webhook.Format.JSON.value, Webhook.Format.SLACK.value]),
        **dict.fromkeys(["token_secret_id", "channel"], ("format", [Webhook.Format.SLACK_APP.value])),
    }

    format = Derived(labels=Webhook.Format)
    url = Derived(label="URL", help_text="Its host must be listed under Egress. Every member can read it.")
    path_secret_id = Derived(
        label="Secret rest of the path",
        help_text="For a URL that is itself a credential, such as Slack's. It is added after the URL.",
    )
    signing_secret_id = Derived(
        label="Signing secret",
        help_text="Needed for JSON and for a Slack app. Each secret must be bound to the URL's host.",
    )
    token_secret_id = Derived(label="Bot token")
    channel = Derived(
        label="Channel ID", help_text="Such as C0123456789. Slack shows it in the channel's details."
    )
    topics = Derived(labels=Topic)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        for field in ("path_secret_id", "signing_secret_id", "token_secret_id"):
            self.offer(field, Secret.objects.all(), blank="None")


@admin.register(Webhook)
class WebhookAdmin(DefinitionAdmin):
    level = Level.BOTH
    purpose = "Where approvals, calls in doubt, budget alerts and failed runs are announced, beside mail."
    row_form = WebhookForm
    form_template = "admin/webhook.html"
    list_display = ("name", "address", "format")

    def address(self, webhook: Webhook) -> str:
        return f"{webhook.url}/…" if webhook.path_secret_id else url_cell(webhook.url)

    def edit(self, request: HttpRequest, row: Any, title: str, **context: Any) -> HttpResponse:
        manifest = json.dumps(slack_app.manifest(), indent=2)
        return super().edit(request, row, title, slack_manifest=manifest, **context)

    def routes(self) -> list[tuple[str, str, Any]]:
        return [*super().routes(), ("<object_id>/test/", "test", require_POST(self.send_test))]

    def send_test(self, request: HttpRequest, object_id: str) -> HttpResponse:
        delivery = webhooks.send_test(actor_of(request), self.row(request, object_id))
        messages.success(request, "A test is on its way. Reload this page to see how it went.")
        return redirect("admin:outbox_delivery_change", delivery.id)
