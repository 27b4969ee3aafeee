"""Where a run stands in its thread: whether the thread has moved on, and whether it was replaced."""

from django.db.models import QuerySet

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


def standing_runs(thread: Thread) -> QuerySet[Run]:
    """The thread's runs, without those whose answers were regenerated."""
    reruns = list(thread.runs.exclude(source=None).order_by("-id").values_list("id", "source_id", "origin"))
    replaced: set[str | None] = set()
    for run_id, source_id, origin in reruns:
        # A retry that was replaced takes the run that it continued with it.
        if origin == Origin.LIVE or run_id in replaced:
            replaced.add(source_id)
    return thread.runs.exclude(id__in=replaced)


def _turn_of(run: Run) -> Run | None:
    """Someone else's retry is outside the thread, and still continues a turn of it."""
    while run.thread_id is None and run.origin == Origin.RETRY and run.source is not None:
        run = run.source
    return run if run.thread_id else None
