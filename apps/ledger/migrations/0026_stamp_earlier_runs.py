"""Gives each earlier run the groups that its principal is in now, which is where reports have shown it."""

import json
from collections import defaultdict
from typing import Any

from django.db import migrations
from django.db.models import Case, QuerySet, TextField, Value, When

PRINCIPALS_AT_ONCE = 400


def _rows(apps: Any, name: str) -> Any:
    return QuerySet(apps.get_model(name))


def stamp_groups(apps: Any, schema_editor: Any) -> None:
    runs, groups, users = (_rows(apps, name) for name in ("ledger.Run", "tenancy.Group", "accounts.User"))
    names: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for workspace_id, name, members in sorted(groups.values_list("workspace_id", "name", "members")):
        for email in members:
            names[workspace_id][email].append(name)
    for workspace_id, by_email in names.items():
        emails = list(by_email)
        for start in range(0, len(emails), PRINCIPALS_AT_ONCE):
            found = users.filter(email__in=emails[start : start + PRINCIPALS_AT_ONCE])
            stamps = {one: json.dumps(by_email[email]) for one, email in found.values_list("id", "email")}
            cases = [When(principal_id=one, then=Value(stamp)) for one, stamp in stamps.items()]
            theirs = runs.filter(workspace_id=workspace_id, principal_id__in=list(stamps))
            theirs.update(groups=Case(*cases, output_field=TextField()))


class Migration(migrations.Migration):
    dependencies = [("ledger", "0025_stamps"), ("tenancy", "0002_identity")]

    operations = [migrations.RunPython(stamp_groups, migrations.RunPython.noop)]
