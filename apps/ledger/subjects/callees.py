"""Follows an allowlist through the agents, workflows and knowledge bases that it names."""

from collections.abc import Callable, Iterable

from apps.ledger.models import ALL_KINDS, Run, Subject


def with_callees(
    allowlist: Iterable[str], refs_of: Callable[[Subject], Iterable[str]]
) -> tuple[set[str], list[Subject]]:
    """Returns every ref that the allowlist reaches at any depth, and the subjects among them."""
    refs, level, found = set(allowlist), set(allowlist), list[Subject]()
    while names := [ref.partition(":")[2] for ref in level if ref.partition(":")[0] in ALL_KINDS]:
        callees = [one for one in Subject.present().filter(name__in=names) if one.ref in level]
        found += callees
        level = {ref for one in callees for ref in refs_of(one)} - refs
        refs |= level
    return refs, found


def reach_of(run: Run) -> tuple[set[str], list[Subject]]:
    """`with_callees` for a run, whose children run their published versions."""
    own = run.version.allowlist if run.version else [run.name]
    return with_callees(own, lambda callee: callee.published.allowlist if callee.published else [])
