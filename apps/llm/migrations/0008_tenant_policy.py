from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("llm", "0007_clouds_and_pools"),
    ]

    operations = [
        migrations.AddField(
            model_name="model",
            name="offer",
            field=models.CharField(
                blank=True,
                choices=[
                    ("open", "Offered by the tenant"),
                    ("behind_models", "Only for the tenant's models"),
                    ("withdrawn", "Withdrawn by the tenant"),
                ],
                db_default="",
                default="",
                max_length=16,
                verbose_name="from the tenant",
            ),
        ),
        migrations.AddField(
            model_name="model",
            name="offered_to",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="provider",
            name="offer",
            field=models.CharField(
                blank=True,
                choices=[
                    ("open", "Offered by the tenant"),
                    ("behind_models", "Only for the tenant's models"),
                    ("withdrawn", "Withdrawn by the tenant"),
                ],
                db_default="",
                default="",
                max_length=16,
                verbose_name="from the tenant",
            ),
        ),
        migrations.AddField(
            model_name="provider",
            name="offered_to",
            field=models.JSONField(db_default=[], default=list),
        ),
    ]
