"""Filters on what a run was stamped with. They fit any rows that have the run's columns."""

import json
from collections.abc import Iterator
from typing import Any

from django.db.models import Q, TextField, Value
from django.db.models.functions import StrIndex
from django.db.models.lookups import GreaterThan

from apps.accounts.models import User
from apps.core.ids import is_id
from apps.policy.budgets import keys_named
from apps.tenancy.cost_centers import UNALLOCATED
from apps.tenancy.models import Group, ServiceAccount


def conditions(query: dict[str, Any]) -> Iterator[Q]:
    """One for each of `member`, `key_id`, `cost_center`, `group` and `tag` that the query has."""
    for by_column in wanted(query):
        either = (
            _lists(column, *values) if column in ("groups", "tags") else Q(**{f"{column}__in": values})
            for column, values in by_column.items()
        )
        yield Q(*either, _connector=Q.OR)


def wanted(query: dict[str, Any]) -> Iterator[dict[str, list[str]]]:
    """For each of those filters, the values that pass it, by column."""
    if member := query.get("member"):
        users = User.objects.filter(email=member.lower()).values_list("id", flat=True)
        accounts = ServiceAccount.objects.filter(name=member).values_list("member__user_id", flat=True)
        yield {"principal": [member.lower()], "principal_id": [member, *users, *accounts]}
    if key := query.get("key_id"):
        yield {"key_line": [key, *keys_named(key).values_list("line", flat=True)]}
    if name := query.get("cost_center"):
        yield {"cost_center": ["" if name == UNALLOCATED else name]}
    if name := query.get("group"):
        yield {"groups": [str(Group.lookup(name) or name) if is_id(name) else name]}
    if name := query.get("tag"):
        yield {"tags": [name]}


def _lists(column: str, name: str) -> Q:
    """Not `contains`, which ignores case on SQLite."""
    return Q(GreaterThan(StrIndex(column, Value(json.dumps(name), TextField())), 0))
