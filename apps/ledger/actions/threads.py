"""Finds the thread of a run that is to be retried, and whether it has moved on."""

from apps.ledger.models import Origin, Run, Thread


def lock_thread_of(run: Run) -> None:
    """Makes a retry take turns with a new message, which takes the same lock."""
    if (turn := _turn_of(run)) is not None:
        Thread.objects.select_for_update(no_key=True).get(id=turn.thread_id or "")


def turn_after(run: Run) -> Run | None:
    """The next message in the run's thread. It may have asked for the same writes again."""
    if (turn := _turn_of(run)) is None:
        return None
    return Run.objects.filter(thread_id=turn.thread_id, id__gt=turn.id).order_by("id").first()


def _turn_of(run: Run) -> Run | None:
    """Someone else's retry is outside the thread, and still continues a turn of it."""
    while run.thread_id is None and run.origin == Origin.RETRY and run.source is not None:
        run = run.source
    return run if run.thread_id else None
