"""A workspace's or a tenant's costs, filtered and grouped by any of their dimensions."""

from collections import defaultdict
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from itertools import product
from typing import Any

from django.db.models import Q
from django.http import QueryDict
from django.utils import timezone
from rest_framework import serializers

from apps.core.db.transactions import repeatable_read
from apps.core.drf.filters import PeriodQuery
from apps.core.errors import Invalid, not_found
from apps.core.scope import in_workspace, unscoped
from apps.ledger.access.runs import hidden_run, within_reach
from apps.observe.costs import reading
from apps.observe.costs.dimensions import COLUMNS, HIDDEN, Dimensions, hidden_name, is_hidden_name
from apps.observe.costs.sums import Total
from apps.tenancy.actors import Actor
from apps.tenancy.cost_centers import UNALLOCATED
from apps.tenancy.roles import Action
from apps.tenancy.tenants import workspaces_of

#: The most rows in an answer, and the most that they may be picked from.
MOST_ROWS, MOST_SUMS = 10_000, 200_000
#: Grouped by one of these alone, the costs that have no such value get no row.
_ONLY_WITH_A_VALUE = ("agent", "workflow", "model", "tool", "key_id", "group")

Values = tuple[str | None, ...]
#: A sum of costs, after its values for each dimension that they are grouped by.
Part = tuple[list[Any], Total]


def _filter(help_text: str | None = None) -> Any:
    return serializers.CharField(required=False, max_length=256, help_text=help_text)


class CostQuery(PeriodQuery):
    before = None  # type: ignore[assignment]
    group_by = serializers.CharField(
        default="source_kind", help_text=f"One or more of these, with commas: {', '.join(COLUMNS)}."
    )
    limit = serializers.IntegerField(
        min_value=1, max_value=MOST_ROWS, default=MOST_ROWS, help_text="Keeps this many of the dearest rows."
    )
    sandbox = serializers.BooleanField(required=False, help_text="By default both kinds of run count.")
    cost_center = _filter(f"A name, or {UNALLOCATED}.")
    workspace = _filter("A name or an id.")
    member = _filter("An address, a user's id or a service account's name.")
    group = _filter("One that the member was in then.")
    key_id = _filter("A key's name or id, with those that it replaced.")
    end_user = _filter("A name, or what a tenant's admins see in its place.")
    tag = _filter()
    agent = _filter()
    workflow = _filter()
    model = _filter()
    tool = _filter("A ref or a name.")
    source = _filter("The ref that was called.")
    source_kind = _filter()
    run_source = _filter("The entry point, such as `gateway`.")

    def validate_group_by(self, given: str) -> str:
        names = [name.strip() for name in given.split(",")]
        if not set(names) <= COLUMNS.keys():
            raise serializers.ValidationError(f"Use one or more of these, with commas: {', '.join(COLUMNS)}.")
        return ",".join(dict.fromkeys(names))


class TotalSerializer(serializers.Serializer[Any]):
    amount = serializers.CharField(help_text="USD, of the entries that have a price.")
    entries = serializers.IntegerField()
    unpriced_entries = serializers.IntegerField()


class RestSerializer(TotalSerializer):
    rows = serializers.IntegerField()


class DayTotalSerializer(TotalSerializer):
    day = serializers.DateField(help_text="In UTC.")


class CostsSerializer(serializers.Serializer[Any]):
    total = serializers.CharField(help_text="USD, of the entries that have a price. Each counts once.")
    entries = serializers.IntegerField()
    unpriced_entries = serializers.IntegerField()
    rows_overlap = serializers.BooleanField(
        help_text="Some cost is in several rows, as that of a member of two groups is."
    )
    results = serializers.ListField(
        child=serializers.DictField(),
        help_text="Each with its `group_by` values, `amount`, `entries` and `unpriced_entries`.",
    )
    rest = RestSerializer(allow_null=True, help_text="The sum of the rows that `limit` left out.")
    incomplete_days = DayTotalSerializer(
        many=True,
        help_text="Each day that the period has only a part of, and from which retention has removed costs. "
        "Their times are no longer known, so they are summed here and counted nowhere else.",
    )


def parameters_in(given: QueryDict) -> dict[str, str]:
    """A query string's parameters. Only `group_by` may be repeated, which adds to it."""
    if repeated := [name for name, values in given.lists() if len(values) > 1 and name != "group_by"]:
        raise Invalid({repeated[0][:100]: "Give it once."})
    return {name: ",".join(filter(None, values)) for name, values in given.lists()}


