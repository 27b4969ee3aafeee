"""What people do about a release: read it, review it, override its gate, or withdraw it."""

from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from apps.audit import services as audit
from apps.core.bounded import work
from apps.core.drf.serializers import Prose, Strict, validated
from apps.core.errors import Code, SoitError, not_found
from apps.evals import authors, gate, reach, reports
from apps.evals.models import Release
from apps.evals.review_policy import RELEASE_POLICY
from apps.ledger.access import rights
from apps.ledger.models import Level, Subject
from apps.tenancy.actors import Actor
from apps.tenancy.models import Membership
from apps.tenancy.roles import Action, Role

State = Release.State


class ReviewSerializer(Strict):
    note = Prose(max_length=2000, allow_blank=True, default="")


class OverrideSerializer(Strict):
    reason = Prose(max_length=2000, help_text="It goes into the audit.")


def visible(actor: Actor) -> QuerySet[Release]:
    actor.require(Action.READ)
    rows = Release.objects.exclude(subject_id__in=rights.hidden_from(actor))
    return rows.select_related("subject__published", "version", "baseline")


def find(actor: Actor, release_id: str) -> Release:
    if (release := visible(actor).filter(id=release_id).first()) is None:
        raise not_found("release", release_id)
    return release


def outstanding(subject: Subject) -> Release | None:
    """Returns the subject's newest release, if it is open or blocked and nothing was published since."""
    latest = Release.objects.filter(subject=subject).select_related("version").order_by("id").last()
    if latest is None or latest.status in (State.PUBLISHED, State.WITHDRAWN) or subject.deleted_at:
        return None
    return latest if latest.baseline_id == subject.published_id and latest.version.is_held else None


def access_for(actor: Actor, release: Release) -> reach.Difference:
    """Returns the release's change in access: direct access only, if a callee is hidden from the actor."""
    found = gate.access_of(release)
    return dict(found["own" if set(rights.hidden_from(actor)) & set(found["callees"]) else "whole"])


def awaiting(actor: Actor) -> list[Release]:
    """Returns the releases that await a review which the actor may give."""
    waiting = visible(actor).filter(status=State.AWAITING_REVIEW, ended_at=None).order_by("id")
    return [release for release in waiting if may(require_to_review, actor, release)]


def require_to_review(actor: Actor, release: Release) -> None:
    rights.require(actor, release.subject, Level.EDIT)
    roles = RELEASE_POLICY.describe()["reviewer_roles"]
    if actor.role not in roles or actor.is_service:
        raise SoitError(Code.FORBIDDEN, f"A review takes a person with the role {' or '.join(roles)}.")
    if actor.role != Role.DEV:
        actor.require_scope(Action.GOVERN)
    if actor.email in authors.emails_of(release):
        message = (
            "A review takes a second person. You edited this draft or published it, or made the key that did."
        )
        raise SoitError(Code.FORBIDDEN, message)
    if release.status != State.AWAITING_REVIEW:
        raise SoitError(Code.CONFLICT, f"The release is {release.status}, and awaits no review.")
    if release.reason:
        raise SoitError(Code.CONFLICT, f"{release.reason} Review that first.")
    if (hidden := set(rights.hidden_from(actor))) and hidden & set(gate.access_of(release)["callees"]):
        raise SoitError(
            Code.FORBIDDEN, "It calls something restricted, so you cannot see all that it reaches."
        )


def has_a_reviewer(release: Release) -> bool:
    """Whether anyone but its authors has a role that may review."""
    members = Membership.of_people().filter(role__in=RELEASE_POLICY.describe()["reviewer_roles"])
    return members.exclude(user__email__in=authors.emails_of(release)).exists()


def require_to_override(actor: Actor, release: Release) -> None:
    if actor.role != Role.OWNER or actor.is_service:
        raise SoitError(Code.FORBIDDEN, "Only an owner may override the release gate.")
    actor.require(Action.GOVERN)
    actor.require(Action.BUILD)
    if outstanding(release.subject) != release:
        message = f"The release is {release.status}, or another has come since. Publish the version again."
        raise SoitError(Code.CONFLICT, message)


def require_to_withdraw(actor: Actor, release: Release) -> None:
    rights.require(actor, release.subject, Level.EDIT)
    if release.ended_at is not None:
        raise SoitError(Code.CONFLICT, f"The release is {release.status}, so there is nothing to withdraw.")


def may(check: Callable[[Actor, Release], None], actor: Actor, release: Release) -> bool:
    try:
        check(actor, release)
    except SoitError:
        return False
    return True


@work.atomic
def review(actor: Actor, release: Release, data: Any, *, approves: bool) -> None:
    release = _locked(actor, release)
    require_to_review(actor, release)
    release.review = gate.APPROVED if approves else gate.REJECTED
    release.reviewed_by, release.review_note = actor.email, validated(ReviewSerializer, data)["note"]
    release.save()
    details = {"note": release.review_note, "added": _added(release)}
    audit.record(actor, f"release.{release.review}", release, details)
    if approves:
        gate.decide(release)
    else:
        gate.end(actor, release, State.BLOCKED, f"{actor.email} rejected it.")


@work.atomic
def override(actor: Actor, release: Release, data: Any) -> None:
    release = _locked(actor, release)
    require_to_override(actor, release)
    reason = validated(OverrideSerializer, data)["reason"]
    reports.SECTIONS[release.subject.kind].require_whole(release.version)
    release.overridden_by, release.override_reason = actor.email, reason
    details = {"reason": reason, "was": release.status, "because": release.reason, "added": _added(release)}
    audit.record(actor, "release.overridden", release, details)
    gate.let_through(actor, release)


@transaction.atomic
def withdraw(actor: Actor, release: Release) -> None:
    release = _locked(actor, release)
    require_to_withdraw(actor, release)
    gate.end(actor, release, State.WITHDRAWN, f"{actor.email} withdrew it.")


def _locked(actor: Actor, release: Release) -> Release:
    actor.workspace.lock()
    return find(actor, release.id)


def _added(release: Release) -> list[str]:
    whole = gate.access_of(release)["whole"]
    return [f"{part}: {name}" for part, found in whole.items() for name in found["added"]]
