from django.db import migrations, models

from apps.core.crypto import fields
from apps.core.db.operations import EncryptField


class Migration(migrations.Migration):
    dependencies = [
        ("observe", "0003_processes"),
    ]

    operations = [
        migrations.AddField(
            model_name="erasure",
            name="counts",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="erasure",
            name="examples",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="erasure",
            name="salt",
            field=fields.EncryptedText(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="leaf",
            name="labels_digest",
            field=models.CharField(blank=True, default="", max_length=64),
        ),
        migrations.AddField(
            model_name="leaf",
            name="labels_erased_by",
            field=models.CharField(blank=True, default="", max_length=40),
        ),
        migrations.AddField(
            model_name="leaf",
            name="labels_salt",
            field=fields.EncryptedText(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="leaf",
            name="version",
            field=models.PositiveSmallIntegerField(default=1),
        ),
        EncryptField(
            model_name="erasure",
            name="end_user",
            field=fields.SearchableText(blank=True),
        ),
        migrations.AlterField(
            model_name="tombstone",
            name="taken",
            field=models.CharField(
                choices=[("content", "Content"), ("labels", "Labels"), ("records", "Records")], max_length=16
            ),
        ),
    ]
