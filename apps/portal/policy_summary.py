"""One workspace's policy at a glance, for its tenant's admins. Or a tenant's, for its workspaces."""

from typing import Any

from django.contrib import admin

from apps.core.data.redaction import REDACTED
from apps.core.scope import in_workspace
from apps.egress.services import workspace_lists
from apps.observe.models import Retention
from apps.policy.detectors import KINDS
from apps.policy.models import Budget, Hold, Limit, Rule, Safety
from apps.policy.safety import INBOUND, OUTBOUND
from apps.tenancy.models import Workspace


def summary_of(workspace_id: str, reader: Workspace) -> dict[str, Any]:
    """The context of `admin/policy_summary.html`."""
    with in_workspace(workspace_id):
        safety: dict[str, Any] = next((row.settings for row in Safety.objects.all()), {})
        return {
            "holds": list(
                Hold.objects.exclude(target=Hold.RESTORE).select_related("workspace").order_by("id")
            ),
            "is_restored": Hold.objects.filter(target=Hold.RESTORE).exists(),
            "tables": [_table(model, reader) for model in (Rule, Budget, Limit)],
            "egress": workspace_lists(),
            "safety": safety,
            "findings": safety and [(kind, safety[OUTBOUND][kind], safety[INBOUND][kind]) for kind in KINDS],
            "retention": Retention.objects.first(),
        }


def _table(model: Any, reader: Workspace) -> dict[str, Any]:
    """The rows as their own section lists them."""
    section = admin.site.get_model_admin(model)
    rows = [row for row in model.objects.order_by("name") if row.binds(reader)]
    columns = [
        str(name) for name in section.list_display if name not in ("name", "spent", "reserved", "forecast")
    ]
    for row in rows:
        if getattr(row, "end_user", None):
            row.end_user = REDACTED
    return {
        "title": model._meta.verbose_name_plural,
        "columns": columns,
        "rows": [(row.name, [getattr(section, name)(row) for name in columns]) for row in rows],
    }
