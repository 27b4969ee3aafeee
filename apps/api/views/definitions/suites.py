from functools import partial
from typing import Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.base.sections import SectionViewSet
from apps.api.base.settings import SettingView
from apps.api.base.viewsets import ScopedViewSet
from apps.api.base.waiting import after_waiting
from apps.api.serializers import suites as shown
from apps.core.drf.pagination import PageQuery
from apps.core.drf.rest import uploaded
from apps.core.drf.serializers import Strict, validated
from apps.evals import case_import, cases, releases, reports, wait
from apps.evals.definitions import SUITES, CaseSerializer
from apps.evals.models import Release, Report
from apps.evals.review_policy import RELEASE_POLICY
from apps.ledger.access.runs import find_run
from apps.ledger.actions import options
from apps.llm.references import ModelName
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action


class SuiteRunSerializer(options.LabelledSerializer):
    version = options.VersionOrDraft(
        required=False, help_text="By default the draft, for one who may edit it."
    )
    model = ModelName(default=None, allow_null=True, help_text="To try in place of its own.")


class NewCaseSerializer(CaseSerializer):
    name = serializers.CharField(max_length=100, required=False)
    run_id = serializers.CharField(
        max_length=40, required=False, help_text="Gives whatever is not given here, and its tools' results."
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """An empty field stays, since it takes the place of what the run would give."""
        return attrs


class NewCaseQuery(Strict):
    dry_run = serializers.BooleanField(default=False, help_text="Only show the case that would be saved.")


class AddedCaseSerializer(CaseSerializer):
    warnings = serializers.ListField(child=serializers.CharField())


class ImportedCasesSerializer(serializers.Serializer[Any]):
    created = serializers.IntegerField()
    updated = serializers.IntegerField()
    unchanged = serializers.IntegerField()
    warnings = serializers.ListField(child=serializers.CharField())


class SuiteViewSet(SectionViewSet):
    section = SUITES
    #: A grant on what it tests may allow these where the role does not, so the services decide.
    needs = {
        **SectionViewSet.needs,
        **dict.fromkeys(
            ["create", "update", "partial_update", "destroy", "runs", "add_case", "import_cases"],
            Action.READ_OWN,
        ),
    }

    def get_object(self) -> Any:
        suite = super().get_object()
        if self.action == "runs":
            reports.require_to_start(self.actor, suite)
        elif self.action != "retrieve":
            SUITES.authorise(self.actor, suite)
        return suite

    @extend_schema(
        request=SuiteRunSerializer,
        responses={202: shown.SuiteReportSerializer},
        parameters=[options.IDEMPOTENCY_KEY, options.WaitQuery],
    )
    @action(["POST"], detail=True)
    def runs(self, request: Request, name: str) -> HttpResponse:
        suite, values = self.get_object(), validated(SuiteRunSerializer, request.data)
        seconds, labels = options.seconds_to_wait(request), options.labels_of(request, values)
        report = reports.start(self.actor, suite, labels, values.get("version"), values["model"])
        return _shown_report(self.actor, report, seconds, status=202)

    @extend_schema(
        request=NewCaseSerializer,
        responses={201: AddedCaseSerializer, 200: AddedCaseSerializer},
        parameters=[NewCaseQuery],
    )
    @action(["POST"], detail=True, url_path="cases")
    def add_case(self, request: Request, name: str) -> Response:
        suite, given = self.get_object(), validated(NewCaseSerializer, request.data)
        run = find_run(self.actor, run_id) if (run_id := given.pop("run_id", None)) else None
        if validated(NewCaseQuery, request.query_params.dict())["dry_run"]:
            case, warnings = (
                cases.proposed(self.actor, run, suite, given)
                if run
                else (cases.checked(suite, given, cases.schema_of(suite)), [])
            )
            return Response({**case, "warnings": warnings})
        if run:
            _, case, warnings = cases.keep_run(self.actor, run, suite, given)
        else:
            case, warnings = cases.save(self.actor, suite, given), []
        return Response({**case, "warnings": warnings}, status=201)

    @extend_schema(
        request={"application/octet-stream": OpenApiTypes.BINARY}, responses=ImportedCasesSerializer
    )
    @action(["POST"], detail=True, url_path="import")
    def import_cases(self, request: Request, name: str) -> Response:
        """Takes CSV or JSON Lines."""
        return Response(vars(case_import.import_cases(self.actor, self.get_object(), uploaded(request))))


def _shown_report(actor: Actor, report: Report, seconds: float, status: int = 200) -> HttpResponse:
    def answer(actor: Actor) -> Response:
        return Response(shown.report_for(actor, reports.find(actor, report.id)), status=status)

    if report.ended_at or not seconds:
        return answer(actor)
    return after_waiting(actor, partial(wait.for_report, report.id, seconds), answer)


class ReportQuery(PageQuery, Strict):
    suite = serializers.CharField(max_length=64, required=False, source="suite_name")
    status = serializers.ChoiceField(Report.State.values, required=False)


def _filters(query: type[Strict], request: Request) -> dict[str, Any]:
    given = validated(query, request.query_params.dict())
    return {name: value for name, value in given.items() if name not in ("limit", "before")}


class ReportViewSet(ScopedViewSet):
    serializer_class = shown.ListedReportSerializer
    lookup_field = "id"
    needs = dict.fromkeys(["list", "retrieve", "cancel"], Action.READ_OWN)

    @extend_schema(parameters=[ReportQuery])
    def list(self, request: Request) -> Response:
        return self.page(reports.visible(self.actor).filter(**_filters(ReportQuery, request)))

    @extend_schema(parameters=[options.WaitQuery], responses=shown.SuiteReportSerializer)
    def retrieve(self, request: Request, id: str) -> HttpResponse:  # noqa: A002
        report = reports.find(self.actor, id)
        return _shown_report(self.actor, report, options.seconds_to_wait(request))

    @extend_schema(request=None, responses=shown.SuiteReportSerializer)
    @action(["POST"], detail=True)
    def cancel(self, request: Request, id: str) -> HttpResponse:  # noqa: A002
        reports.cancel(self.actor, report := reports.find(self.actor, id))
        return _shown_report(self.actor, report, 0)


class ReleaseQuery(PageQuery, Strict):
    subject = serializers.CharField(max_length=64, required=False, source="subject__name")
    status = serializers.ChoiceField(Release.State.values, required=False)


class ReleaseViewSet(ScopedViewSet):
    serializer_class = shown.ListedReleaseSerializer
    lookup_field = "id"
    needs = dict.fromkeys(["list", "retrieve", "approve", "reject", "override", "withdraw"], Action.READ)

    @extend_schema(parameters=[ReleaseQuery])
    def list(self, request: Request) -> Response:
        return self.page(releases.visible(self.actor).filter(**_filters(ReleaseQuery, request)))

    @extend_schema(parameters=[options.WaitQuery], responses=shown.ReleaseSerializer)
    def retrieve(self, request: Request, id: str) -> HttpResponse:  # noqa: A002
        release, seconds = self.get_object(), options.seconds_to_wait(request)
        if release.status != Release.State.CHECKING or not seconds:
            return self._as_it_stands()

        def answer(actor: Actor) -> Response:
            self.actor = actor
            return self._as_it_stands()

        return after_waiting(self.actor, partial(wait.for_release, release.id, seconds), answer)

    @extend_schema(request=releases.ReviewSerializer, responses=shown.ReleaseSerializer)
    @action(["POST"], detail=True)
    def approve(self, request: Request, id: str) -> Response:  # noqa: A002
        releases.review(self.actor, self.get_object(), request.data, approves=True)
        return self._as_it_stands()

    @extend_schema(request=releases.ReviewSerializer, responses=shown.ReleaseSerializer)
    @action(["POST"], detail=True)
    def reject(self, request: Request, id: str) -> Response:  # noqa: A002
        releases.review(self.actor, self.get_object(), request.data, approves=False)
        return self._as_it_stands()

    @extend_schema(request=releases.OverrideSerializer, responses=shown.ReleaseSerializer)
    @action(["POST"], detail=True)
    def override(self, request: Request, id: str) -> Response:  # noqa: A002
        releases.override(self.actor, self.get_object(), request.data)
        return self._as_it_stands()

    @extend_schema(request=None, responses=shown.ReleaseSerializer)
    @action(["POST"], detail=True)
    def withdraw(self, request: Request, id: str) -> Response:  # noqa: A002
        releases.withdraw(self.actor, self.get_object())
        return self._as_it_stands()

    def get_object(self) -> Release:
        return releases.find(self.actor, self.kwargs["id"])

    def _as_it_stands(self) -> Response:
        return Response(shown.ReleaseSerializer(self.get_object(), context={"actor": self.actor}).data)


class ReleasePolicyView(SettingView):
    setting = RELEASE_POLICY
