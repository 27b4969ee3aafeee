from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.db import models
from django.db.models import Q
from django.http import HttpRequest, HttpResponse

from apps.api.serializers.audit import AuditEventSerializer
from apps.audit.models import INSTANCE, AccountEvent, AuditEvent
from apps.audit.search import EventQuery, search
from apps.audit.wording import OUTCOMES
from apps.console.presenters.audit_sentences import changes_in, sentence_of
from apps.console.time_zone import query_for_the_api
from apps.core.drf.filters import filled_in
from apps.core.drf.serializers import validated
from apps.core.errors import SoitError, not_found
from apps.core.form_errors import message_for_a_page
from apps.core.scope import in_workspace, unscoped
from apps.oversight import tenant_audit
from apps.portal.base import InstanceAdmin, ScopedAdmin
from apps.tenancy.levels import Level
from apps.tenancy.pages import actor_of

#: Words have no index, so a search reads only this many events until it is asked to read all.
MOST_SEARCHED = 20_000


@admin.register(AuditEvent)
class AuditEventAdmin(ScopedAdmin):
    level = Level.BOTH
    purpose = (
        "Every sign-in, privileged change, tool call and refusal. The database refuses to "
        "change an event, and each is sealed."
    )

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        # Bookmarks may hold Django's own spelling of a filter.
        filters = {
            name.removesuffix("__exact"): value for name, value in filled_in(request.GET.dict()).items()
        }
        before, is_own, problem, found = filters.pop("before", ""), self.model is AuditEvent, "", []
        workspaces = actor_of(request).workspace.governed().order_by("name") if self._spans(request) else []
        older, searches_all, last_searched = Q(id__lt=before) if before else Q(), filters.pop("all", ""), None
        try:
            if "q" in filters and not searches_all:
                last_searched = self._last_searched(request, older)
            searched = older & Q(id__gte=last_searched.id) if last_searched else older
            found = self._newest(request, filters, searched)
        except SoitError as error:
            problem = message_for_a_page(error, {"q": "Search"})
        context = {
            "purpose": self.purpose,
            "filters": filters,
            "problem": problem,
            "outcomes": OUTCOMES.items(),
            "events": [
                (event, sentence_of(event), self.url("change", event.id))
                for event in found[: self.list_per_page]
            ],
            "has_more_filters": bool(filters.keys() - {"q", "outcome", "workspace"}),
            "older": found[-2].id if len(found) > self.list_per_page else None,
            "last_searched": last_searched,
            "export": f"/api/v1/exports/audit?{query_for_the_api({**filters, 'format': ''})}"
            if is_own and not workspaces
            else "",
            "workspaces": workspaces,
        }
        return self.page(request, "admin/audit.html", "Audit" if is_own else "Account events", **context)

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        event = self.row(request, object_id)
        sentence = sentence_of(event)
        context = {"original": event, "sentence": sentence, "lines": changes_in(event)}
        record = dict(AuditEventSerializer(event).data)
        return self.page(request, "admin/audit_event.html", str(sentence), record=record, **context)

    def _spans(self, request: HttpRequest) -> bool:
        """A tenant's audit covers all of its workspaces."""
        return self.model is AuditEvent and actor_of(request).workspace.is_management

    def _last_searched(self, request: HttpRequest, older: Q) -> AuditEvent | None:
        """None if the search can read all the events."""
        last_and_next = self._newest(request, {}, older, skipped=MOST_SEARCHED - 1, count=2)
        return last_and_next[0] if len(last_and_next) == 2 else None

    def _newest(
        self, request: HttpRequest, filters: dict[str, str], older: Q, *, skipped: int = 0, count: int = 0
    ) -> list[AuditEvent]:
        actor, part = actor_of(request), slice(skipped, skipped + (count or self.list_per_page + 1))
        if self._spans(request):
            events = tenant_audit.events_for(actor, validated(tenant_audit.TenantEventQuery, filters))
            with unscoped():
                return tenant_audit.shown(actor, events.filter(older).order_by("-id")[part])
        events = search(validated(EventQuery, filters))
        with in_workspace(actor.workspace.id if self.model is AuditEvent else INSTANCE):
            return list(events.filter(older).order_by("-id")[part])

    def row(self, request: HttpRequest, object_id: str) -> Any:
        if not self._spans(request):
            return super().row(request, object_id)
        events = tenant_audit.events_for(actor := actor_of(request), {})
        with unscoped():
            found = tenant_audit.shown(actor, events.filter(id=unquote(object_id)))
        if not found:
            raise not_found("audit event", object_id)
        return found[0]


@admin.register(AccountEvent)
class AccountEventAdmin(InstanceAdmin, AuditEventAdmin):  # type: ignore[misc]
    purpose = "Sign-ins, failures and changes for every account, and attempts on addresses that have none."

    def get_queryset(self, request: HttpRequest) -> Any:
        # Bypass the scoped manager: the rest of the page is still rendered in a workspace's scope.
        return models.QuerySet(AccountEvent).filter(workspace_id=INSTANCE).order_by("-id")
