import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import apps.core.crypto.fields

COUNT_INDEXED = """
UPDATE knowledge_edition SET (indexed_chunks, indexed_words) = (
    SELECT COUNT(*), COALESCE(SUM(length), 0) FROM knowledge_chunk
    WHERE edition_id = knowledge_edition.id AND keys IS NOT NULL
)
"""


class Migration(migrations.Migration):
    dependencies = [
        ("knowledge", "0003_encrypted_content"),
        ("tenancy", "0010_workspace_names_and_archive"),
    ]

    operations = [
        migrations.CreateModel(
            name="Disclosure",
            fields=[
                ("id", models.CharField(editable=False, max_length=40, primary_key=True, serialize=False)),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, editable=False, verbose_name="created"
                    ),
                ),
                ("holder_id", models.CharField(max_length=40)),
                ("document_id", models.CharField(max_length=40)),
            ],
            options={
                "abstract": False,
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Reader",
            fields=[
                ("id", models.CharField(editable=False, max_length=40, primary_key=True, serialize=False)),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, editable=False, verbose_name="created"
                    ),
                ),
            ],
            options={
                "abstract": False,
                "base_manager_name": "objects",
            },
        ),
        migrations.AddField(
            model_name="document",
            name="metadata",
            field=apps.core.crypto.fields.SearchableLabels(
                db_default=models.Value({}, models.JSONField()), default=dict
            ),
        ),
        migrations.AddField(
            model_name="document",
            name="restricted",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="edition",
            name="indexed_chunks",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="edition",
            name="indexed_words",
            field=models.PositiveBigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="edition",
            name="next_readers",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="knowledgebase",
            name="filter_by",
            field=models.JSONField(db_default=models.Value([], models.JSONField()), default=list),
        ),
        migrations.AddIndex(
            model_name="document",
            index=models.Index(
                condition=models.Q(("restricted", True)),
                fields=["workspace", "base"],
                name="document_restricted",
            ),
        ),
        migrations.AddField(
            model_name="disclosure",
            name="workspace",
            field=models.ForeignKey(
                editable=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="tenancy.workspace",
            ),
        ),
        migrations.AddField(
            model_name="reader",
            name="document",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="readers", to="knowledge.document"
            ),
        ),
        migrations.AddField(
            model_name="reader",
            name="group",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="tenancy.group"
            ),
        ),
        migrations.AddField(
            model_name="reader",
            name="member",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="tenancy.membership",
            ),
        ),
        migrations.AddField(
            model_name="reader",
            name="workspace",
            field=models.ForeignKey(
                editable=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="tenancy.workspace",
            ),
        ),
        migrations.AddConstraint(
            model_name="disclosure",
            constraint=models.UniqueConstraint(
                fields=("workspace", "holder_id", "document_id"), name="disclosure_unique"
            ),
        ),
        migrations.RunSQL(COUNT_INDEXED, migrations.RunSQL.noop),
    ]
