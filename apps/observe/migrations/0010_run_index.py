from typing import Any

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import apps.core.models


def slim(_: Any, editor: Any) -> None:
    """SQLite would store each posting's key twice, and PostgreSQL would have a twin index for LIKE."""
    if editor.connection.vendor == "sqlite":
        editor.execute("DROP TABLE observe_runposting")
        editor.execute(
            'CREATE TABLE "observe_runposting" ("block" bigint NOT NULL, "term" bigint NOT NULL, '
            '"positions" BLOB NOT NULL, PRIMARY KEY ("block", "term")) WITHOUT ROWID'
        )
    else:
        editor.deferred_sql[:] = [sql for sql in editor.deferred_sql if "pattern_ops" not in str(sql)]


class Migration(migrations.Migration):
    dependencies = [
        ("ledger", "0030_tenant_policy"),
        ("observe", "0009_rollups_by_cost_center"),
        ("tenancy", "0009_directory"),
    ]

    operations = [
        migrations.CreateModel(
            name="RunPosting",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "block", "term", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("block", models.BigIntegerField()),
                ("term", models.BigIntegerField()),
                ("positions", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="IndexedRun",
            fields=[
                ("number", models.BigIntegerField(primary_key=True, serialize=False)),
                ("index_number", models.PositiveIntegerField()),
                ("subject_id", models.CharField(max_length=40, null=True)),
                ("cost", models.BigIntegerField()),
                ("duration", models.BigIntegerField()),
                ("tokens", models.BigIntegerField()),
                ("keys", models.BinaryField()),
                (
                    "run",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="indexed",
                        to="ledger.run",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["index_number", "cost", "number"], name="indexed_run_by_cost"),
                    models.Index(
                        fields=["index_number", "duration", "number"], name="indexed_run_by_duration"
                    ),
                    models.Index(fields=["index_number", "tokens", "number"], name="indexed_run_by_tokens"),
                    models.Index(
                        condition=models.Q(("subject_id__isnull", False)),
                        fields=["subject_id", "cost", "number"],
                        name="subjects_run_by_cost",
                    ),
                    models.Index(
                        condition=models.Q(("subject_id__isnull", False)),
                        fields=["subject_id", "duration", "number"],
                        name="subjects_run_by_duration",
                    ),
                    models.Index(
                        condition=models.Q(("subject_id__isnull", False)),
                        fields=["subject_id", "tokens", "number"],
                        name="subjects_run_by_tokens",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="RunIndex",
            fields=[
                ("id", models.CharField(editable=False, max_length=40, primary_key=True, serialize=False)),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, editable=False, verbose_name="created"
                    ),
                ),
                ("number", models.PositiveIntegerField(unique=True)),
                ("log_id", models.CharField(blank=True, max_length=40)),
                ("position", models.PositiveBigIntegerField(default=0)),
                ("size", models.PositiveBigIntegerField(default=0)),
                ("sums", apps.core.models.JSONText(default=dict)),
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
                "verbose_name_plural": "run indexes",
                "abstract": False,
                "base_manager_name": "objects",
                "constraints": [models.UniqueConstraint(fields=("workspace",), name="one_run_index")],
            },
        ),
        migrations.RunPython(slim, migrations.RunPython.noop),
    ]
