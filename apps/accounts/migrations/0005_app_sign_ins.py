import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0004_takeovers"),
    ]

    operations = [
        migrations.AddField(
            model_name="signin",
            name="app",
            field=models.CharField(blank=True, db_default="", default="", max_length=100),
        ),
        migrations.AddField(
            model_name="signin",
            name="client_id",
            field=models.CharField(blank=True, db_default="", default="", max_length=40),
        ),
        migrations.AddField(
            model_name="signin",
            name="mcp_server",
            field=models.CharField(
                blank=True, db_default="", default="", max_length=64, verbose_name="MCP server"
            ),
        ),
        migrations.AddField(
            model_name="signin",
            name="member_id",
            field=models.CharField(blank=True, db_default="", default="", max_length=40),
        ),
        migrations.AddField(
            model_name="signin",
            name="parent_id",
            field=models.CharField(blank=True, db_default="", default="", max_length=40),
        ),
        migrations.AddField(
            model_name="signin",
            name="scope",
            field=models.CharField(
                choices=[
                    ("account", "Do all that the person can"),
                    ("run", "Call models, tools and agents"),
                    ("mcp", "Call tools and agents over MCP"),
                ],
                db_default="account",
                default="account",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="signin",
            name="workspace_id",
            field=models.CharField(blank=True, db_default="", default="", max_length=40),
        ),
        migrations.CreateModel(
            name="AccessToken",
            fields=[
                ("id", models.CharField(editable=False, max_length=40, primary_key=True, serialize=False)),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, editable=False, verbose_name="created"
                    ),
                ),
                ("token_hash", models.CharField(max_length=64, unique=True)),
                ("expires_at", models.DateTimeField(db_index=True)),
                (
                    "sign_in",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="access_tokens",
                        to="accounts.signin",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
    ]
