from celery import shared_task

from apps.core import loop, requests
from apps.core.scope import in_workspace
from apps.ledger import runner
from apps.ledger.waking import TASK_NAME


@shared_task(name=TASK_NAME)
def advance_run(workspace_id: str, run_id: str) -> None:
    with in_workspace(workspace_id), requests.setting(requests.run_id, run_id):
        loop.run(runner.advance(run_id))
