"""Adds up the costs of the runs that are sealed already. The sealer adds those of the others."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC
from decimal import Decimal
from itertools import islice
from typing import Any

from django.db import migrations
from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet, Sum
from django.db.models.functions import TruncDate, TruncMonth

from apps.core.data import money
from apps.core.ids import new_id
from apps.core.scope import in_workspace

NO_END_USER, ALL_END_USERS, ONE_END_USER = range(3)
OF_RUN = (
    "sandbox",
    "lineage",
    "door",
    "principal_id",
    "principal",
    "key_line",
    "cost_center",
    "groups",
    "tags",
)
SHARED = ("workspace_id", "source", "source_kind", *OF_RUN)
SUMS = {"its_amount": Sum("amount"), "its_entries": Sum("entries"), "its_unpriced": Sum("unpriced")}
AT_ONCE = 2000


def _rows(apps: Any, name: str) -> Any:
    return QuerySet(apps.get_model(name))


def _store(sums: Any, found: Any, **same: Any) -> None:
    def rows() -> Iterator[Any]:
        for values in found.order_by().iterator(AT_ONCE):
            values = {name.removeprefix("its_"): value for name, value in values.items()} | same
            values["amount"] = money.rounded(values["amount"] or Decimal(0))
            values["end_user"] = str(values.get("end_user", ""))
            values.setdefault("kind", ONE_END_USER if values["end_user"] else NO_END_USER)
            yield sums.model(id=new_id("csm"), **values)

    waiting = rows()
    while batch := list(islice(waiting, AT_ONCE)):
        sums.bulk_create(batch)


def sum_costs(apps: Any, editor: Any) -> None:
    names = ("tenancy.Workspace", "ledger.CostEntry", "observe.Leaf", "observe.CostSum")
    workspaces, costs, leaves, sums = (_rows(apps, name) for name in names)
    sealed = costs.filter(Exists(leaves.filter(id=OuterRef("run_id")))).annotate(
        day=TruncDate("created_at", tzinfo=UTC), **{name: F(f"run__{name}") for name in (*OF_RUN, "end_user")}
    )
    counts = SUMS | {"its_entries": Count("*"), "its_unpriced": Count("id", filter=Q(amount=None))}
    for workspace_id in list(workspaces.values_list("id", flat=True)):
        # An end user's name is encrypted for its workspace.
        with in_workspace(workspace_id):
            own, days = (
                sealed.filter(workspace_id=workspace_id),
                sums.filter(workspace_id=workspace_id, is_month=False),
            )
            _store(sums, own.values(*SHARED, "day", "end_user").annotate(**counts), is_month=False)
            named = days.filter(kind=ONE_END_USER).values(*SHARED, "day")
            _store(sums, named.annotate(**SUMS), is_month=False, kind=ALL_END_USERS)
            months = days.values(*SHARED, "kind", "end_user", its_day=TruncMonth("day"))
            _store(sums, months.annotate(**SUMS), is_month=True)


def stamp_rollups(apps: Any, editor: Any) -> None:
    """Gives the home page's rollups the groups that their runs have just been given."""
    groups, users, rollups = (
        _rows(apps, name) for name in ("tenancy.Group", "accounts.User", "observe.Tally")
    )
    names = defaultdict(list)
    for workspace_id, name, members in sorted(groups.values_list("workspace_id", "name", "members")):
        for email in members:
            names[workspace_id, email].append(name)
    for (workspace_id, email), theirs in names.items():
        own = rollups.filter(
            workspace_id=workspace_id, principal_id__in=users.filter(email=email).values("id")
        )
        own.update(groups=" ".join(theirs))


def drop_index_for_like(apps: Any, editor: Any) -> None:
    """On PostgreSQL, Django gives each indexed text column a twin index that nothing here uses."""
    if editor.connection.vendor == "postgresql":
        with editor.connection.cursor() as cursor:
            cursor.execute(
                "SELECT indexname FROM pg_indexes WHERE schemaname = current_schema() "
                "AND tablename = 'observe_costsum' AND indexname ~ '_like$'"
            )
            for (name,) in cursor.fetchall():
                cursor.execute(f"DROP INDEX {editor.quote_name(name)}")


def forget_sums(apps: Any, editor: Any) -> None:
    editor.execute("DELETE FROM observe_costsum")


class Migration(migrations.Migration):
    dependencies = [("ledger", "0026_stamp_earlier_runs"), ("observe", "0007_cost_sums")]

    operations = [
        migrations.RunPython(drop_index_for_like, migrations.RunPython.noop),
        migrations.RunPython(sum_costs, forget_sums),
        migrations.RunPython(stamp_rollups, migrations.RunPython.noop),
    ]
