from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("ledger", "0029_grants_for_users_and_builders"),
    ]

    operations = [
        migrations.AlterField(
            model_name="observation",
            name="rule",
            field=models.CharField(max_length=80),
        ),
    ]
