"""The portal's pages for streams to a SIEM."""

from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from apps.console.forms.base import SectionForm
from apps.console.forms.derived import Derived
from apps.console.presenters import siem
from apps.core.errors import Invalid
from apps.oversight.models import SiemStream, Topic
from apps.oversight.siem import backlog, streams
from apps.portal.columns import url_column
from apps.portal.definition_admin import ConnectedAdmin
from apps.portal.forms.headers import as_headers, as_rows, header_rows
from apps.ports.probes import Finding
from apps.secrets.models import Secret
from apps.tenancy.actors import Actor
from apps.tenancy.levels import Level
from apps.tenancy.pages import actor_of


class SiemStreamForm(SectionForm):
    section = streams.SIEM_STREAMS
    folded = ("signing_secret_id", "path_secret_id")
    about_folded = "Signing, a secret path"

    format = Derived(labels=SiemStream.Format)
    url = Derived(label="URL", help_text="With its path. Its host must be listed under Egress.")
    headers = header_rows([])
    topics = Derived(label="What it is sent", labels=Topic)
    signing_secret_id = Derived(label="Signing secret", help_text="For a receiver that checks signatures.")
    path_secret_id = Derived(
        label="Secret rest of the path",
        help_text="For a URL that is itself a credential. It is added after the URL.",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        secrets = sorted(Secret.objects.values_list("name", flat=True))
        self.fields["headers"] = header_rows(
            secrets,
            help_text="For Splunk, Authorization with the prefix “Splunk ”. For Datadog, DD-API-KEY.",
        )
        for field in ("path_secret_id", "signing_secret_id"):
            self.offer(field, secrets, blank="None")

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "headers": as_rows(self.row.headers)}

    def definition(self) -> dict[str, Any]:
        definition = self.given(*self.fields)
        return {**definition, "headers": as_headers(definition.get("headers", []))}


@admin.register(SiemStream)
class SiemStreamAdmin(ConnectedAdmin):
    level = Level.BOTH
    purpose = "Where audit events and what content safety finds are sent, in batches and without content."
    about_the_test = "It sends one event, named siem_stream.test."
    row_form = SiemStreamForm
    form_template = "admin/siem_stream.html"
    list_before_template: Any = "admin/siem_purpose.html"
    list_display = ("name", url_column("url", "URL"), "format", "state")

    def state(self, stream: SiemStream) -> str:
        return siem.in_words(backlog.status_of(stream))

    def probe(self, actor: Actor, row: SiemStream) -> Finding:
        return streams.probe(actor, row)

    def routes(self) -> list[tuple[str, str, Any]]:
        return [*super().routes(), ("<object_id>/resend/", "resend", require_POST(self.resend))]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        page, workspace = super().changelist_view(request), actor_of(request).workspace
        if getattr(page, "context_data", None):
            page.context_data |= {
                "inherited": streams.inherited_by(workspace),
                "is_the_tenants": workspace.is_management,
            }
        return page

    def edit(self, request: HttpRequest, row: Any, title: str, **context: Any) -> HttpResponse:
        if row is not None:
            status = backlog.status_of(row)
            context |= {"status": status, "state": siem.in_words(status)}
        return super().edit(request, row, title, **context)

    def after_saving(self, request: HttpRequest, result: Any) -> str:
        return self.url("change", result.id)

    def resend(self, request: HttpRequest, object_id: str) -> HttpResponse:
        stream = self.row(request, object_id)
        try:
            streams.resend(actor_of(request), stream, {"since": request.POST.get("since")})
        except Invalid:
            messages.error(request, "Give the date and the time from which to send again.")
        else:
            messages.success(request, "Everything since then will be sent. Reload to see how far it is.")
        return redirect(self.url("change", stream.id))
