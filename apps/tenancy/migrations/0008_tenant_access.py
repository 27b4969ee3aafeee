from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tenancy", "0007_cost_centers"),
    ]

    operations = [
        migrations.AddField(
            model_name="workspace",
            name="tenant_manages_accounts",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
    ]
