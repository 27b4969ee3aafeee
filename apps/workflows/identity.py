"""What a workflow's templates read of `run` and `principal`."""

from collections.abc import Iterator, Mapping
from typing import Any

from apps.core.data import expressions
from apps.ledger.models import Origin, Run
from apps.ledger.subjects.callees import reach_of
from apps.policy import callers
from apps.workflows import templates
from apps.workflows.models import KIND


def recorded_run_of(replay: Run) -> Run:
    """The run that a recorded replay repeats. The replay sends nothing, so it may see that run's identity."""
    run = replay
    while run.origin == Origin.RECORDED and run.source is not None:
        run = run.source
    return run


def template_values(run: Run, pinned: dict[str, Any]) -> dict[str, Any]:
    """Who is asking is never pinned, since a retry or a replay takes over its source's pins."""
    values = callers.template_values(run)
    values["run"] |= {**pinned["run"], "scheduled_for": pinned["scheduled_for"]}
    return values


def require_same_in_retry(source: Run, retry: Run) -> None:
    """Refuses a retry that would finish one person's work in another's name, with their approvals."""
    if not (changed := callers.changed_by(retry, source)):
        return
    _, callees = reach_of(retry)
    for subject, version in [(retry.subject, retry.version), *((one, one.published) for one in callees)]:
        if subject is not None and version is not None and subject.kind == KIND:
            callers.require_unread(changed, subject.ref, _sources_in(version.spec))


def _sources_in(graph: Mapping[str, Any]) -> Iterator[str]:
    nodes = graph["nodes"]
    fields = [templates.template_in(node, name) for node in nodes for name in templates.FIELDS]
    yield from (source for _, source in expressions.expressions_in([graph.get("output"), *fields]))
    for loop in (node for node in nodes if "nodes" in node):
        yield from _sources_in(loop)
