from typing import Any

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


def no_pattern_indexes(_: Any, editor: Any) -> None:
    """PostgreSQL would have a twin index for LIKE."""
    editor.deferred_sql[:] = [sql for sql in editor.deferred_sql if "pattern_ops" not in str(sql)]


class Migration(migrations.Migration):
    dependencies = [
        ("observe", "0010_run_index"),
        ("tenancy", "0010_workspace_names_and_archive"),
    ]

    operations = [
        # The clock builds the index again, with what is new here.
        migrations.RunSQL(
            [
                "DELETE FROM observe_runposting",
                "DELETE FROM observe_indexedrun",
                "DELETE FROM observe_runindex",
            ],
            migrations.RunSQL.noop,
        ),
        migrations.CreateModel(
            name="RunBlock",
            fields=[
                ("block", models.BigIntegerField(primary_key=True, serialize=False)),
                ("lowest_id", models.CharField(max_length=40)),
                ("highest_id", models.CharField(max_length=40)),
                ("earliest", models.DateTimeField()),
                ("latest", models.DateTimeField()),
                ("key_check", models.BigIntegerField(null=True)),
            ],
        ),
        migrations.AddField(
            model_name="indexedrun",
            name="fact_keys",
            field=models.BinaryField(default=b""),
        ),
        migrations.CreateModel(
            name="LastUse",
            fields=[
                ("id", models.CharField(editable=False, max_length=40, primary_key=True, serialize=False)),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, editable=False, verbose_name="created"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[("host", "Host"), ("secret", "Secret"), ("grant", "Grant")], max_length=16
                    ),
                ),
                ("name", models.TextField()),
                ("used_at", models.DateTimeField()),
                (
                    "workspace",
                    models.ForeignKey(
                        editable=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="tenancy.workspace",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "base_manager_name": "objects",
                "constraints": [
                    models.UniqueConstraint(fields=("workspace", "name", "kind"), name="one_last_use")
                ],
            },
        ),
        migrations.RunPython(no_pattern_indexes, migrations.RunPython.noop),
    ]
