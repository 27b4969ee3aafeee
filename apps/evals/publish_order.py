"""Orders releases, so that the suites of a caller test the new version of its callee."""

from apps.evals.models import Release
from apps.ledger.models import Subject
from apps.ledger.subjects.callees import with_callees


def releases_to_wait_for(release: Release) -> list[Release]:
    """Returns the callees' open releases that this one must wait for. Mutual callers do not wait."""
    others = Release.objects.filter(ended_at=None).exclude(id=release.id).select_related("subject", "version")
    if not (open_releases := {other.subject_id: other for other in others}):
        return []

    def refs_of(subject: Subject) -> list[str]:
        pending = {**open_releases, release.subject_id: release}.get(subject.id)
        versions = [subject.published, pending.version if pending else None]
        return [ref for version in versions if version for ref in version.allowlist]

    def callees_of(caller: Release) -> list[Subject]:
        return with_callees(refs_of(caller.subject), refs_of)[1]

    return [
        other
        for callee in callees_of(release)
        if (other := open_releases.get(callee.id))
        and _is_worth_waiting_for(other, release)
        and release.subject not in callees_of(other)
    ]


def _is_worth_waiting_for(callee: Release, caller: Release) -> bool:
    """Whether the caller's release should wait for the callee's.

    A review can take days, so wait for one only if both came from a manifest or the callee is unpublished.
    """
    is_together = callee.is_applied and caller.is_applied
    return callee.status == Release.State.CHECKING or is_together or callee.baseline_id is None
