from typing import Any

from django.db import migrations

from apps.core.ids import new_id


def fill_from_the_audit(apps: Any, editor: Any) -> None:
    """Records who has edited each draft since its published version was made."""
    subjects = apps.get_model("ledger", "Subject").objects.filter(deleted_at=None)
    since = dict(subjects.values_list("id", "published__created_at"))
    actions = [f"{kind}.{change}" for kind in ("agent", "workflow") for change in ("created", "updated")]
    events = apps.get_model("audit", "AuditEvent").objects.filter(action__in=actions)
    columns = ("workspace_id", "object_id", "actor_id", "created_at")
    found = {
        (workspace_id, subject_id, user_id)
        for workspace_id, subject_id, user_id, at in events.values_list(*columns).iterator()
        if subject_id in since and (since[subject_id] is None or at > since[subject_id])
    }
    author = apps.get_model("evals", "DraftAuthor")
    rows = [
        author(id=new_id("dra"), workspace_id=workspace_id, subject_id=subject_id, user_id=user_id)
        for workspace_id, subject_id, user_id in found
    ]
    author.objects.bulk_create(rows, batch_size=500)


class Migration(migrations.Migration):
    dependencies = [("evals", "0003_draft_authors"), ("audit", "0003_first_steps")]

    operations = [migrations.RunPython(fill_from_the_audit, migrations.RunPython.noop)]
