from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agents", "0005_output_schema"),
    ]

    operations = [
        migrations.AddField(
            model_name="agent",
            name="knowledge_filters",
            field=models.JSONField(db_default=models.Value({}, models.JSONField()), default=dict),
        ),
    ]
