from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("ledger", "0005_workflows")]

    operations = [
        migrations.RunSQL(
            "UPDATE ledger_question SET step_id = "
            "(SELECT step_id FROM ledger_toolcall WHERE ledger_toolcall.id = ledger_question.tool_call_id)",
            migrations.RunSQL.noop,
        ),
        migrations.AlterField(
            model_name="question",
            name="step",
            field=models.ForeignKey(on_delete=models.PROTECT, related_name="+", to="ledger.step"),
        ),
    ]
