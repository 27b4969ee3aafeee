"""Gives earlier spend the groups that its principal is in now, so that no group's budget changes its total."""

from collections import defaultdict
from typing import Any

from django.db import migrations
from django.db.models import Case, QuerySet, TextField, Value, When

PRINCIPALS_AT_ONCE = 400


def _rows(apps: Any, name: str) -> Any:
    return QuerySet(apps.get_model(name))


def stamp_groups(apps: Any, schema_editor: Any) -> None:
    spends, groups = _rows(apps, "ledger.Spend"), _rows(apps, "tenancy.Group")
    members = _rows(apps, "tenancy.Membership")
    names: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for workspace_id, name, emails in sorted(groups.values_list("workspace_id", "name", "members")):
        for email in emails:
            names[workspace_id][email].append(name)
    for workspace_id, by_email in names.items():
        people = members.filter(workspace_id=workspace_id).values_list("user_id", "user__email")
        stamps = [(one, f",{','.join(by_email[email])},") for one, email in people if email in by_email]
        for start in range(0, len(stamps), PRINCIPALS_AT_ONCE):
            batch = dict(stamps[start : start + PRINCIPALS_AT_ONCE])
            cases = [When(principal_id=one, then=Value(stamp)) for one, stamp in batch.items()]
            theirs = spends.filter(workspace_id=workspace_id, principal_id__in=list(batch))
            theirs.update(groups=Case(*cases, output_field=TextField()))


class Migration(migrations.Migration):
    dependencies = [("ledger", "0027_spend_stamps"), ("tenancy", "0002_identity")]

    operations = [migrations.RunPython(stamp_groups, migrations.RunPython.noop)]
