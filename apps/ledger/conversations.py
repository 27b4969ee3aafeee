"""Puts runs into conversations. `recognition` finds the conversation of a model call on /v1."""

from django.db.models import Q

from apps.core.ids import is_id
from apps.ledger.models import Run, Thread
from apps.ledger.turns import Turn


def share_thread(run: Run, name: str) -> None:
    """Puts a run that is not saved yet into its principal's conversation of this name."""
    conversation = named_conversation(run.principal_id, name)
    _join(run, conversation, untrusted=is_untrusted(conversation))


def take_turn(run: Run, turn: Turn) -> None:
    """Puts a direct call that is not saved yet into its turn's conversation."""
    if turn.conversation._state.adding:
        turn.conversation.id = run.id_of_own_conversation
    _join(run, turn.conversation, untrusted=turn.is_untrusted)
    run.chain = turn.parts.chain[-1]


def follow_answer(run: Run, answer: Run) -> None:
    """Puts a tool call that is not saved yet into the conversation of the model's answer that has it."""
    run.conversation_id, run.thread_id = answer.conversation_id, answer.thread_id
    run.untrusted = run.began_untrusted = answer.untrusted


def named(name: str) -> Q:
    """A filter for the runs that were given this name for their conversation, or that were given none."""
    if not name:
        return Q(conversation=None)
    threads = Thread.objects.filter(Q(name=name) | Q(id=name, name=""), subject=None)
    return Q(conversation__in=threads)


def _join(run: Run, conversation: Thread, *, untrusted: bool) -> None:
    run.conversation = conversation
    if run.is_direct and conversation.name:
        run.thread = conversation
    run.untrusted = run.began_untrusted = run.began_untrusted or untrusted


def is_untrusted(conversation: Thread) -> bool:
    return conversation.untrusted or conversation.calls.filter(untrusted=True).exists()


def note_collected(run_id: str, name: str) -> None:
    """Marks the named conversation as untrusted if the run whose outcome it collected is.

    A repeated call may collect an outcome into a conversation other than the run's own.
    """
    if (run := Run.objects.filter(id=run_id, untrusted=True).first()) is not None:
        Thread.objects.filter(id=named_conversation(run.principal_id, name).id).update(untrusted=True)


def named_conversation(principal_id: str, name: str) -> Thread:
    """The principal's conversation of this name, which is made if there is none.

    The name may also be the id of a conversation that was recognised.
    """
    unnamed = Thread.objects.filter(id=name, principal_id=principal_id, subject=None, name="")
    if is_id(name) and (found := unnamed.first()):
        return found
    return Thread.objects.get_or_create(principal_id=principal_id, subject=None, name=name)[0]
