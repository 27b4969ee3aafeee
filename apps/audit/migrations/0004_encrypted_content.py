from django.db import migrations

from apps.core.crypto import fields
from apps.core.db.operations import EncryptField


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0003_first_steps"),
    ]

    operations = [
        EncryptField(
            model_name="auditevent",
            name="details",
            field=fields.EncryptedJSON(default=dict),
        ),
        EncryptField(
            model_name="auditevent",
            name="object_name",
            field=fields.PartlyEncryptedName(
                blank=True, content_prefix="tool:unknown:", verbose_name="object"
            ),
        ),
    ]
