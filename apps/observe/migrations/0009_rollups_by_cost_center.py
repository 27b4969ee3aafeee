"""Gives rollups a cost centre. An earlier one gets the only centre that its caller's runs ever had."""

from collections import defaultdict
from typing import Any

from django.db import migrations, models
from django.db.models import QuerySet

CALLER = ("workspace_id", "principal_id", "key_line")


def stamp_rollups(apps: Any, editor: Any) -> None:
    centers = defaultdict(set)
    # Sums of costs outlast the runs that retention has removed.
    for name in ("ledger.Run", "observe.CostSum"):
        rows: Any = QuerySet(apps.get_model(name))
        for *caller, center in rows.order_by().values_list(*CALLER, "cost_center").distinct():
            centers[tuple(caller)].add(center)
    rollups: Any = QuerySet(apps.get_model("observe.Tally"))
    for caller, theirs in centers.items():
        if theirs != {""}:
            own = rollups.filter(is_detailed=True, **dict(zip(CALLER, caller, strict=True)))
            own.update(cost_center=theirs.pop() if len(theirs) == 1 else "(unknown)")


class Migration(migrations.Migration):
    dependencies = [("observe", "0008_sum_earlier_costs")]

    operations = [
        migrations.AddField(
            model_name="tally",
            name="cost_center",
            field=models.CharField(blank=True, db_default="", default="", max_length=64),
        ),
        migrations.RunPython(stamp_rollups, migrations.RunPython.noop),
    ]
