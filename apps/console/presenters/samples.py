"""Tells the demo's sample history from what people did afterwards."""

from datetime import datetime

from apps.ledger.models import Run, Subject

#: The last thing that happens in the sample history is this service account's run of this agent.
_AGENT, _ACCOUNT = "sample-triage", "sample-helpdesk"


def history_ended_at() -> datetime | None:
    """When the workspace's sample history ended, or None if it has no runs of one."""
    if (agent := Subject.objects.filter(kind="agent", name=_AGENT).order_by("id").first()) is None:
        return None
    runs = Run.objects.filter(subject=agent, tags=["sample"], principal__startswith=f"{_ACCOUNT}@")
    return runs.order_by("-id").values_list("created_at", flat=True).first()
