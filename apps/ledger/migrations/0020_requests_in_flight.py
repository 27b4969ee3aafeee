from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("ledger", "0019_lean_conversation_tables")]

    operations = [
        migrations.RenameModel("SlowRequest", "RequestInFlight"),
        migrations.RenameIndex(
            "requestinflight",
            new_name="ledger_requ_princip_c7e2e5_idx",
            old_name="ledger_slow_princip_3364ea_idx",
        ),
        migrations.AddField(
            "requestinflight", "process", models.CharField(db_default="", default="", max_length=40)
        ),
    ]
