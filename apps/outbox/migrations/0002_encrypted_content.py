from django.db import migrations, models

from apps.core.crypto import fields
from apps.core.db.operations import EncryptField


class Migration(migrations.Migration):
    dependencies = [
        ("outbox", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="delivery",
            name="run_id",
            field=models.CharField(blank=True, default="", max_length=40),
        ),
        EncryptField(
            model_name="delivery",
            name="data",
            field=fields.EncryptedJSON(),
        ),
        EncryptField(
            model_name="delivery",
            name="last_error",
            field=fields.EncryptedText(blank=True),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["run_id"], name="delivery_of_run"),
        ),
    ]
