"""Admin base classes for definitions that a manifest can also declare."""

import copy
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.api.serializers.policy import Days
from apps.console.forms.base import RowForm
from apps.console.presenters import obstacles, remedies
from apps.core.drf.serializers import Strict, validated
from apps.egress.policy import load_policy
from apps.manifests.warnings import warnings_for
from apps.policy.backtests import preview_policy_change, run_backtest, trying_only
from apps.policy.models import Rule
from apps.portal.base import EditableAdmin
from apps.ports.probes import Finding
from apps.tenancy.actors import Actor
from apps.tenancy.inheritance import inherited
from apps.tenancy.pages import actor_of


class DefinitionAdmin(EditableAdmin):
    """After a save, shows the same warnings as applying a manifest does."""

    search_fields = ("name",)

    def cautions(self, actor: Actor, row: Any) -> list[str]:
        return list(warnings_for(row, load_policy(actor.workspace)))

    def show_stored(self, request: HttpRequest, row: Any, **context: Any) -> HttpResponse:
        """The row's page, as the answer to another of its forms."""
        context |= {"original": row, "delete_url": self.url("delete", row.id)}
        # Render as a GET, so that the form shows the stored values. It posts to the change page.
        shown = copy.copy(request)
        shown.method = "GET"
        return self.edit(shown, row, str(row), form_action=self.url("change", row.id), **context)


class BacktestedAdmin(DefinitionAdmin):
    """A section whose form can be backtested against recorded calls before it is saved."""

    form_template = "admin/backtested_form.html"

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        if rows := inherited(self.model, actor_of(request).workspace):
            kind, names = self.opts.verbose_name_plural, ", ".join(map(str, rows))
            messages.info(request, f"The tenant's {kind} apply as well: {names}. See Tenant policy.")
        return super().changelist_view(request)

    def preview(self, request: HttpRequest, form: RowForm) -> dict[str, Any]:
        actor, days = actor_of(request), validated(_Span, {"days": request.POST.get("days") or None})["days"]
        is_valid, draft = preview_policy_change(actor, form.submit)
        tried = [form.result.name] if is_valid and isinstance(form.result, Rule) else []
        backtest = run_backtest(actor, trying_only(draft, tried), days) if is_valid else None
        return {"backtest": backtest, "days": days}


class ConnectedAdmin(DefinitionAdmin):
    """A section whose rows have a connection test, and links to the settings that block them."""

    about_the_test: ClassVar[str]

    def probe(self, actor: Actor, row: Any) -> Finding:
        raise NotImplementedError

    def routes(self) -> list[tuple[str, str, Any]]:
        return [*super().routes(), ("<object_id>/test/", "test", self.test)]

    def test(self, request: HttpRequest, object_id: str) -> HttpResponse:
        """Tests the connection and shows the result on the row's page. Only the audit log stores it."""
        row = self.row(request, object_id)
        if request.method != "POST":
            return redirect(self.url("change", row.id))
        finding = self.probe(actor_of(request), row)
        return self.show_stored(request, self.row(request, object_id), finding=finding)

    def edit(self, request: HttpRequest, row: Any, title: str, **context: Any) -> HttpResponse:
        if row is not None:
            actor, finding = actor_of(request), context.get("finding")
            causes = [finding.cause] if finding and finding.cause else []
            causes += obstacles.obstacles_to(row, load_policy(actor.workspace))
            back = urlencode({"next": self.url("change", row.id)})
            found = dict.fromkeys(one for cause in causes for one in remedies.for_cause(actor, cause))
            context |= {
                "test_url": self.url("test", row.id),
                "about_the_test": self.about_the_test,
                "remedies": [
                    replace(one, url=f"{one.url}{'&' if '?' in one.url else '?'}{back}") for one in found
                ],
            }
        return super().edit(request, row, title, **context)


class _Span(Strict):
    days = Days()
