"""Compares what an edit form showed when it was opened with what is stored now, and merges the two."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

#: A field's value as a browser would post it: text, a checkbox's state, or a list of texts or of rows.
Posted = str | bool | list[Any]


@dataclass(frozen=True)
class Conflict:
    """One field that someone else has changed since the form was opened."""

    label: str
    #: The lines or entries that they removed, and those that they added.
    removed: list[str]
    added: list[str]
    #: True if the form's own user changed it too, and their value would replace the other's.
    is_contested: bool


def merge(opened: Posted, stored: Posted, typed: Posted) -> Posted:
    """Keeps both people's changes. Where both changed one value, the typed one wins."""
    if typed == opened:
        return stored
    if isinstance(opened, list) and isinstance(stored, list) and isinstance(typed, list):
        kept = [entry for entry in typed if entry in stored or entry not in opened]
        return [*kept, *(entry for entry in stored if entry not in opened and entry not in kept)]
    return typed


def describe(label: str, opened: Posted, stored: Posted, typed: Posted) -> Conflict:
    before, after = _lines(opened), _lines(stored)
    if isinstance(stored, list) and sorted(before) != sorted(after):
        removed, added = (
            [one for one in before if one not in after],
            [one for one in after if one not in before],
        )
        return Conflict(label, removed, added, is_contested=False)
    changes = [one for one in SequenceMatcher(None, before, after).get_opcodes() if one[0] != "equal"]
    return Conflict(
        label,
        removed=[line for _, start, end, _, _ in changes for line in before[start:end]],
        added=[line for _, _, _, start, end in changes for line in after[start:end]],
        is_contested=typed != opened,
    )


def _lines(value: Posted) -> list[str]:
    if isinstance(value, bool):
        return ["Ticked" if value else "Not ticked"]
    if isinstance(value, str):
        return value.splitlines()
    return [", ".join(filter(None, one.values())) if isinstance(one, dict) else one for one in value]
