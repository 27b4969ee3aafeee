"""Narrows the ledger's indexes to what queries read. No row is rewritten.

The new indexes are built first, because dropping one locks out the table's readers until the commit.
"""

from django.db import migrations, models

from apps.core.db.operations import DropKeyIndex

#: The keys that most rows leave null: each one's model, name, target and related name.
SELDOM_SET = [
    ("run", "subject", "subject", "+"),
    ("run", "version", "subjectversion", "+"),
    ("run", "thread", "thread", "runs"),
    ("run", "conversation", "thread", "calls"),
    ("run", "parent", "run", "children"),
    ("run", "source", "run", "successors"),
    ("run", "root", "run", "descendants"),
    ("step", "child", "run", "+"),
    ("step", "source", "step", "+"),
]


class Migration(migrations.Migration):
    dependencies = [("ledger", "0031_chat_titles")]

    operations = [
        *(
            migrations.AddIndex(
                model,
                models.Index(
                    fields=[key], condition=models.Q((f"{key}__isnull", False)), name=f"{model}_{key}_if_set"
                ),
            )
            for model, key, _, _ in SELDOM_SET
        ),
        migrations.AddIndex(
            "run",
            models.Index(
                fields=["workspace", "ended_at"],
                condition=models.Q(erased_at=None, ended_at__isnull=False, depth=0),
                name="run_not_erased",
            ),
        ),
        migrations.AddIndex(
            "run",
            models.Index(
                fields=["chain", "created_at"], condition=models.Q(chain__isnull=False), name="turn_by_chain"
            ),
        ),
        migrations.AddIndex(
            "run",
            models.Index(
                fields=["answer_digest", "created_at"],
                condition=models.Q(answer_digest__isnull=False),
                name="turn_by_answer",
            ),
        ),
        migrations.AddIndex(
            "content",
            models.Index(
                models.F("run"),
                models.Func(models.F("digest"), template="SUBSTR(%(expressions)s, 1, 8)"),
                name="content_by_digest",
            ),
        ),
        migrations.RemoveIndex("run", "run_with_content"),
        migrations.RemoveIndex("run", "run_by_chain"),
        migrations.RemoveIndex("run", "run_by_answer"),
        migrations.RemoveIndex("content", "ledger_cont_run_id_035845_idx"),
        *(
            DropKeyIndex(
                model,
                key,
                models.ForeignKey(
                    f"ledger.{to}", models.PROTECT, null=True, related_name=name, db_index=False
                ),
            )
            for model, key, to, name in SELDOM_SET
        ),
        *(
            DropKeyIndex(
                model,
                "workspace",
                models.ForeignKey(
                    "tenancy.workspace", models.PROTECT, related_name="+", editable=False, db_index=False
                ),
            )
            for model in ("run", "runevent", "content", "artifact", "part", "handover", "report")
        ),
    ]
