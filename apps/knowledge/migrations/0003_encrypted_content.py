from django.db import migrations

from apps.core.crypto import fields
from apps.core.db.operations import EncryptField


class Migration(migrations.Migration):
    dependencies = [
        ("knowledge", "0002_pgvector"),
    ]

    operations = [
        EncryptField(
            model_name="edition",
            name="warnings",
            field=fields.EncryptedJSON(default=list),
        ),
        EncryptField(
            model_name="note",
            name="end_user",
            field=fields.SearchableText(blank=True),
        ),
    ]
