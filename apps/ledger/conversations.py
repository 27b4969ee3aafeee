"""Puts runs into the conversations that their callers name with `X-Soit-Thread`."""

from apps.ledger.models import Run, Thread


def share_thread(run: Run, name: str) -> None:
    """Puts a run that is not saved yet into its principal's conversation of this name."""
    run.conversation = shared = _conversation(run.principal_id, name)
    run.thread = shared if run.is_direct else run.thread
    run.began_untrusted |= shared.untrusted or shared.calls.filter(untrusted=True).exists()
    run.untrusted = run.began_untrusted


def note_collected(run_id: str, name: str) -> None:
    """Marks the named conversation as untrusted if the run whose outcome it collected is.

    A repeated call may collect an outcome into a conversation other than the run's own.
    """
    if (run := Run.objects.filter(id=run_id, untrusted=True).first()) is not None:
        Thread.objects.filter(id=_conversation(run.principal_id, name).id).update(untrusted=True)


def _conversation(principal_id: str, name: str) -> Thread:
    return Thread.objects.get_or_create(principal_id=principal_id, subject=None, name=name)[0]
