from django.db import migrations, models

from apps.core.crypto import fields
from apps.core.db.operations import EncryptField


class Migration(migrations.Migration):
    dependencies = [
        ("ledger", "0009_held_versions"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="is_withheld",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="labels_erased_at",
            field=models.DateTimeField(null=True),
        ),
        EncryptField(
            model_name="feedback",
            name="comment",
            field=fields.EncryptedText(blank=True),
        ),
        EncryptField(
            model_name="resolution",
            name="note",
            field=fields.EncryptedText(blank=True),
        ),
        EncryptField(
            model_name="run",
            name="end_user",
            field=fields.SearchableText(blank=True),
        ),
        EncryptField(
            model_name="run",
            name="error_message",
            field=fields.EncryptedText(blank=True),
        ),
        EncryptField(
            model_name="run",
            name="idempotency_key",
            field=fields.SearchableText(blank=True),
        ),
        EncryptField(
            model_name="run",
            name="input_summary",
            field=fields.EncryptedText(blank=True, verbose_name="input"),
        ),
        EncryptField(
            model_name="run",
            name="metadata",
            field=fields.SearchableLabels(default=dict),
        ),
        EncryptField(
            model_name="run",
            name="output_summary",
            field=fields.EncryptedText(blank=True, verbose_name="output"),
        ),
        EncryptField(
            model_name="run",
            name="waiting_on",
            field=fields.EncryptedJSON(content=("message",), null=True),
        ),
        EncryptField(
            model_name="runevent",
            name="data",
            field=fields.EncryptedJSON(content=("error.message", "waiting_on.message"), default=dict),
        ),
        EncryptField(
            model_name="step",
            name="attempts",
            field=fields.EncryptedJSON(content=("*.error",), default=list),
        ),
        EncryptField(
            model_name="step",
            name="decisions",
            field=fields.EncryptedJSON(
                content=("refusal.reason", "refusal.host", "egress.argument_hosts", "egress.destinations"),
                default=dict,
            ),
        ),
        EncryptField(
            model_name="step",
            name="error_message",
            field=fields.EncryptedText(blank=True),
        ),
        EncryptField(
            model_name="step",
            name="input_summary",
            field=fields.EncryptedText(blank=True, verbose_name="input"),
        ),
        EncryptField(
            model_name="step",
            name="output_summary",
            field=fields.EncryptedText(blank=True, verbose_name="output"),
        ),
        EncryptField(
            model_name="step",
            name="target",
            field=fields.PartlyEncryptedName(content_prefix="tool:unknown:"),
        ),
        EncryptField(
            model_name="thread",
            name="name",
            field=fields.SearchableText(help_text="The id that its caller chose, or else its own."),
        ),
        EncryptField(
            model_name="toolcall",
            name="idempotency_key",
            field=fields.SearchableText(blank=True),
        ),
        EncryptField(
            model_name="toolcall",
            name="tool",
            field=fields.PartlyEncryptedName(content_prefix="tool:unknown:"),
        ),
    ]
