"""What led to a call that needs approval, as a transcript.

Being its approver lends a reader some runs that their role keeps from them. They read the work on the
present task whole, what the runs above the call were asked, and the words of a few earlier turns.
"""

from collections.abc import Sequence
from dataclasses import replace

from django.db.models import Q, QuerySet

from apps.agents.models import KIND as AGENT
from apps.approvals.models import Approval
from apps.ledger.access import rights
from apps.ledger.access.runs import may_read_content, visible_runs
from apps.ledger.models import Run, Step, StepType
from apps.ledger.storage.content import Contents
from apps.observe.runs import new_messages, transcript
from apps.observe.runs.transcript import Call, Spoken, Turn, Values
from apps.tenancy.actors import Actor

_EARLIER_RUNS = 5
#: How many of an outside agent's model calls are searched for the user's last message.
_SEARCHED_CALLS = 30


def turns_before(actor: Actor, approval: Approval, *, is_approver: bool) -> list[Turn]:
    """The last few turns, without the call itself."""
    step = approval.step
    lineage = [step.run]
    while (parent := lineage[-1].parent) is not None:
        lineage.append(parent)
    top = lineage[-1]
    # A node's approvers are chosen by whoever builds the workflow, who could name themselves.
    lends_earlier = is_approver and not approval.is_of_a_node and not _is_closed(actor, step.run)
    before = _before(top, Run.objects.all() if lends_earlier else visible_runs(actor))
    earlier = list(before[:_EARLIER_RUNS])[::-1]
    task = _with_the_users_last_message(before) if top.is_direct else None
    is_far_back = task is not None and task not in earlier
    if task is not None and is_far_back:
        earlier.insert(0, task)
    lent = {run.id for run in lineage} if is_approver else set()
    if lends_earlier:
        lent |= {run.id for run in earlier if not _is_closed(actor, run)}
        earlier = [run for run in earlier if run.id in lent or may_read_content(actor, run)]
    is_only_the_call = top.is_direct and top == step.run
    shows_top = not is_only_the_call and (is_approver or visible_runs(actor).filter(id=top.id).exists())
    turns = transcript.until(actor, [*earlier, top] if shows_top else earlier, step, lent=lent)
    for turn in turns:
        run = turn.run
        is_present_work = top.is_direct and run.is_direct and (task is None or run.id >= task.id)
        if run == top:
            _keep_to_the_path(actor, turn, lineage)
        elif not (is_present_work or may_read_content(actor, run)):
            turn.entries, turn.has_more_steps = _words_of(turn), False
    if is_far_back and len(turns) > 1 and before.filter(id__gt=earlier[0].id, id__lt=earlier[1].id).exists():
        turns[1].follows_a_gap = True
    # The last answer asks for the call itself, whose arguments the page has already.
    last = turns[-1] if turns else None
    while last is not None and last.calls:
        last.calls[-1].unmade = ()
        last = last.calls[-1].child
    return turns


def _is_closed(actor: Actor, run: Run) -> bool:
    """Whether it is a copy of someone else's, or is in or under something restricted."""
    return run.is_withheld or not rights.restricted_ids(actor).isdisjoint(run.lineage.split())


def _before(top: Run, runs: QuerySet[Run]) -> QuerySet[Run]:
    """The earlier runs of its conversation, newest first."""
    together = Q(id__in=())
    for name in ("conversation_id", "thread_id"):
        if value := getattr(top, name):
            together |= Q(**{name: value})
    return runs.filter(together, principal_id=top.principal_id, id__lt=top.id).order_by("-id")


def _with_the_users_last_message(before: QuerySet[Run]) -> Run | None:
    runs = list(before.filter(chain__isnull=False, erased_at=None)[:_SEARCHED_CALLS])
    steps = list(Step.objects.filter(run__in=runs, type=StepType.MODEL).select_related("run").order_by("-id"))
    contents = Contents(runs, [step.input_digest for step in steps])
    requests = new_messages.of_steps(steps, contents, with_reported=True)
    for step in steps:
        messages = requests[step.id].messages if step.id in requests else ()
        if any(said.role == "user" and said.text for said in messages):
            return step.run
    return None


def _keep_to_the_path(actor: Actor, turn: Turn, lineage: Sequence[Run]) -> None:
    """Of each lent run above the call, leaves only its input and the call that leads down."""
    if turn.run == lineage[0]:
        return
    down = [call for call in turn.calls if call.child and call.child.run in lineage]
    if not may_read_content(actor, turn.run):
        bare = [replace(call, arguments=None, result=None) for call in down]
        turn.entries, turn.has_more_steps = [*_input_of(turn), *bare], False
    for call in down:
        if call.child is not None:
            _keep_to_the_path(actor, call.child, lineage)


def _input_of(turn: Turn) -> list[Values | Spoken | Call]:
    return turn.entries[:1] if turn.is_readable and not turn.run.is_direct else []


def _words_of(turn: Turn) -> list[Values | Spoken | Call]:
    """What the user said and the model answered, with no reasoning and no tool's arguments or result."""
    words = _input_of(turn)
    if not (turn.run.is_direct or turn.run.mode == AGENT):
        return words
    for entry in turn.entries:
        if isinstance(entry, Spoken) and turn.run.is_direct and entry.said.role == "user":
            words.append(Spoken(replace(entry.said, tool_results=())))
        elif isinstance(entry, Call) and entry.answer is not None:
            words.append(replace(entry, answer=replace(entry.answer, reasoning=""), unmade=()))
    return words
