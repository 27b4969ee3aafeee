"""Decides which of a stopped run's outcomes its retry reuses.

Branches run concurrently, so only the graph, not the order of steps, shows which failures were handled.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from apps.core.data.canonical import canonical
from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.journal.journal import Journal
from apps.ledger.journal.replay_source import Recorded, ReplaySource, steps_of, steps_reused_with
from apps.ledger.journal.retry_reuse import was_failed_by_a_person
from apps.ledger.journal.writes import writes_of
from apps.ledger.models import Effect, Run, Step
from apps.ledger.outcomes import AttemptResult, Outcome
from apps.workflows.graphs import ANSWER, Graph, Type, ref_of
from apps.workflows.walk import Visit, ends_the_run, is_handled


def inherited_keys(run: Run, steps: Sequence[Step], outcomes: Mapping[str, Outcome]) -> set[str]:
    assert run.version is not None
    graph = Graph(run.version.spec)
    return {step.key for step in steps if step.key in outcomes and _is_inherited(run, graph, step, outcomes)}


@dataclass(frozen=True)
class EarlierSteps:
    """What a retry with a new input must know about the earlier runs' steps, as sets of step keys."""

    #: Steps that may have made a write.
    written: Set[str] = frozenset()
    #: Child runs that contain an approval given for another input.
    approved: Set[str] = frozenset()


def past_of(journal: Journal) -> EarlierSteps:
    replay_source, steps = journal.replay_source, journal.replay_source.steps.items()
    stale = {
        run_id
        for run_id, given in replay_source.inputs.items()
        if canonical(given) != canonical(journal.input)
    }
    return EarlierSteps(
        {key for key, one in steps if _may_have_written(one, is_taken=key in replay_source.taken)},
        {
            key
            for key, one in steps
            if one.step.run_id in stale and one.step.child_id and _hides_approval(one.step)
        },
    )


def require_approvals_in_reach(replay_source: ReplaySource) -> None:
    """Refuses a live replay that would reuse a step with an approval inside, which it must ask for again."""
    for key, one in replay_source.steps.items():
        if key in replay_source.taken and _hides_approval(one.step):
            message = (
                f"{key} holds an approval, which a live replay must ask for again. Start from it, or before."
            )
            raise Invalid({"from_step": message})


def allow_for_new_input(replay_source: ReplaySource, past: EarlierSteps, visit: Visit, request: Any) -> None:
    """Stops reusing a node that the new input changes, or raises if a write could repeat.

    Approvals are always requested again.
    """
    node, key = visit.node, visit.key
    if (recorded := replay_source.steps.get(key)) is None:
        return
    is_approved = node.type == Type.APPROVAL or key in past.approved
    if not is_approved and recorded.is_same_call(ref_of(node.spec) or node.target, request):
        return
    is_one_step = node.type not in (Type.FOREACH, Type.LLM)
    own = {key} if is_one_step else {one for one in replay_source.steps if f"{one}/".startswith(f"{key}/")}
    if own & past.written:
        message = (
            f"The new input changes the node {key}, which may already have changed something. "
            "Retry with the input that it had, or start a new run."
        )
        raise SoitError(Code.JOURNAL_MISMATCH, message)
    replay_source.taken -= own
    if node.type in (Type.AGENT, Type.WORKFLOW, Type.RETRIEVE):
        replay_source.child_ids.pop(key, None)


def _hides_approval(step: Step) -> bool:
    child = (step.source or step).child
    inner = steps_of(child) if child else steps_reused_with(step)
    return any(one.target == f"node:{Type.APPROVAL}" or _hides_approval(one) for one in inner)


def _may_have_written(recorded: Recorded, *, is_taken: bool) -> bool:
    step = recorded.step
    is_a_write = hasattr(step, "tool_call") and bool(step.attempts) and step.tool_call.effect != Effect.READ
    return (is_taken and is_a_write) or (step.child is not None and bool(writes_of(step.child)))


def _is_inherited(run: Run, graph: Graph, step: Step, outcomes: Mapping[str, Outcome]) -> bool:
    *loops, (key, node) = graph.path_to(step.key)
    outcome = outcomes.get(f"{key}/{ANSWER}" if node.type == Type.LLM else step.key)
    if outcome is None or (error := outcome.error) is None:
        return outcome is not None
    if was_failed_by_a_person(step) or (
        node.type == Type.TOOL and AttemptResult.UNUSABLE in step.attempt_results
    ):
        return True
    # Steps that were still open when the run failed were closed with the run's own error.
    if ends_the_run(error) or (step.error and step.error == run.error):
        return False
    return is_handled(node, error) or any(
        loop.goes_on_after_errors or is_handled(loop, error) for _, loop in loops
    )
