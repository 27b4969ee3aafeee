"""Starts, advances and stops suite reports. State is in rows, so any process can continue a report."""

from functools import partial
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.agents.definitions import AGENTS
from apps.audit import services as audit
from apps.core.bounded import work
from apps.core.data.canonical import digest
from apps.core.errors import Code, SoitError, not_found
from apps.evals import case_runner, scores
from apps.evals.models import UNDECIDED, UNDER_WAY, Report, Result, Suite
from apps.ledger.access import rights
from apps.ledger.access.runs import within_reach
from apps.ledger.labels import Labels
from apps.ledger.models import Level, Run, Subject, SubjectVersion
from apps.ledger.subjects import trials
from apps.ledger.subjects.differences import DRAFT
from apps.ledger.subjects.versioned_section import VersionedSection, trial_of
from apps.ledger.subjects.versions import find_version
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action, Role
from apps.workflows.definitions import WORKFLOWS

SECTIONS: dict[str, VersionedSection[Any]] = {"agent": AGENTS, "workflow": WORKFLOWS}


def visible(actor: Actor) -> QuerySet[Report]:
    actor.require(Action.READ_OWN)
    rows = Report.objects.exclude(subject_id__in=rights.hidden_from(actor))
    rows = rows.select_related("subject", "baseline", "judge")
    return rows.filter(within_reach(actor))


def find(actor: Actor, report_id: str) -> Report:
    if (report := visible(actor).filter(id=report_id).first()) is None:
        raise not_found("report", report_id)
    return report


def require_to_start(actor: Actor, suite: Suite) -> Subject:
    if (subject := suite.subject) is None:
        raise not_found("suite", suite.name)
    rights.require(actor, subject, Level.RUN)
    if actor.role == Role.USER:
        actor.require(Action.READ)
    return subject


def start(
    actor: Actor, suite: Suite, labels: Labels, version: int | str | None = None, model: str | None = None
) -> Report:
    """Starts a report. By default it tests the draft if the actor may edit, or else the published version."""
    subject = require_to_start(actor, suite)
    request_hash = digest([suite.id, version, model])
    repeated = partial(_find_by_idempotency_key, actor, labels.idempotency_key, request_hash)
    if (report := repeated()) is not None:
        return report

    @work.atomic
    def create_locked() -> Report:
        actor.workspace.lock()
        locked_suite, locked_subject = Suite.find(suite.id), Subject.find(subject.id)
        tried, number = _candidate(actor, locked_subject, version, model)
        fields: dict[str, Any] = {"idempotency_key": labels.idempotency_key, "request_hash": request_hash}
        fields |= {"end_user": labels.end_user, "tags": list(labels.tags), "model": model or ""}
        return create(actor, locked_suite, locked_subject, tried, number, metadata=labels.metadata, **fields)

    try:
        return create_locked()
    except IntegrityError:
        # The same key may have arrived twice at once.
        if (report := repeated()) is None:
            raise
        return report


def _find_by_idempotency_key(actor: Actor, key: str, request_hash: str) -> Report | None:
    report = Report.objects.filter(principal_id=actor.user_id, idempotency_key=key).first() if key else None
    if report and (report.request_hash != request_hash or not visible(actor).filter(id=report.id).exists()):
        raise SoitError(
            Code.IDEMPOTENCY_MISMATCH,
            "This Idempotency-Key was used for a different request. Use a new key for a new request.",
            {"field": "Idempotency-Key"},
        )
    return report


def _candidate(
    actor: Actor, subject: Subject, version: int | str | None, model: str | None
) -> tuple[SubjectVersion, int | None]:
    """Returns the version to test, and the number of the version that it is based on (None for the draft)."""
    is_draft = version == DRAFT or (version is None and rights.may(actor, subject, Level.EDIT))
    base = None if is_draft else find_version(subject, version if isinstance(version, int) else None)
    return trials.version_to_try(actor, subject, base, model)


