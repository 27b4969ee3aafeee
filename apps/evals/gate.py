"""The release gate: a version stays pending until its gating suites pass and any required review is done."""

from dataclasses import replace
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.audit import services as audit
from apps.core.bounded import work
from apps.core.errors import SoitError
from apps.evals import authors, publish_order, reach, reports
from apps.evals.models import Release, Report, Suite
from apps.evals.review_policy import RELEASE_POLICY
from apps.ledger.access import rights
from apps.ledger.models import Level, Subject, SubjectVersion
from apps.ledger.subjects import publication
from apps.ledger.subjects.publication import Publication
from apps.ledger.subjects.sections import require_reach
from apps.outbox import services as outbox
from apps.tenancy.actors import Actor
from apps.tenancy.identity import require_actor_behind
from apps.tenancy.roles import Role

State = Release.State
APPROVED, REJECTED = "approved", "rejected"
WAITS_FOR_A_CALLEE = "Its suites wait for the release of an agent or a workflow that it calls."


def submit(actor: Actor, subject: Subject, spec: dict[str, Any], is_applied: bool) -> Publication | None:
    has_suites = Suite.of(subject).filter(gate=True).exists()
    if not (has_suites or _needs_review(subject, spec)):
        return None
    authors.record(actor, subject)
    version, is_new = publication.version_for(actor, subject, spec)
    release = Release.objects.filter(subject=subject, ended_at=None, version=version).first()
    if release is None:
        withdraw(actor, subject, f"Version {version.number} took its place.", is_applied=False)
        release = Release.objects.create(
            subject=subject,
            version=version,
            baseline=subject.published,
            principal_id=actor.user_id,
            principal=actor.email,
            api_key_id=actor.api_key_id,
            is_applied=is_applied,
        )
        audit.record(actor, "release.requested", release, {"digest": version.digest})
        if has_suites:
            # Wait for the commit, so that the suites see the rest of the manifest being applied.
            transaction.on_commit(lambda: work.without_waiting(advance, release.id), robust=True)
        else:
            decide(release)
    return Publication(version, is_new, release.status, release.id)


def withdraw(actor: Actor, subject: Subject, reason: str, is_applied: bool) -> None:
    release = Release.objects.filter(subject=subject, ended_at=None).first()
    if release and (not is_applied or (release.is_applied and rights.may(actor, subject, Level.EDIT))):
        end(actor, release, State.WITHDRAWN, reason)


def stop_for_archiving(actor: Actor) -> None:
    """Otherwise each case that is left would be refused, and count against its agent or workflow."""
    reason = "The workspace was archived."
    for release in Release.objects.filter(ended_at=None).order_by("id"):
        end(actor, release, State.WITHDRAWN, reason)
    reports.stop_all(Report.objects.all(), reason)


def as_it_stands(actor: Actor, publication: Publication) -> Publication:
    release = Release.objects.get(id=publication.release_id or "")
    rights.require(actor, release.subject, Level.EDIT)
    status = State.BLOCKED if release.status == State.WITHDRAWN else release.status
    return replace(publication, version=SubjectVersion.objects.get(id=release.version_id), status=status)


@work.atomic
def advance(release_id: str) -> None:
    Release.objects.get(id=release_id).workspace.lock()
    if (release := Release.objects.filter(id=release_id, ended_at=None).first()) is not None:
        decide(release)


def decide(release: Release) -> None:
    """Publishes the release, blocks it or leaves it waiting, by the current suites and review policy.

    Call it with the workspace locked.
    """
    subject, version = release.subject, release.version
    suites = list(Suite.of(subject).filter(gate=True))
    if suites and not release.reports.exists() and (callees := publish_order.releases_to_wait_for(release)):
        is_soon = all(callee.status == State.CHECKING for callee in callees)
        return _set_status(release, State.CHECKING if is_soon else State.AWAITING_REVIEW, WAITS_FOR_A_CALLEE)
    try:
        with transaction.atomic():
            publisher = require_actor_behind(release.principal_id, release.api_key_id)
            rights.require(publisher, subject, Level.EDIT)
            found = [_report(publisher, release, suite) for suite in suites]
        if any(report.ended_at is None for report in found):
            return _set_status(release, State.CHECKING)
        if failures := [_failure(report) for report in found if report.status != Report.State.PASSED]:
            return end(audit.SYSTEM, release, State.BLOCKED, " ".join(failures))
        if release.review != APPROVED and _needs_review(subject, version.spec):
            return _set_status(release, State.AWAITING_REVIEW)
        require_reach(publisher, version.allowlist)
        reports.SECTIONS[subject.kind].require_whole(version)
    except SoitError as error:
        return end(audit.SYSTEM, release, State.BLOCKED, error.message)
    return let_through(publisher, release)


def _needs_review(subject: Subject, spec: dict[str, Any]) -> bool:
    is_required = RELEASE_POLICY.describe()["require_review"]
    return bool(is_required) and reach.widens(reach.compare(subject.published, spec)["whole"])


def _report(publisher: Actor, release: Release, suite: Suite) -> Report:
    """Returns the release's report for the suite. Starts one if there is none, or the suite has changed."""
    own = release.reports.filter(suite=suite)
    if (report := own.filter(suite_digest=suite.digest).order_by("id").last()) is not None:
        return report
    reports.stop_all(own, "Its suite was changed.")
    version = release.version
    return reports.create(publisher, suite, release.subject, version, version.number, release=release)


def _failure(report: Report) -> str:
    if report.status == Report.State.CANCELED or report.summary is None:
        return f"The suite {report.suite_name} was canceled."
    passed, cases = report.summary["candidate"]["passed"], report.summary["cases"]
    return f"{cases - passed} of the {cases} cases of {report.suite_name} did not pass."


def _set_status(release: Release, status: State, reason: str = "") -> None:
    if (release.status, release.reason) == (status, reason):
        return
    release.status, release.reason = status, reason
    release.save()
    if status == State.AWAITING_REVIEW and not reason:
        roles = RELEASE_POLICY.describe()["reviewer_roles"]
        roles = [role for role in roles if role != Role.DEV or not release.subject.restricted]
        who = {"reviewer_roles": roles, "authors": authors.emails_of(release)}
        outbox.publish("release.review_requested", {**_facts(release), **who})


def access_of(release: Release) -> dict[str, Any]:
    return release.access or reach.compare(release.baseline, release.version.spec)


def let_through(author: audit.Author, release: Release) -> None:
    release.access = access_of(release)
    publication.let_through(author, release.subject, release.version, release_id=release.id)
    end(author, release, State.PUBLISHED)


def end(author: audit.Author, release: Release, status: State, reason: str = "") -> None:
    reports.stop_all(release.reports.all(), reason or "The version was published.")
    release.access = access_of(release)
    release.status, release.reason, release.ended_at = status, reason, timezone.now()
    release.save()
    if status != State.PUBLISHED:
        audit.record(author, f"release.{status}", release, {"reason": reason})
    # Releases that were waiting for a callee go back to `checking`, so that the clock decides them again.
    Release.objects.filter(ended_at=None, reason=WAITS_FOR_A_CALLEE).update(status=State.CHECKING)
    if status != State.WITHDRAWN or author.user_id != release.principal_id:
        outbox.publish("release.ended", {**_facts(release), "status": status.value})


def _facts(release: Release) -> dict[str, Any]:
    return {
        "release_id": release.id,
        "subject_kind": release.subject.kind,
        "name": release.subject.name,
        "version": release.version.number,
        "principal": release.principal,
    }
