"""A run's thirteen evidence items. Each check returns what is absent, or None if it does not apply."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from apps.core.data.canonical import digest
from apps.core.http.hosts import HostPattern
from apps.ledger.actions.reports import WITHOUT_AN_OUTCOME
from apps.ledger.models import CLIENT_TOOL_PREFIX, Step, StepType
from apps.ledger.statuses import Status
from apps.ledger.storage import files as storage_files
from apps.observe.runs.records import Record

Missing = list[str] | None


@dataclass(frozen=True)
class Item:
    key: str
    status: str
    missing: list[str]

    @property
    def claim(self) -> str:
        return CHECKS[self.key][1]


def evidence_of(record: Record) -> list[Item]:
    found = {key: check(record) for key, (check, _) in CHECKS.items()}
    return [
        Item(key, "not_applicable" if missing is None else "fail" if missing else "pass", missing or [])
        for key, missing in found.items()
    ]


def _each(steps: Iterable[Step], lacks: Callable[[Step], str | None]) -> Missing:
    """Lists what each step lacks. Returns None if there are no steps to check."""
    found = [(step, lacks(step)) for step in steps]
    return [f"{step.key}: {what}" for step, what in found if what] if found else None


def _permitted_calls(record: Record) -> list[Step]:
    """Returns the run's calls that passed the gates.

    A step reused from a source run without going through the gates is left out: its evidence is in that run.
    """
    calls = (step for step in record.steps if step.type != StepType.NODE)
    judged = (step for step in calls if step.source_id is None or step.decisions)
    return [step for step in judged if step.attempts or not step.refused_at]


def _only_waited(step: Step) -> bool:
    """Whether the step only waited for an approval, which has audit events of its own."""
    return "approval" in step.decisions and not step.attempts


def _has_subject(record: Record) -> bool:
    return record.run.mode not in StepType.values


def _actor_scope(record: Record) -> Missing:
    return [name for name in ("principal_id", "tenant_id", "workspace_id") if not getattr(record.run, name)]


def _subject_version(record: Record) -> Missing:
    if not _has_subject(record):
        return None
    if (version := record.run.version) is None:
        return ["subject_version_id"]
    return [] if digest(version.spec) == version.digest else ["a spec that matches the version's digest"]


def _capability_binding(record: Record) -> Missing:
    if not _has_subject(record):
        return None
    allowed = record.run.version.spec.get("allowlist", []) if record.run.version else []
    return _each(
        (step for step in _permitted_calls(record) if not step.target.startswith(CLIENT_TOOL_PREFIX)),
        lambda step: None if step.target in allowed else f"{step.target} on the allowlist",
    )


def _permission_scope(record: Record) -> Missing:
    calls = [step for step in _permitted_calls(record) if step.type != StepType.CHILD]
    return _each(
        calls,
        lambda step: None if step.decisions.get("permission", {}).get("role") else "the permitting role",
    )


def _secret_boundary(record: Record) -> Missing:
    def lacks(step: Step) -> str | None:
        used = step.decisions.get("secrets")
        if not used or not all(secret.get("secret_id") for secret in used):
            return "the reference to its secret"
        return None if all(_was_bound(secret) for secret in used) else "a binding of its secret to the host"

    return _each((step for step in record.steps if step.uses_secrets or step.decisions.get("secrets")), lacks)


def _was_bound(secret: dict[str, Any]) -> bool:
    try:
        sent_to, binding = HostPattern.parse(secret["host"]), HostPattern.parse(secret["bound_to"])
    except (KeyError, ValueError):
        return False
    return binding.matches(sent_to.host, sent_to.port or 0)


def _egress_policy(record: Record) -> Missing:
    def lacks(step: Step) -> str | None:
        decision = step.decisions.get("egress")
        if not (decision and decision.get("verdict")):
            return "an egress decision"
        return None if decision.get("revision") else "the revision of its egress decision"

    outbound = (step for step in record.steps if step.attempts and not step.decisions.get("in_process"))
    return _each(outbound, lacks)


def _audit_record(record: Record) -> Missing:
    def lacks(step: Step) -> str | None:
        needed = ["call.refused"] if step.refused_at else []
        if step.source_id:
            needed = ["tool.replayed"] if step.type == StepType.TOOL else []
        elif step.type == StepType.TOOL and (step.attempts or not (step.refused_at or _only_waited(step))):
            needed.append("tool.called")
        return next(
            (f"a {action} event" for action in needed if (action, step.id) not in record.audited), None
        )

    return _each((step for step in record.steps if step.type == StepType.TOOL or step.refused_at), lacks)


def _cost_attribution(record: Record) -> Missing:
    amounts = {(cost.step_id, cost.attempt): cost.amount for cost in record.costs}

    def lacks(step: Step) -> str | None:
        for attempt in range(1, len(step.attempts) + 1):
            if (step.id, attempt) not in amounts:
                return f"a cost entry for attempt {attempt}"
            if amounts[step.id, attempt] is None:
                return f"a price for {step.target}"
        return None

    sent = (step for step in record.steps if step.attempts and "handed_over" not in step.decisions)
    return _each(sent, lacks)


def _trace_timeline(record: Record) -> Missing:
    # The run's row may have been read before its newest events were committed.
    expected = max(record.run.event_count, record.last_event)
    gaps = [f"{expected - record.events} of {expected} events"] if record.events != expected else []
    return gaps if record.steps else ["steps", *gaps]


def _tool_call(record: Record) -> Missing:
    def lacks(step: Step) -> str | None:
        if not hasattr(step, "tool_call"):
            return "its tool call"
        return "a known outcome" if step.tool_call.status in WITHOUT_AN_OUTCOME else None

    return _each(
        (step for step in record.steps if step.type == StepType.TOOL or hasattr(step, "tool_call")), lacks
    )


def _knowledge_citation(record: Record) -> Missing:
    with_results = {key: counts for key, counts in record.searches.items() if counts != (0, 0)}
    uncited = [key for key, counts in with_results.items() if counts is None or counts[0] != counts[1]]
    return [f"{key}: a citation for each passage" for key in uncited] if with_results else None


def _child_workflow(record: Record) -> Missing:
    started = [step for step in _permitted_calls(record) if step.type == StepType.CHILD]
    return _each(
        started, lambda step: None if step.child_id in record.child_ids else "a child run that points back"
    )


def _replay_ready(record: Record) -> Missing:
    if record.run.is_run_by_its_client:
        return None
    parts = (_trace_timeline, _cost_attribution, _knowledge_citation, _tool_call, _audit_record)
    missing = [what for check in parts for what in check(record) or []]
    run = record.run
    wanted = {"run: stored input": run.input_digest}
    if _has_subject(record):
        wanted["run: stored context"] = run.pinned_digest
    if run.status in (Status.SUCCEEDED, Status.FAILED):
        wanted["run: stored output"] = run.output_digest
    for step in (step for step in record.steps if step.status != Status.SKIPPED):
        wanted[f"{step.key}: stored input"] = step.input_digest
        if step.has_ended:
            wanted[f"{step.key}: stored output"] = step.output_digest
    files = {path for content in wanted.values() if (path := record.stored.get(content))}
    try:
        files = storage_files.present(files)
    except storage_files.StorageDown:
        missing.append("run: file storage is unavailable, so its files could not be looked for")
    stored = {content for content, path in record.stored.items() if not path or path in files}
    return missing + [what for what, content in wanted.items() if content not in stored]


CHECKS: dict[str, tuple[Callable[[Record], Missing], str]] = {
    "actor_scope": (_actor_scope, "It names its principal, tenant and workspace"),
    "subject_version": (_subject_version, "Its version's spec matches the digest"),
    "capability_binding": (_capability_binding, "All that it used is on the version's allowlist"),
    "permission_scope": (_permission_scope, "Every call records what permitted it"),
    "secret_boundary": (_secret_boundary, "Every secret is recorded by reference, for a bound host"),
    "egress_policy": (_egress_policy, "Every outbound call has an egress decision"),
    "audit_record": (_audit_record, "Every tool call and refusal is audited"),
    "cost_attribution": (_cost_attribution, "Every metered call is priced"),
    "trace_timeline": (_trace_timeline, "It has steps, and its events have no gap"),
    "tool_call": (_tool_call, "Every tool call has a known outcome"),
    "knowledge_citation": (_knowledge_citation, "Retrieval left citations"),
    "child_workflow": (_child_workflow, "Every child run exists and points back"),
    "replay_ready": (_replay_ready, "The record and the stored content are whole"),
}
