"""Finds, publishes and restores the versions of a subject."""

from typing import Any

from apps.audit import services as audit
from apps.core.data.canonical import digest
from apps.core.errors import Code, SoitError, not_found
from apps.ledger.access import rights
from apps.ledger.models import TRIAL, Level, Subject, SubjectVersion
from apps.ledger.subjects import publication
from apps.ledger.subjects.sections import require_reach
from apps.tenancy.actors import Actor


def find_version(subject: Subject, number: int | None) -> SubjectVersion:
    if number is not None:
        if (version := subject.history.filter(number=number).first()) is None:
            raise not_found(f"version of {subject.name} numbered", str(number))
        return version
    if subject.published is None:
        raise SoitError(
            Code.CONFLICT, f"The {subject.kind} {subject.name!r} is only a draft. Publish it first."
        )
    return subject.published


def publish_version(actor: Actor, subject: Subject, spec: dict[str, Any]) -> tuple[SubjectVersion, bool]:
    """Publishes a spec without asking the release gate. Returns the version, and whether it is new.

    Call it with the workspace locked.
    """
    rights.require(actor, subject, Level.EDIT)
    require_reach(actor, spec["allowlist"])
    if subject.published is not None and subject.published.digest == digest(spec):
        return subject.published, False
    version, _ = publication.version_for(actor, subject, spec)
    publication.let_through(actor, subject, version)
    return version, True


def restore_version(actor: Actor, subject: Subject, version: SubjectVersion) -> None:
    """Makes an earlier version the published one. Call it with the workspace locked."""
    rights.require(actor, subject, Level.EDIT)
    require_reach(actor, version.allowlist)
    if version.is_held:
        raise not_released(version, "there is no going back to it")
    if (replaced := subject.published) is not None and replaced != version:
        subject.published = version
        subject.save()
        audit.record(
            actor, f"{subject.kind}.rolled_back", subject, {"from": replaced.number, "to": version.number}
        )
        actor.workspace.raise_revision()


def require_to_try(actor: Actor, version: SubjectVersion | None) -> None:
    """Requires the right to edit for a trial or pending version, since even a sandbox's reads are real."""
    if version is not None and (version.is_held or version.number == TRIAL):
        rights.require(actor, version.subject, Level.EDIT)


def not_released(version: SubjectVersion, consequence: str) -> SoitError:
    message = f"Version {version.number} has not passed the release gate, so {consequence}. See Releases."
    return SoitError(Code.CONFLICT, message, {"field": "version"})