def this_month() -> dict[str, str]:
    """The filter for the month of budgets and statements, whatever the zone of the reader."""
    return {"from": f"{timezone.now():%Y-%m}-01T00:00Z"}


def report(actor: Actor, query: dict[str, Any]) -> dict[str, Any]:
    """Answers a `CostQuery`. In a management workspace it covers the whole tenant."""
    actor.require(Action.SELF_SERVICE)
    by = query["group_by"].split(",")
    whole, rows, overlap = Total(), defaultdict[Values, Total](Total), False
    parts, incomplete_days = _read(actor, query, by)
    for values, total in parts:
        whole.add(total)
        overlap |= any(len(several) > 1 for several in values)
        for key in product(*(several or [None] for several in values)):
            rows[key].add(total)
        if len(rows) > MOST_SUMS:
            raise reading.TooManySums(MOST_SUMS)
    if query["group_by"] in _ONLY_WITH_A_VALUE:
        rows.pop((None,), None)
    dearest, limit, rest = (
        sorted(rows, key=lambda key: (-rows[key].amount, _order(key))),
        query["limit"],
        Total(),
    )
    for key in dearest[limit:]:
        rest.add(rows[key])
    return {
        **summary(whole),
        "rows_overlap": overlap,
        "results": [
            {**dict(zip(by, key, strict=True)), **rows[key].as_json()}
            for key in sorted(dearest[:limit], key=_order)
        ],
        "rest": {"rows": len(dearest) - limit, **rest.as_json()} if len(dearest) > limit else None,
        "incomplete_days": incomplete_days,
    }


def summary(total: Total) -> dict[str, Any]:
    shown = total.as_json()
    return {"total": shown.pop("amount"), **shown}


def _order(key: Values) -> list[tuple[bool, str]]:
    return [(value is None, value or "") for value in key]


def _read(actor: Actor, query: dict[str, Any], by: list[str]) -> tuple[list[Part], list[dict[str, Any]]]:
    """The costs that match, and the `incomplete_days`."""
    workspaces, is_tenant = _workspaces(actor, query.get("workspace")), actor.workspace.is_management
    dimensions, columns = Dimensions(workspaces, hides_end_users=is_tenant), {COLUMNS[name] for name in by}
    conditions: list[Any] = [within_reach(actor)]
    if (is_hidden := hidden_run(actor)) is not None:
        conditions.append(~is_hidden)
    if "member" in by:
        columns.add("principal_id")
    end_user = query.get("end_user", "")
    if end_user and is_tenant and not is_hidden_name(end_user):
        # Even an empty answer would tell whether there is such a person.
        raise Invalid(
            {"end_user": f"Names are content. Group by end_user, and give one of its {HIDDEN} values."}
        )
    with ExitStack() as stack:
        stack.enter_context(unscoped() if is_tenant else nullcontext())
        stack.enter_context(repeatable_read())
        selection = reading.Selection(
            list(workspaces),
            since=query.get("from", reading.EARLIEST),
            until=query.get("to", reading.LATEST),
            names_an_end_user=bool(end_user),
        )
        conditions += dimensions.conditions(query)
        if is_hidden_name(end_user):
            found = next((one for one in reading.end_users(selection) if hidden_name(one) == end_user), None)
            selection = replace(selection, workspace_ids=[found["workspace_id"]] if found else [])
            # A name is encrypted for its workspace, and so can be looked for only there.
            stack.enter_context(in_workspace(found["workspace_id"]) if found else nullcontext())
            end_user = found["end_user"] if found else ""
        if end_user:
            conditions.append(Q(end_user=end_user))
        selection = replace(selection, conditions=conditions)
        parts = [
            ([dimensions.values(name, row) for name in by], total)
            for row, total in reading.totals(selection, columns, most=MOST_SUMS)
        ]
        return parts, [{"day": day, **total.as_json()} for day, total in reading.left_out(selection)]


def _workspaces(actor: Actor, asked: str | None) -> dict[str, str]:
    """The names of the workspaces whose costs the actor asks for, by id."""
    own = actor.workspace
    every = workspaces_of(own.tenant_id) if own.is_management else [own]
    found = {one.id: one.name for one in every if not asked or one.answers_to(asked)}
    if asked and not found:
        raise not_found("workspace", asked)
    return found
