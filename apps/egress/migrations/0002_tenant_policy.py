from typing import Any

from django.db import migrations, models


def move_lists(apps: Any, schema_editor: Any) -> None:
    """A tenant's lists become those of its management workspace."""
    WorkspaceLists = apps.get_model("egress", "WorkspaceLists")
    WorkspaceLists.objects.bulk_create(
        WorkspaceLists(
            id=f"egw_{row.id.partition('_')[2]}",
            workspace_id=f"wsp_{row.tenant_id.partition('_')[2]}",
            **{name: getattr(row, name) for name in ("created_at", "allow", "allow_private", "block")},
        )
        for row in apps.get_model("egress", "TenantLists").objects.all()
    )
    # PostgreSQL alters no table while a constraint waits to be checked.
    schema_editor.connection.check_constraints([WorkspaceLists._meta.db_table])


class Migration(migrations.Migration):
    dependencies = [
        ("egress", "0001_initial"),
        ("tenancy", "0006_management_workspaces"),
    ]

    operations = [
        migrations.AddField(
            model_name="workspacelists",
            name="workspaces_may_add",
            field=models.BooleanField(db_default=True, default=True),
        ),
        migrations.RunPython(move_lists),
        migrations.DeleteModel(
            name="TenantLists",
        ),
    ]
