"""The portal's page for the signed report of a period."""

from datetime import date, timedelta
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.shortcuts import redirect
from django.utils import timezone

from apps.oversight.models import SignedReport
from apps.portal.base import ScopedAdmin
from apps.tenancy.levels import Level
from apps.tenancy.pages import actor_of


class PeriodForm(forms.Form):
    first = forms.DateField()
    last = forms.DateField()

    def clean(self) -> None:
        if self.errors:
            raise forms.ValidationError("Give the period's first and last day.")
        if self.cleaned_data["first"] > min(self.cleaned_data["last"], timezone.now().date()):
            raise forms.ValidationError("The first day can be neither after the last, nor after today.")


@admin.register(SignedReport)
class SignedReportAdmin(ScopedAdmin):
    level = Level.BOTH
    is_one_page = True

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        today, workspace = timezone.now().date(), actor_of(request).workspace
        form = PeriodForm(request.GET if "first" in request.GET else None)
        if form.is_valid():
            first, last = form.cleaned_data["first"], min(form.cleaned_data["last"], today)
            path = f"tenants/{workspace.tenant_id}/audit" if workspace.is_management else "audit"
            return redirect(
                f"/api/v1/{path}/report?{urlencode({'from': first, 'to': last + timedelta(days=1)})}"
            )
        context = {
            "problems": form.non_field_errors(),
            "first": request.GET.get("first") or _start_of_last_month(today).isoformat(),
            "last": request.GET.get("last") or today.isoformat(),
            "is_the_tenants": workspace.is_management,
        }
        return self.page(request, "admin/signed_report.html", "Signed report", **context)


def _start_of_last_month(today: date) -> date:
    return (today.replace(day=1) - timedelta(days=1)).replace(day=1)
