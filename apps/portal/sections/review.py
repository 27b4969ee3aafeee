from functools import partial
from itertools import groupby
from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.console import confirmations
from apps.console.presenters import removals
from apps.policy.models import AccessReview
from apps.portal.base import ScopedAdmin
from apps.review import services
from apps.review.findings import DAYS
from apps.review.fixes import Remove
from apps.secrets.models import Secret
from apps.tenancy.pages import actor_of
from apps.tenancy.roles import Action


@admin.register(AccessReview)
class ReviewAdmin(ScopedAdmin):
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        found = groupby(services.findings_for(actor_of(request)), lambda finding: finding.kind.label)
        groups = [(label, list(findings)) for label, findings in found]
        return self.page(request, "admin/review.html", "Review access", groups=groups, days=DAYS)

    def open(self, request: HttpRequest, object_id: str) -> HttpResponse:
        actor = actor_of(request)
        if request.method == "POST":
            actor.require(Action.GOVERN)
        finding = services.find(actor, object_id)
        if request.method != "POST":
            backtest = services.backtest(actor, finding)
            return self.page(
                request, "admin/finding.html", finding.subject, finding=finding, backtest=backtest
            )
        mode, fix = request.POST.get("mode") or None, finding.fix
        accept = partial(services.accept, actor, finding, {"mode": mode})
        if isinstance(fix, Remove) and isinstance(fix.row, Secret):
            confirmations.carry_out(request, removals.of_removing(actor, fix.row), accept, back=request.path)
        else:
            accept()
        assert fix is not None
        observing = "The rule only observes, so the finding stays until you enforce it."
        messages.success(request, observing if mode == "observe" else f"Done. {fix.description}")
        return redirect(self.url("changelist"))
