"""Makes a version the published one, unless the release gate holds it back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.db.models import Max

from apps.audit import services as audit
from apps.core.data.canonical import digest
from apps.ledger.models import Subject, SubjectVersion
from apps.tenancy.actors import Actor

PUBLISHED = "published"


@dataclass(frozen=True)
class Publication:
    version: SubjectVersion
    is_new: bool
    #: Or `checking`, `blocked` or `awaiting_review`.
    status: str = PUBLISHED
    #: None if nothing stood in its way.
    release_id: str | None = None


@dataclass(frozen=True)
class Gate:
    #: Takes a spec, and whether a manifest gave it. Returns None if it may be published at once.
    submit: Callable[[Actor, Subject, dict[str, Any], bool], Publication | None]
    #: Ends the subject's open release, for this reason. A manifest ends only one that a manifest began.
    withdraw: Callable[[Actor, Subject, str, bool], None]
    #: Returns once it is no longer checking, or after some seconds. The other two need the workspace locked.
    wait: Callable[[Actor, Publication, float], Publication]


#: An app higher up adds it.
gates: list[Gate] = []


def version_for(actor: Actor, subject: Subject, spec: dict[str, Any]) -> tuple[SubjectVersion, bool]:
    """A version that is held back, and whether it is new. Trying the same spec again takes no new number."""
    latest = subject.history.order_by("-number").first()
    if latest is not None and latest.is_held and latest.digest == digest(spec):
        return latest, False
    number = (subject.versions.aggregate(last=Max("number"))["last"] or 0) + 1
    fields = {"spec": spec, "digest": digest(spec), "published_by": actor.email}
    return SubjectVersion.objects.create(subject=subject, number=number, is_held=True, **fields), True


def let_through(author: audit.Author, subject: Subject, version: SubjectVersion, **details: Any) -> None:
    """Call it with the workspace locked."""
    SubjectVersion.objects.filter(id=version.id).update(is_held=False)
    version.is_held, subject.published = False, version
    subject.save()
    details |= {"version": version.number, "digest": version.digest, "allowlist": version.allowlist}
    audit.record(author, f"{subject.kind}.published", subject, details)
    subject.workspace.raise_revision()
