import logging

from celery import current_app

logger = logging.getLogger(__name__)

TASK_NAME = "soit.advance_run"


def wake(workspace_id: str, run_id: str) -> None:
    """Asks a worker to look at a due run. If the message is lost, the clock sends another."""
    try:
        current_app.send_task(TASK_NAME, (workspace_id, run_id), ignore_result=True, retry=False)
    except Exception as error:
        logger.warning("No worker could be woken for %s, so the clock will try again: %r", run_id, error)
