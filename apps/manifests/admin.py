from typing import Any

from django.http import HttpRequest

from apps.core.serializers import Strict, validated
from apps.egress.policy import load_policy
from apps.manifests.cautions import cautions
from apps.policy.backtests import drafted, run_backtest
from apps.policy.representations import Days
from apps.tenancy.actors import Actor
from apps.tenancy.forms import RowForm
from apps.tenancy.pages import actor_of
from apps.tenancy.portal_pages import EditableAdmin


class DefinitionAdmin(EditableAdmin):
    """Gives the same warnings as `apply`."""

    search_fields = ("name",)

    def cautions(self, actor: Actor, row: Any) -> list[str]:
        return list(cautions(row, load_policy(actor.workspace)))


class BacktestedAdmin(DefinitionAdmin):
    """Its form can first be tried on the recorded calls."""

    form_template = "admin/backtested_form.html"

    def try_out(self, request: HttpRequest, form: RowForm) -> dict[str, Any]:
        actor, days = actor_of(request), validated(_Span, {"days": request.POST.get("days") or None})["days"]
        is_valid, draft = drafted(actor, form.submit)
        return {"backtest": run_backtest(actor, draft, days) if is_valid else None, "days": days}


class _Span(Strict):
    days = Days()
