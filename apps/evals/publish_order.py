"""One manifest may change a caller and its callee. The caller's suites should meet the new callee."""

from apps.evals import reach
from apps.evals.models import Release
from apps.ledger.models import Subject


def goes_first(release: Release) -> list[Release]:
    """The open releases of its callees that it waits for. Two that call each other do not wait."""
    others = Release.objects.filter(ended_at=None).exclude(id=release.id).select_related("subject", "version")
    if not (opened := {other.subject_id: other for other in others}):
        return []

    def refs_of(subject: Subject) -> list[str]:
        held = {**opened, release.subject_id: release}.get(subject.id)
        versions = [subject.published, held.version if held else None]
        return [ref for version in versions if version for ref in version.allowlist]

    def callees_of(caller: Release) -> list[Subject]:
        return reach.with_callees(refs_of(caller.subject), refs_of)[1]

    return [
        other
        for callee in callees_of(release)
        if (other := opened.get(callee.id))
        and _is_worth_waiting_for(other, release)
        and release.subject not in callees_of(other)
    ]


def _is_worth_waiting_for(callee: Release, caller: Release) -> bool:
    """A review can take days, so only if the two belong together, or the callee cannot run without it."""
    is_together = callee.is_applied and caller.is_applied
    return callee.status == Release.State.CHECKING or is_together or callee.baseline_id is None
