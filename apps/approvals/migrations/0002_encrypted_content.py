from django.db import migrations

from apps.core.crypto import fields
from apps.core.db.operations import EncryptField


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0001_initial"),
    ]

    operations = [
        EncryptField(
            model_name="vote",
            name="note",
            field=fields.EncryptedText(blank=True),
        ),
    ]
