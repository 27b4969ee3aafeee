from celery import shared_task

from apps.core import loop
from apps.core.http import request_context
from apps.core.scope import in_workspace
from apps.ledger.commit.wakeups import TASK_NAME
from apps.ledger.worker import runner


@shared_task(name=TASK_NAME)
def advance_run(workspace_id: str, run_id: str) -> None:
    with in_workspace(workspace_id), request_context.setting(request_context.run_id, run_id):
        loop.run(runner.advance(run_id))
