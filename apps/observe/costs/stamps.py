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
    if member := query.get("member"):
        users = User.objects.filter(email=member.lower()).values_list("id", flat=True)
        accounts = ServiceAccount.objects.filter(name=member).values_list("member__user_id", flat=True)
        yield Q(principal=member.lower()) | Q(principal_id__in=[member, *users, *accounts])
    if key := query.get("key_id"):
        yield Q(key_line__in=[key, *keys_named(key).values_list("line", flat=True)])
    if name := query.get("cost_center"):
        yield Q(cost_center="" if name == UNALLOCATED else name)
    if name := query.get("group"):
        yield _lists("groups", str(Group.lookup(name) or name) if is_id(name) else name)
    if name := query.get("tag"):
        yield _lists("tags", name)


def _lists(column: str, name: str) -> Q:
    """Not `contains`, which ignores case on SQLite."""
    return Q(GreaterThan(StrIndex(column, Value(json.dumps(name), TextField())), 0))
