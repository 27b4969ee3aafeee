from django.db import migrations

from apps.core.crypto import fields
from apps.core.db.operations import EncryptField


class Migration(migrations.Migration):
    dependencies = [
        ("policy", "0004_holds_of_restores"),
    ]

    operations = [
        EncryptField(model_name="hostrequest", name="host", field=fields.SearchableText()),
        EncryptField(
            model_name="hold",
            name="reason",
            field=fields.EncryptedText(blank=True),
        ),
        EncryptField(
            model_name="hostrequest",
            name="note",
            field=fields.EncryptedText(blank=True),
        ),
        EncryptField(
            model_name="hostrequest",
            name="reason",
            field=fields.EncryptedText(blank=True),
        ),
    ]
