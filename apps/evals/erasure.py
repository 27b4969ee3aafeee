"""Erases what suites and reports have copied from runs."""

from collections.abc import Collection

from django.db import transaction
from django.db.models import Q

from apps.audit import services as audit
from apps.core.data.paths import emptied, map_at
from apps.core.scope import current_workspace_id
from apps.evals import reports
from apps.evals.models import Report, Result, Suite
from apps.ledger.copies import Copies
from apps.ledger.labels import is_erased_form, pseudonym
from apps.ledger.models import Run
from apps.tenancy.models import Workspace

_STOPPED = "One of its cases was erased. Run it again."


def _sources() -> set[str]:
    suites = Suite.objects.values_list("cases", flat=True)
    return {case.get("source_run_id", "") for cases in suites for case in cases} - {""}


def _runs_given(run_ids: Collection[str]) -> set[str]:
    pairs = Result.objects.filter(source_run_id__in=run_ids).values_list("run_id", "judge_run_id")
    judges = Result.objects.filter(run_id__in=run_ids).values_list("judge_run_id", flat=True)
    given = {*(one for pair in pairs for one in pair), *judges}
    return set(Run.objects.filter(id__in=given).values_list("id", flat=True))


@transaction.atomic
def _erase(run_ids: Collection[str]) -> int:
    # This waits for anyone who is just saving one of the runs as a case, or starting a report.
    workspace = Workspace.objects.get(id=current_workspace_id())
    workspace.lock()
    count, wanted = 0, set(run_ids)
    for suite in Suite.objects.all():
        places = [place for place, case in enumerate(suite.cases, 1) if case.get("source_run_id") in wanted]
        if places:
            suite.cases = [case for case in suite.cases if case.get("source_run_id") not in wanted]
            suite.save(update_fields=["cases"])
            audit.record(audit.SYSTEM, "suite.cases_erased", suite, {"removed": places})
            count += len(places)
    copied = Result.objects.filter(source_run_id__in=wanted)
    reports.stop_all(Report.objects.filter(id__in=copied.values("report_id")), _STOPPED)
    for result in Result.objects.filter(Q(source_run_id__in=wanted) | Q(run_id__in=wanted)):
        was_stopped = (result.error or {}).get("message") == _STOPPED
        changes = {} if was_stopped else {"error": map_at(result.error, ["message"], emptied)}
        if result.source_run_id in wanted:
            changes |= {"name": "", "checks": map_at(result.checks, ["*.expectation"], emptied)}
        if changes := {name: value for name, value in changes.items() if value != getattr(result, name)}:
            Result.objects.filter(id=result.id).update(**changes)
    return count


def _erase_labels(whose: Q, salt: str) -> None:
    for report_id, end_user in Report.objects.filter(whose).values_list("id", "end_user"):
        left = pseudonym(end_user, salt) if end_user and not is_erased_form(end_user) else end_user
        Report.objects.filter(id=report_id).update(end_user=left, metadata={}, idempotency_key="")


COPIES = Copies(_sources, _runs_given, _erase, _erase_labels)
