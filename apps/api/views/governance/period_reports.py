"""The signed report of a period."""

from django.http import StreamingHttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request

from apps.api.base.downloads import ZIP_RESPONSE, download
from apps.api.base.tenants import TenantView
from apps.api.base.viewsets import ScopedView
from apps.core.drf.openapi import DOWNLOAD
from apps.oversight.reports import writer
from apps.tenancy.levels import Level
from apps.tenancy.roles import Action


class PeriodReportView(ScopedView):
    """A signed zip of the controls in force, their changes, refusals, approvals, overrides and access."""

    level = Level.BOTH
    needs = {"get": Action.AUDIT}

    @extend_schema(parameters=[writer.PeriodReportQuery, DOWNLOAD], responses=ZIP_RESPONSE)
    def get(self, request: Request, **_: str) -> StreamingHttpResponse:
        report = writer.begin(self.actor, request.query_params.dict())
        return download(report.chunks(), report.file_name, "application/zip")


class TenantReportView(TenantView, PeriodReportView):
    """The signed report of the tenant and of each of its workspaces."""
