from django.db import migrations


class Migration(migrations.Migration):
    """Models that have the old default of `timeout_seconds` move to the new one."""

    dependencies = [("llm", "0005_current_models")]

    operations = [
        migrations.RunSQL(
            "UPDATE llm_model SET timeout_seconds = 600 WHERE timeout_seconds = 120", migrations.RunSQL.noop
        )
    ]
