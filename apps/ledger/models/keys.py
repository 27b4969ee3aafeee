"""Foreign keys without Django's own index, which would cost each call an entry that no query reads."""

from typing import Any

from django.db import models

from apps.tenancy.models import Workspace

#: Ends the name of each index that `index_if_set` makes.
IF_SET = "_if_set"


def unindexed_workspace() -> "models.ForeignKey[Any, Any]":
    """For a table whose rows are always found through another index. No workspace is ever deleted."""
    return models.ForeignKey(Workspace, models.PROTECT, related_name="+", editable=False, db_index=False)


def index_if_set(table: str, field: str) -> models.Index:
    """Indexes a key that most rows leave null. Declare the key with `db_index=False`."""
    is_set = models.Q(**{f"{field}__isnull": False})
    return models.Index(fields=[field], condition=is_set, name=f"{table}_{field}{IF_SET}")
