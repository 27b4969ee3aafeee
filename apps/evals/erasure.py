"""Erases what suites and reports have copied from runs."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from django.db import transaction
from django.db.models import Q

from apps.agents.pins import CLIENT
from apps.audit import services as audit
from apps.core.data.paths import emptied, map_at
from apps.core.errors import SoitError
from apps.core.scope import current_workspace_id
from apps.evals import reports
from apps.evals.earlier_turns import runs_before
from apps.evals.models import Report, Result, Suite
from apps.ledger.copies import Copies
from apps.ledger.labels import is_erased_form, pseudonym
from apps.ledger.models import Run
from apps.ledger.storage.content import Contents
from apps.tenancy.models import Workspace

_STOPPED = "One of its cases was erased. Run it again."


def _cases() -> list[dict[str, Any]]:
    return [case for cases in Suite.objects.values_list("cases", flat=True) for case in cases]


def _sources() -> set[str]:
    own = {case.get("source_run_id", "") for case in _cases()} - {""}
    return own.union(*runs_before(_sources_with_earlier_turns()).values())


def _sources_with_earlier_turns() -> set[str]:
    in_reports = Result.objects.filter(report__ended_at=None).values_list("case", flat=True)
    cases = [*_cases(), *filter(None, in_reports)]
    return {case.get("source_run_id", "") for case in cases if "earlier" in case} - {""}


def _following(sources: Collection[str], run_ids: Collection[str]) -> set[str]:
    return {source for source, before in runs_before(sources).items() if not before.isdisjoint(run_ids)}


def _runs_given(run_ids: Collection[str]) -> set[str]:
    direct = Result.objects.filter(source_run_id__in=run_ids).values_list("run_id", "judge_run_id")
    pairs = [*direct, *((one.run_id, one.judge_run_id) for one in _given_as_earlier_turns(run_ids))]
    judges = Result.objects.filter(run_id__in=run_ids).values_list("judge_run_id", flat=True)
    given = {*(one for pair in pairs for one in pair), *judges}
    return set(Run.objects.filter(id__in=given).values_list("id", flat=True))


def _given_as_earlier_turns(run_ids: Collection[str]) -> list[Result]:
    """The results whose runs may have been sent these runs as earlier turns, even of a case that is gone."""
    erased = Run.objects.filter(id__in=run_ids)
    near = Run.objects.filter(
        Q(thread__in=erased.values("thread")) | Q(conversation__in=erased.values("conversation"))
    )
    results = list(Result.objects.filter(source_run_id__in=near.values("id")).exclude(run_id=""))
    following = _following({one.source_run_id for one in results}, run_ids)
    return [one for one in results if one.source_run_id in following and _had_earlier_turns(one.run_id)]


def _had_earlier_turns(run_id: str) -> bool:
    """True also if that can no longer be told."""
    if (run := Run.objects.filter(id=run_id, erased_at=None).first()) is not None:
        with suppress(SoitError):
            return CLIENT in Contents([run], [run.pinned_digest]).value(run.id, run.pinned_digest)
    return True


@transaction.atomic
def _erase(run_ids: Collection[str]) -> int:
    # This waits for anyone who is just saving one of the runs as a case, or starting a report.
    workspace = Workspace.objects.get(id=current_workspace_id())
    workspace.lock()
    count, wanted = 0, set(run_ids)
    following = _following(_sources_with_earlier_turns(), wanted)

    def is_a_copy(case: dict[str, Any]) -> bool:
        source = case.get("source_run_id")
        return source in wanted or (source in following and "earlier" in case)

    for suite in Suite.objects.all():
        if places := [place for place, case in enumerate(suite.cases, 1) if is_a_copy(case)]:
            suite.cases = [case for case in suite.cases if not is_a_copy(case)]
            suite.save(update_fields=["cases"])
            audit.record(audit.SYSTEM, "suite.cases_erased", suite, {"removed": places})
            count += len(places)
    copied = Result.objects.filter(source_run_id__in=wanted | following)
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
