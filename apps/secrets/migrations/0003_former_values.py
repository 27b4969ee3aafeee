from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("secrets", "0002_vault"),
    ]

    operations = [
        migrations.AddField(
            model_name="secret",
            name="former_hosts",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="secret",
            name="sealed_formers",
            field=models.BinaryField(null=True),
        ),
    ]
