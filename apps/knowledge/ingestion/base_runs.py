"""What the runs that change a base share: their start, their own steps, and the threads for long work."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from apps.core import loop
from apps.core.errors import Code, Invalid, SoitError
from apps.knowledge import disclosures
from apps.knowledge.models import Edition, KnowledgeBase, State
from apps.ledger.access import rights
from apps.ledger.commit.commits import Commit
from apps.ledger.decisions import Gate
from apps.ledger.journal import local_steps
from apps.ledger.journal.journal import Journal, Suspended
from apps.ledger.labels import Labels
from apps.ledger.models import Level, Origin, Run
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import HALTS, Halted, Status
from apps.ledger.worker import run_queue
from apps.policy import holds
from apps.policy.deferrals import Deferral
from apps.tenancy.actors import Actor
from apps.tenancy.identity import require_actor_behind

#: Separate from the database threads, which renew leases. One thread leaves other writers a turn on SQLite.
WRITER = ThreadPoolExecutor(1, thread_name_prefix="indexing")
COPIERS = ThreadPoolExecutor(2, thread_name_prefix="copying")


def start(
    actor: Actor,
    base: KnowledgeBase,
    mode: str,
    run_input: Any,
    pinned: dict[str, Any],
    after: Run | None,
    *,
    is_withheld: bool = False,
) -> Run:
    """Queues a run on the base, as a retry of `after` if that is given."""
    run = run_queue.draft_run(
        actor,
        Labels(),
        None,
        mode=mode,
        name=base.name,
        subject=base,
        version=base.published,
        is_withheld=is_withheld,
    )
    if after is not None:
        run.source, run.origin, run.attempt_no = after, Origin.RETRY, after.attempt_no + 1
    run_queue.queue(run, run_input, brought=pinned).apply()
    disclosures.carry([after] if after else [], run)
    return run


def pin_nothing(run: Run, of_source: Any) -> dict[str, Any]:
    return {}


def takes_no_input(run: Run, given: Any) -> Any:
    raise Invalid({"": "This run takes none."})


def require_editor(run: Run, base: KnowledgeBase) -> Actor:
    """Returns the run's actor. Raises if they may no longer edit the base, and suspends under a hold."""
    actor = require_actor_behind(run.principal_id, run.api_key_id)
    rights.require(actor, base, Level.EDIT)
    try:
        holds.check(holds.load(actor.workspace), run, base.ref)
    except Deferral as deferral:
        raise deferral.wait(Gate.HOLD, actor.workspace.policy_revision) from None
    return actor


def withdrawn() -> SoitError:
    return SoitError(Code.CANCELED, "What this run worked on has been deleted or replaced.")


def is_wanted(edition: Edition) -> bool:
    """Whether the edition has not been withdrawn. Locks it, so that this lasts for the transaction."""
    kept = Edition.objects.filter(id=edition.id).exclude(state=State.GONE)
    return bool(kept.select_for_update(no_key=True).values_list("id"))


def raise_if_interrupted(journal: Journal) -> None:
    """Raises if the run is halted or the worker is stopping. Call it between pieces of long work."""
    if journal.halt:
        raise Halted(journal.halt)
    if loop.stopping.is_set():
        raise Suspended(Status.RUNNING, None)


def write(journal: Journal, change: Callable[[], object]) -> None:
    """Commits `change`, only if this worker still has the run's lease. It must be safe to repeat."""
    commit = Commit(journal.run, HALTS)
    commit.in_transaction_hooks.append(change)
    commit.apply()


def begin(journal: Journal, key: str, request: Any) -> None:
    if key not in journal.steps:
        step, commit = (
            local_steps.draft_step(journal, key, f"knowledge:{key}", request),
            Commit(journal.run, HALTS),
        )
        local_steps.begin(commit, step, request)
        commit.move(step, Status.RUNNING)
        commit.apply()
        journal.steps[key] = step


def end(journal: Journal, key: str, outcome: Outcome, change: Callable[[], object] | None = None) -> None:
    """Ends a step, and makes `change` in the same commit."""
    commit = Commit(journal.run, HALTS)
    local_steps.end(commit, journal.steps[key], outcome)
    commit.in_transaction_hooks += [change] if change else []
    commit.apply()
    journal.outcomes[key] = outcome
