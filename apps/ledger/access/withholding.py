"""Hides the content in a run's rows from a reader who may see the run, and not what was said in it."""

from typing import Any

from apps.core.crypto.fields import encrypted_fields
from apps.core.data.paths import emptied, map_at
from apps.core.http.request_context import Source
from apps.ledger.models import Run

HIDDEN = "Hidden, since you may not read this run's content."

#: Callers attach these for everyone to search by. A wait's message is made from the workspace's policy.
_SHOWN = ("end_user", "metadata", "waiting_on")
#: The texts that `HIDDEN` replaces, by column. Other content is left empty.
_EXPLAINED = {
    "error_message": "",
    "decisions": "refusal.reason",
    "attempts": "*.error",
    "data": "error.message",
}


def withhold(*rows: Any) -> None:
    """Empties the rows' encrypted fields, in memory. Never save such a row."""
    for row in rows:
        if isinstance(row, Run) and row.door == Source.SUITE and "case" in row.metadata:
            # A case may be named after its input.
            row.metadata = {**row.metadata, "case": "hidden"}
        for field in encrypted_fields(row._meta.concrete_model):
            if field.name in _SHOWN or field.name not in vars(row):
                continue
            value = vars(row)[field.name]
            if (path := _EXPLAINED.get(field.name)) is None:
                vars(row)[field.name] = field.without_content(value)
                continue
            others = [
                one for one in getattr(field, "content", ()) if one != path and not one.startswith(_SHOWN)
            ]
            vars(row)[field.name] = map_at(map_at(value, others, emptied), [path], lambda _: HIDDEN)
