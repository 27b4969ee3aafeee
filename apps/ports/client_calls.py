"""Direct calls that a model made in its answer, and that its client will run."""

from apps.core.db.leases import Lease
from apps.ledger.conversations import follow_answer
from apps.ledger.journal.journal import Journal
from apps.ledger.labels import Labels
from apps.ledger.models import Run
from apps.ports import gates
from apps.ports.direct import sending
from apps.ports.direct.results import DirectResult
from apps.ports.targets import Call
from apps.tenancy.actors import Actor


async def draft(actor: Actor, request: Call, answer: Run) -> Run:
    """The call's own run, not saved yet, in the conversation of the model call whose answer has it."""
    run = await sending.draft(actor, request, Labels.taken_from(answer))
    follow_answer(run, answer)
    return run


async def hand_over(run: Run, request: Call, actor: Actor | None) -> DirectResult:
    """Judges and records a drafted call. Raises if it is refused, or waits for approval.

    Pass `actor` only if the request has not been kept waiting since it was read.
    """
    return await sending.make_drafted(Journal(Lease(run), has_caller=True), request, actor)


would_ask = gates.would_ask