def create(
    actor: Actor, suite: Suite, subject: Subject, version: SubjectVersion, number: int | None, **fields: Any
) -> Report:
    """Creates a report, whose first runs start after the commit. Call it with the workspace locked."""
    if not suite.cases:
        raise SoitError(Code.CONFLICT, f"The suite {suite} has no cases. Add one first.")
    baseline = subject.published if subject.published and subject.published.digest != version.digest else None
    sides = [False, True] if baseline else [False]
    report = Report.objects.create(
        suite=suite,
        suite_name=suite.name,
        suite_digest=suite.digest,
        is_gating=suite.gate,
        concurrency=suite.concurrency,
        timeout_seconds=suite.timeout_seconds,
        subject=subject,
        version=version,
        number=number,
        baseline=baseline,
        judge=_judge(actor, suite, subject, version),
        principal_id=actor.user_id,
        principal=actor.email,
        api_key_id=actor.api_key_id,
        key_line=actor.key_line,
        total=len(suite.cases) * len(sides),
        **fields,
    )
    Result.objects.bulk_create(
        Result(
            report=report,
            position=position,
            name=case["name"],
            is_baseline=side,
            case=case,
            source_run_id=case.get("source_run_id", ""),
        )
        for position, case in enumerate(suite.cases)
        for side in sides
    )
    details = {"report_id": report.id, "version": number, "model": report.model or None}
    audit.record(actor, "suite.started", suite, details)
    transaction.on_commit(lambda: work.without_waiting(advance, report.id), robust=True)
    return report


def _judge(actor: Actor, suite: Suite, subject: Subject, version: SubjectVersion) -> SubjectVersion | None:
    """Returns the version that grades rubrics, or None if the suite has no rubric.

    A gate must name its judge. Other suites default to the published model, so that a candidate does not
    judge itself.
    """
    if not any("rubric" in case for case in suite.cases):
        return None
    model = suite.judge_model or (subject.published or version).spec["model"]
    return trial_of(actor, subject, {"name": subject.name, "allowlist": [f"model:{model}"]})


@work.atomic
def advance(report_id: str) -> None:
    """Collects the results of runs that have stopped, and starts waiting cases in their place."""
    if (report := _locked(Report.objects.filter(id=report_id)).first()) is None:
        return
    begun = report.results.filter(status__in=UNDER_WAY).values_list("id", "run_id", "judge_run_id")
    under_way, done = {judge or run: result_id for result_id, run, judge in begun}, report.done
    runs = Run.objects.filter(id__in=under_way, ended_at=None).only("status", "due_at")
    busy = {run.id for run in runs if not run.needs_a_person}
    stopped = report.results.filter(id__in=[one for run, one in under_way.items() if run not in busy])
    count = len(busy) + sum(_advance_result(report, result) for result in stopped)
    waiting = report.results.filter(status=Result.State.WAITING).order_by("position", "is_baseline")
    while count < report.concurrency and (result := waiting.first()) is not None:
        count += _advance_result(report, result)
    if report.done == report.total:
        _end(report)
    elif report.done != done:
        report.save(update_fields=["done"])


def _advance_result(report: Report, result: Result) -> bool:
    """Advances and saves a result, and returns whether it is still undecided."""
    case_runner.move_on(report, result)
    result.save()
    report.done += result.status not in UNDECIDED
    return result.status in UNDECIDED


@transaction.atomic
def cancel(actor: Actor, report: Report) -> None:
    if report.principal_id == actor.user_id:
        rights.require(actor, report.subject, Level.RUN)
    else:
        actor.require(Action.INTERVENE)
    if not stop_all(Report.objects.filter(id=report.id), f"{actor.email} canceled the report."):
        raise SoitError(Code.CONFLICT, "The report has ended, so there is nothing to cancel.")
    audit.record(actor, "suite.canceled", report)


def may_cancel(actor: Actor, report: Report) -> bool:
    return report.ended_at is None and (report.principal_id == actor.user_id or actor.can(Action.INTERVENE))


def stop_all(reports: QuerySet[Report], reason: str) -> int:
    """Cancels the reports that are still running, and returns how many there were."""
    running = list(_locked(reports))
    for report in running:
        error = SoitError(Code.CANCELED, reason)
        for result in report.results.filter(status__in=UNDER_WAY):
            case_runner.give_up(result, error)
            result.save()
        stored_error = {"code": error.code.value, "message": reason}
        report.results.filter(status__in=UNDECIDED).update(
            status=Result.State.ERROR, case=None, error=stored_error
        )
        report.done = report.total
        _end(report, Report.State.CANCELED)
    return len(running)


def _locked(reports: QuerySet[Report]) -> QuerySet[Report]:
    return reports.filter(ended_at=None).select_for_update(no_key=True).order_by("id")


def _end(report: Report, status: Report.State | None = None) -> None:
    report.summary = summary = scores.summary_of(scores.pairs_of(report.results.all()))
    has_passed = summary["candidate"]["passed"] == summary["cases"]
    report.status = status or (Report.State.PASSED if has_passed else Report.State.FAILED)
    report.ended_at = timezone.now()
    report.save()
    counts = {name: summary["candidate"][name] for name in ("passed", "failed", "errors")}
    audit.record(audit.SYSTEM, "suite.ended", report, {"status": report.status, **counts})
