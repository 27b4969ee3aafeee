from datetime import timedelta

from django.db.models import Q
from django.db.models.functions import Now

from apps.core import leases
from apps.core.scope import unscoped
from apps.ledger.holding import takeable
from apps.ledger.models import Run
from apps.ledger.waking import wake

BATCH = 500
# A run that became due a moment ago has its own message on the way.
GRACE = timedelta(seconds=1)


def wake_stalled_runs() -> int:
    """Wakes a worker for each run whose lease lapsed or whose message never arrived."""
    stalled = Run.objects.filter(takeable(), leases.lapsed() | Q(due_at__lt=Now() - GRACE))
    with unscoped():
        runs = list(stalled.order_by("id").values_list("workspace_id", "id")[:BATCH])
    for workspace_id, run_id in runs:
        wake(workspace_id, run_id)
    return len(runs)
