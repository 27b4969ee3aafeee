from django.db import migrations, models

from apps.core.crypto import fields
from apps.core.db.operations import EncryptField


class Migration(migrations.Migration):
    dependencies = [
        ("evals", "0001_initial"),
        ("tenancy", "0002_identity"),
    ]

    operations = [
        migrations.AddField(
            model_name="result",
            name="source_run_id",
            field=models.CharField(blank=True, default="", max_length=40),
        ),
        EncryptField(
            model_name="release",
            name="override_reason",
            field=fields.EncryptedText(blank=True),
        ),
        EncryptField(
            model_name="release",
            name="reason",
            field=fields.SearchableText(blank=True),
        ),
        EncryptField(
            model_name="release",
            name="review_note",
            field=fields.EncryptedText(blank=True),
        ),
        EncryptField(
            model_name="report",
            name="end_user",
            field=fields.SearchableText(blank=True),
        ),
        EncryptField(
            model_name="report",
            name="idempotency_key",
            field=fields.SearchableText(blank=True),
        ),
        EncryptField(
            model_name="report",
            name="metadata",
            field=fields.SearchableLabels(default=dict),
        ),
        EncryptField(
            model_name="result",
            name="case",
            field=fields.EncryptedJSONText(null=True),
        ),
        EncryptField(
            model_name="result",
            name="checks",
            field=fields.EncryptedJSONText(default=list),
        ),
        EncryptField(
            model_name="result",
            name="error",
            field=fields.EncryptedJSONText(null=True),
        ),
        EncryptField(
            model_name="result",
            name="name",
            field=fields.EncryptedText(),
        ),
        EncryptField(
            model_name="suite",
            name="cases",
            field=fields.EncryptedJSONText(default=list),
        ),
        migrations.AddIndex(
            model_name="result",
            index=models.Index(fields=["source_run_id"], name="result_of_source"),
        ),
        migrations.AddIndex(
            model_name="result",
            index=models.Index(fields=["run_id"], name="result_of_run"),
        ),
    ]
