"""What has changed in a definition or in the policy, as sentences."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from apps.core.data.canonical import differ
from apps.core.data.text import clip
from apps.oversight.reports import wording
from apps.policy.revisions import Difference

_MOST_TITLES = 3
_VERBS = {"created": "Adds", "updated": "Changes", "deleted": "Removes"}
#: A setting that differs from nothing, as a tenant's content safety may, is still only changed.
_SETTINGS = {"egress": "the hosts that calls may reach", "safety": "content safety"}


@dataclass(frozen=True)
class Described:
    """One `Difference`. Its verb suits both what a revision did and what restoring one would do."""

    title: str
    #: "created", "updated" or "deleted".
    action: str
    lines: list[str]


def describe(change: Difference) -> Described:
    kind = change.section.removeprefix(wording.INHERITED)
    is_inherited = kind != change.section
    if kind in _SETTINGS:
        title = f"Changes {_SETTINGS[kind]}" + (", as the tenant sets it" if is_inherited else "")
        return Described(title, "updated", list(lines_between(change.old, change.new)))
    whose = "the tenant's" if is_inherited else "the"
    title = f"{_VERBS[change.action]} {whose} {kind.removesuffix('s')} {change.name}"
    if change.old and change.new:
        return Described(title, change.action, list(lines_between(change.old, change.new)))
    return Described(title, change.action, lines_of(change.new or change.old))


def in_brief(differences: Sequence[Difference]) -> str:
    """For a list of revisions: one change in full if it is short, and otherwise the first few titles."""
    described = list(map(describe, differences[:_MOST_TITLES]))
    said = [f"{one.title}." for one in described]
    if len(differences) == 1 and described[0].action == "updated":
        said += described[0].lines
    elif (more := len(differences) - _MOST_TITLES) > 0:
        said.append(f"And {more} more.")
    return clip(" ".join(said), 300)


def lines_of(fields: Mapping[str, Any]) -> list[str]:
    """What a definition says, without its name and what is not set."""
    terms = wording.terms_of({key: value for key, value in fields.items() if key != "name"})
    return [f"{label}: {text}" for label, text in terms]


def lines_between(old: Mapping[str, Any], new: Mapping[str, Any], within: str = "") -> Iterator[str]:
    """A sentence for each field that differs."""
    for key in {**old, **new}:
        was, now, label = old.get(key), new.get(key), _label(key, within)
        if not differ(was, now):
            continue
        if isinstance(was, dict) and isinstance(now, dict):
            yield from lines_between(was, now, label)
        elif (was or now) and _are_lists(was, now):
            before, after = was or [], now or []
            added, removed = (
                [one for one in after if one not in before],
                [one for one in before if one not in after],
            )
            yield f"{label}: {_added_and_removed(key, added, removed) or 'put in another order'}."
        else:
            yield f"{label} changes from {_value(key, was)} to {_value(key, now)}."


def lines_for_new_values(values: Mapping[str, Any]) -> Iterator[str]:
    """For an audit event, which has the new values and not the old ones."""
    for key, value in values.items():
        if isinstance(value, dict) and value.keys() == {"added", "removed"}:
            yield f"{_label(key)}: {_added_and_removed(key, value['added'], value['removed'])}."
        else:
            yield f"{_label(key)} is now {_value(key, value)}."


def _are_lists(*values: Any) -> bool:
    return all(value is None or isinstance(value, list) for value in values)


def _added_and_removed(key: str, added: list[Any], removed: list[Any]) -> str:
    sides = {"added": added, "removed": removed}
    return "; ".join(f"{verb} {_value(key, items)}" for verb, items in sides.items() if items)


def _label(key: str, within: str = "") -> str:
    label = "Amount" if key == "amount" else wording.label_of(key)
    return f"{within}, {label[0].lower()}{label[1:]}" if within else label


def _value(key: str, value: Any) -> str:
    if key == "amount" and value:
        return f"${value}"
    text = wording.value_in_words(key, value)
    return f"“{text}”" if isinstance(value, str) and " " in text else text or "none"
