from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("observe", "0005_encrypt_stored_rows"),
    ]

    operations = [
        migrations.AddField(
            model_name="retention",
            name="min_records_days",
            field=models.PositiveIntegerField(null=True),
        ),
    ]
