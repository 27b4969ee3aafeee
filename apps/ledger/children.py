"""Child runs. Starting one is a single commit, and the parent holds no worker while it waits."""

from collections.abc import Callable
from typing import Any

from apps.core.errors import Code, Invalid, SoitError
from apps.core.loop import in_database
from apps.ledger import services
from apps.ledger.commits import Commit
from apps.ledger.content import Contents, fingerprint
from apps.ledger.entries import Entry
from apps.ledger.journal import Journal, Outcome, Suspended
from apps.ledger.models import Run, Step, StepType, Subject
from apps.ledger.statuses import WAITING_FOR_A_PERSON, Status
from apps.tenancy.models import Workspace

MAX_DEPTH = 5
#: Depth alone would still let each level multiply the runs of the one above.
MAX_DESCENDANTS = 500

_INHERITED = (
    "workspace_id",
    "tenant_id",
    "principal_id",
    "principal",
    "api_key_id",
    "sandbox",
    "end_user",
    "metadata",
    "trace_id",
    "request_id",
)


async def call_child(
    journal: Journal, key: str, ref: str, arguments: Any, input_of: Callable[[Any], Any]
) -> Outcome:
    """Runs the published version of the subject that `ref` names, such as `agent:triage`.

    `input_of` makes the child's input from the arguments, or raises `Invalid`.
    """
    request_hash = fingerprint(journal.run, [ref, arguments])
    step = journal.recorded(key, request_hash)
    if key in journal.outcomes:
        return journal.outcomes[key]
    if step is not None:
        return await in_database(_collect, journal, step)
    step = Step(run=journal.run, key=key, type=StepType.CHILD, target=ref, request_hash=request_hash)
    return await in_database(_start, journal, step, arguments, input_of)


def _start(journal: Journal, step: Step, arguments: Any, input_of: Callable[[Any], Any]) -> Outcome:
    parent = journal.run
    try:
        child = _draft_child(parent, step.target)
        creation = services.queue(child, child_input := input_of(arguments))
    except SoitError as error:
        gate = "schema" if isinstance(error, Invalid) else "allowlist"
        return Entry(journal, step, arguments).refuse(
            gate, error, Workspace.objects.get(id=parent.workspace_id).revision
        )
    child.request_hash = fingerprint(child, child_input)
    step.child = child
    commit = Commit(parent)
    commit.add(step)
    commit.keep(arguments, "input", step)
    commit.move(step, Status.RUNNING, child_run_id=child.id)
    commit.include(creation)
    commit.apply()
    journal.steps[step.key] = step
    raise _waiting_for(child)


def _draft_child(parent: Run, ref: str) -> Run:
    kind, _, name = ref.partition(":")
    if parent.version is None or ref not in parent.version.allowlist:
        raise SoitError(
            Code.NOT_IN_ALLOWLIST, f"{ref} is not on the allowlist of {parent.name}. Add it and publish."
        )
    if parent.depth >= MAX_DEPTH:
        raise SoitError(Code.FORBIDDEN, f"Runs may be nested {MAX_DEPTH} deep. Check {ref} for a cycle.")
    root_id = parent.root_id or parent.id
    if Run.objects.filter(root_id=root_id).count() >= MAX_DESCENDANTS:
        raise SoitError(
            Code.FORBIDDEN, f"One run may lead to {MAX_DESCENDANTS} others. Check {ref} for a cycle."
        )
    if (subject := Subject.present().filter(kind=kind, name=name).first()) is None:
        raise SoitError(Code.NOT_FOUND, f"{ref} no longer exists. Publish {parent.name} without it.")
    child = Run(
        mode=kind,
        name=name,
        subject=subject,
        version=services.find_version(subject, None),
        parent=parent,
        root_id=root_id,
        depth=parent.depth + 1,
        **{field: getattr(parent, field) for field in _INHERITED},
    )
    return services.with_salt(child)


def _collect(journal: Journal, step: Step) -> Outcome:
    child = Run.objects.get(id=step.child_id or "")
    if not child.has_ended:
        raise _waiting_for(child)
    if child.status == Status.SUCCEEDED:
        outcome = Outcome(Contents([child], [child.output_digest]).value(child.id, child.output_digest))
    else:
        outcome = Outcome(error=SoitError(Code(child.error_code), child.error_message, {"run_id": child.id}))
    commit = Commit(journal.run)
    commit.keep(outcome.error.as_json() if outcome.error else outcome.result, "output", step)
    commit.move(step, Status.FAILED if outcome.error else Status.SUCCEEDED, outcome.error)
    commit.apply()
    journal.outcomes[step.key] = outcome
    return outcome


def _waiting_for(child: Run) -> Suspended:
    """A parent needs a person whenever its child does, so that whoever waits for it hears of that."""
    if child.status in WAITING_FOR_A_PERSON:
        reason = (child.waiting_on or {}).get("reason")
        return Suspended(Status(child.status), {"kind": "run", "id": child.id, "reason": reason})
    return Suspended(Status.RUNNING, {"kind": "run", "id": child.id})
