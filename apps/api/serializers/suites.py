"""Reports and releases as the API and the console show them."""

from dataclasses import dataclass
from typing import Any

from django.utils.functional import cached_property
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers as s

from apps.core.data.paths import map_at
from apps.core.errors import Code
from apps.evals import case_access, reach, releases, scores
from apps.evals.models import Release, Report, Result
from apps.ledger.access import readings
from apps.ledger.access.withholding import HIDDEN
from apps.ledger.models import Run
from apps.tenancy.actors import Actor


@dataclass
class ShownReport:
    actor: Actor
    report: Report

    @cached_property
    def pairs(self) -> list[scores.Pair]:
        """Each result has `output` and `judgement`, from its runs, if the reader may see those."""
        results = list(self.report.results.defer("case"))
        run_ids = [one for result in results for one in (result.run_id, result.judge_run_id) if one]
        columns = ("principal_id", "is_withheld", "output_summary", "error_code", "error_message", "ended_at")
        runs = Run.objects.only(*columns, "erased_at", "principal", "lineage").in_bulk(run_ids)
        readable = {run.id: run for run in readings.opened(self.actor, runs.values(), readings.Via.SUITE)}
        said = {
            one: run.output_summary
            for one, run in readable.items()
            if run.ended_at and not (run.erased_at or run.error_code)
        }
        sources, in_part = case_access.readable_sources(
            self.actor, {one.source_run_id for one in results} - {""}
        )
        readings.record_copies(self.actor, sources, readings.Via.SUITE)
        for result in results:
            vars(result).update(output=said.get(result.run_id), judgement=said.get(result.judge_run_id))
            # An error that the case took from its run is as private as that run's own.
            last = result.judge_run_id or result.run_id
            if last and last not in readable and (last not in runs or runs[last].error_code):
                result.error = map_at(result.error, ["message"], lambda _: HIDDEN)
            if (source := result.source_run_id) and (source not in sources or not result.name):
                result.name = case_access.public_name(source)
            if source and (source not in sources or source in in_part):
                result.checks = map_at(result.checks, ["*.expectation"], lambda _: HIDDEN)
                if (result.error or {}).get("code") == Code.VALIDATION_ERROR:
                    result.error = {**result.error, "message": HIDDEN}
        return scores.pairs_of(results)

    @property
    def summary(self) -> dict[str, Any]:
        return dict(self.report.summary or scores.summary_of(self.pairs))


class OrNull(s.CharField):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_null=True, **kwargs)

    def to_representation(self, value: str) -> Any:
        return value or None


class CheckSerializer(s.Serializer[Any]):
    expectation = s.CharField()
    model_judged = s.BooleanField()
    passed = s.BooleanField(allow_null=True, help_text="Null if it could not be worked out.")


class CaseErrorSerializer(s.Serializer[Any]):
    code = s.CharField()
    message = s.CharField()


class CaseResultSerializer(s.Serializer[Any]):
    status = s.ChoiceField(Result.State.values)
    run_id = OrNull()
    judge_run_id = OrNull()
    checks = CheckSerializer(many=True)
    error = CaseErrorSerializer(allow_null=True, help_text="Why it could not run.")
    output = s.CharField(allow_null=True, help_text="Its summary, for those who may read the run's content.")
    judgement = s.CharField(allow_null=True, help_text="The judge's reply, likewise.")
    cost = s.CharField(allow_null=True)
    latency_ms = s.IntegerField(allow_null=True)


class CasePairSerializer(s.Serializer[Any]):
    name = s.CharField()
    change = s.ChoiceField(scores.CHANGES, allow_null=True)
    candidate = CaseResultSerializer()
    baseline = CaseResultSerializer(allow_null=True)


class SideSummarySerializer(s.Serializer[Any]):
    passed = s.IntegerField()
    failed = s.IntegerField()
    errors = s.IntegerField(help_text="Cases that could not run.")  # type: ignore[assignment]
    cost = s.CharField(allow_null=True, help_text="Null if a price is unknown.")
    median_latency_ms = s.IntegerField(allow_null=True)
    max_latency_ms = s.IntegerField(allow_null=True)


class SuiteSummarySerializer(s.Serializer[Any]):
    cases = s.IntegerField()
    regressed = s.IntegerField()
    fixed = s.IntegerField()
    candidate = SideSummarySerializer()
    baseline = SideSummarySerializer(allow_null=True)
    judge_cost = s.CharField(allow_null=True)


class ProgressSerializer(s.Serializer[Any]):
    done = s.IntegerField()
    total = s.IntegerField()


class ListedReportSerializer(s.Serializer[Any]):
    id = s.CharField()
    suite = s.CharField(source="suite_name")
    status = s.ChoiceField(Report.State.values)
    gate = s.BooleanField(source="is_gating")
    subject_kind = s.CharField(source="subject.kind")
    subject = s.CharField(source="subject.name")
    version = s.IntegerField(source="number", allow_null=True, help_text="Null for the draft.")
    model = OrNull(help_text="The one that was tried in place of its own.")
    baseline_version = s.IntegerField(source="baseline.number", allow_null=True)
    judge_model = s.CharField(allow_null=True)
    release_id = s.CharField(allow_null=True)
    progress = ProgressSerializer(source="*")
    summary = SuiteSummarySerializer(allow_null=True)
    started_by = s.CharField(source="principal")
    created_at = s.DateTimeField()
    ended_at = s.DateTimeField(allow_null=True)


class SuiteReportSerializer(ListedReportSerializer):
    summary = SuiteSummarySerializer(help_text="So far, while it runs.")
    cases = CasePairSerializer(many=True)


def report_for(actor: Actor, report: Report) -> dict[str, Any]:
    shown = ShownReport(actor, report)
    cases = CasePairSerializer(shown.pairs, many=True).data
    return {**ListedReportSerializer(report).data, "summary": shown.summary, "cases": cases}


_NAMES = {"type": "array", "items": {"type": "string"}}
_PART = {"type": "object", "properties": dict.fromkeys(["added", "removed", "kept"], _NAMES)}


class ListedReleaseSerializer(s.Serializer[Any]):
    id = s.CharField()
    subject_kind = s.CharField(source="subject.kind")
    subject = s.CharField(source="subject.name")
    version = s.IntegerField(source="version.number")
    baseline_version = s.IntegerField(source="baseline.number", allow_null=True)
    status = s.ChoiceField(Release.State.values)
    reason = OrNull(help_text="Why it was blocked or withdrawn, or that it waits for a callee.")
    asked_by = s.CharField(source="principal")
    review = OrNull(help_text="`approved` or `rejected`.")
    reviewed_by = OrNull()
    review_note = OrNull()
    overridden_by = OrNull()
    override_reason = OrNull()
    created_at = s.DateTimeField()
    ended_at = s.DateTimeField(allow_null=True)


class ReleaseSerializer(ListedReleaseSerializer):
    access = s.SerializerMethodField(help_text="How what it can reach differs from the baseline's.")
    reports = s.SerializerMethodField()

    @extend_schema_field({"type": "object", "properties": dict.fromkeys(reach.PARTS, _PART)})
    def get_access(self, release: Release) -> reach.Difference:
        return releases.access_for(self.context["actor"], release)

    @extend_schema_field(ListedReportSerializer(many=True))
    def get_reports(self, release: Release) -> Any:
        return ListedReportSerializer(release.reports.order_by("id"), many=True).data
