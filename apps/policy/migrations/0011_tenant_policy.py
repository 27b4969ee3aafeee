from typing import Any

from django.db import migrations
from ulid import ULID


def move_limits(apps: Any, schema_editor: Any) -> None:
    """A tenant's limits become those of its management workspace."""
    Limit = apps.get_model("policy", "Limit")
    Limit.objects.bulk_create(
        Limit(
            id=f"lim_{ULID()}",
            workspace_id=f"wsp_{row.tenant_id.partition('_')[2]}",
            created_at=row.created_at,
            **{"model_patterns" if name == "models" else name: value for name, value in limit.items()},
        )
        for row in apps.get_model("policy", "TenantLimits").objects.all()
        for limit in row.limits
    )
    # PostgreSQL alters no table while a constraint waits to be checked.
    schema_editor.connection.check_constraints([Limit._meta.db_table])


def record_first_revisions(apps: Any, schema_editor: Any) -> None:
    """Without this, the next change would seem to have added what the tenant already had."""
    Revision = apps.get_model("policy", "Revision")
    limits = dict(apps.get_model("policy", "TenantLimits").objects.values_list("tenant_id", "limits"))
    for workspace in apps.get_model("tenancy", "Workspace").objects.filter(is_management=True):
        egress = {"allow": [], "allow_private": [], "block": [], "workspaces_may_add": True}
        lists = apps.get_model("egress", "WorkspaceLists").objects.filter(workspace=workspace)
        if (stored := lists.values(*egress).first()) or limits.get(workspace.tenant_id):
            its_limits = sorted(limits.get(workspace.tenant_id, []), key=lambda limit: limit["name"])
            document = {
                "egress": stored or egress,
                "rules": [],
                "limits": its_limits,
                "budgets": [],
                "safety": {},
            }
            Revision.objects.create(
                id=f"rev_{ULID()}", workspace=workspace, number=1, document=document, author="system"
            )
    schema_editor.connection.check_constraints([Revision._meta.db_table])


class Migration(migrations.Migration):
    dependencies = [
        ("egress", "0002_tenant_policy"),
        ("policy", "0010_more_budgets"),
        ("tenancy", "0006_management_workspaces"),
    ]

    operations = [
        migrations.CreateModel(
            name="TenantPolicy",
            fields=[],
            options={
                "verbose_name": "tenant policy",
                "verbose_name_plural": "tenant policy",
                "proxy": True,
                "base_manager_name": "objects",
                "indexes": [],
                "constraints": [],
            },
            bases=("policy.rule",),
        ),
        migrations.RunPython(move_limits),
        migrations.RunPython(record_first_revisions),
        migrations.DeleteModel(
            name="TenantLimits",
        ),
    ]
