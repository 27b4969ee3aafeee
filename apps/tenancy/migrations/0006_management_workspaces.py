from typing import Any

from django.db import migrations, models


def add_management_workspaces(apps: Any, schema_editor: Any) -> None:
    Workspace = apps.get_model("tenancy", "Workspace")
    Workspace.objects.bulk_create(
        Workspace(
            id=f"wsp_{tenant.id.partition('_')[2]}",
            tenant=tenant,
            name=f"tenant:{tenant.name}",
            is_management=True,
            created_at=tenant.created_at,
        )
        for tenant in apps.get_model("tenancy", "Tenant").objects.all()
    )


class Migration(migrations.Migration):
    dependencies = [("tenancy", "0005_user_role")]

    operations = [
        migrations.AddField(
            model_name="workspace",
            name="is_management",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AlterField(model_name="workspace", name="name", field=models.CharField(max_length=80)),
        migrations.RunPython(add_management_workspaces),
    ]
