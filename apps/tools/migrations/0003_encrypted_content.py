from django.db import migrations

from apps.core.crypto import fields
from apps.core.db.operations import EncryptField


class Migration(migrations.Migration):
    dependencies = [
        ("tools", "0002_mcp_and_plugins"),
    ]

    operations = [
        EncryptField(
            model_name="mcpserver",
            name="last_error",
            field=fields.EncryptedText(blank=True),
        ),
    ]
