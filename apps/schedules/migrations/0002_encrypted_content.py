from django.db import migrations

from apps.core.crypto import fields
from apps.core.db.operations import EncryptField


class Migration(migrations.Migration):
    dependencies = [
        ("schedules", "0001_initial"),
    ]

    operations = [
        EncryptField(
            model_name="firing",
            name="message",
            field=fields.EncryptedText(blank=True),
        ),
        EncryptField(
            model_name="receipt",
            name="delivery_id",
            field=fields.SearchableText(),
        ),
        EncryptField(
            model_name="schedule",
            name="input",
            field=fields.EncryptedJSONText(default=None, null=True),
        ),
        EncryptField(
            model_name="schedule",
            name="stopped",
            field=fields.EncryptedText(blank=True),
        ),
        EncryptField(
            model_name="trigger",
            name="input",
            field=fields.EncryptedJSONText(default=None, null=True),
        ),
    ]
