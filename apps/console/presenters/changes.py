"""What has changed in a definition or in the policy, as sentences."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from apps.core.data.canonical import differ
from apps.core.data.text import clip, with_escapes
from apps.oversight.reports import wording
from apps.policy.revisions import Difference

_MOST_TITLES = 3
_VERBS = {"created": "Adds", "updated": "Changes", "deleted": "Removes"}
#: A setting that differs from nothing, as a tenant's content safety may, is still only changed.
_SETTINGS = {"egress": "the hosts that calls may reach", "safety": "content safety"}
#: Fields whose own fields are the product's. In any other object, such as a schema, the keys are the user's.
_WITH_PARTS = ("approvers", "auth", "classifier", "http", "inbound", "outbound", "price", "weekly_cutoff")
_LABELS = {
    "amount": "Amount",
    "auth": "Authentication",
    "http": "Request",
    "input_schema": "Inputs",
    "output_schema": "Outputs",
    "secret_id": "Secret",
    "timeout_seconds": "Timeout in seconds",
    "url_arguments": "URLs among the arguments",
}
_MCP_PARTS = {"annotations": "hints about its effect", "outputSchema": "result's shape"}
#: Fields whose values are codes.
_CODED = ("per", "period", "type", "kind")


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
    title = f"{_VERBS[change.action]} {whose} {kind.removesuffix('s')} “{change.name}”"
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


def lines_of(fields: Mapping[str, Any], within: str = "") -> list[str]:
    """What a definition says, without its name and what is not set."""
    lines, unused = [], wording.unused_in(fields)
    for key, value in fields.items():
        if key == "name" or key in unused or value in (None, "", [], {}):
            continue
        if key in _WITH_PARTS and isinstance(value, dict):
            lines += lines_of(value, _label(key, within))
        else:
            lines.append(f"{_label(key, within)}: {_value(key, value)}")
    return lines


def lines_between(old: Mapping[str, Any], new: Mapping[str, Any], within: str = "") -> Iterator[str]:
    """A sentence for each field that differs."""
    for key in {**old, **new}:
        was, now, label = old.get(key), new.get(key), _label(key, within)
        if not differ(was, now):
            continue
        if key in _WITH_PARTS and isinstance(was, dict) and isinstance(now, dict):
            yield from lines_between(was, now, label)
        elif (was or now) and _are_lists(was, now):
            before, after = was or [], now or []
            added, removed = (
                [one for one in after if one not in before],
                [one for one in before if one not in after],
            )
            yield f"{label}: {_added_and_removed(key, added, removed) or 'put in another order'}."
        else:
            yield f"{label} changes from {_quoted(key, was)} to {_quoted(key, now)}."


def lines_for_new_values(values: Mapping[str, Any]) -> Iterator[str]:
    """For an audit event, which has the new values and not the old ones."""
    for key, value in values.items():
        if isinstance(value, dict) and value.keys() == {"added", "removed"}:
            yield f"{_label(key)}: {_added_and_removed(key, value['added'], value['removed'])}."
        else:
            yield f"{_label(key)} is now {_quoted(key, value)}."


def _are_lists(*values: Any) -> bool:
    return all(value is None or isinstance(value, list) for value in values)


def _added_and_removed(key: str, added: list[Any], removed: list[Any]) -> str:
    sides = {"added": added, "removed": removed}
    return "; ".join(f"{verb} {_value(key, items)}" for verb, items in sides.items() if items)


def _label(key: str, within: str = "") -> str:
    label = _LABELS.get(key) or wording.label_of(key)
    return f"{within}, {label[0].lower()}{label[1:]}" if within else label


def _quoted(key: str, value: Any) -> str:
    text = _value(key, value)
    return f"“{text}”" if isinstance(value, str) and " " in text else text


def _value(key: str, value: Any) -> str:
    if isinstance(value, list):
        items = (f"({_value('', one)})" if isinstance(one, dict) else _value(key, one) for one in value)
        return ", ".join(items) or "none"
    if isinstance(value, dict):
        if key.endswith("_schema"):
            return _value("", list(_properties_in(value))) if "properties" in value else "any"
        given = {name: one for name, one in value.items() if one not in (None, [], {})}
        return ", ".join(f"{with_escapes(name)}: {_value('', one)}" for name, one in given.items()) or "none"
    if key == "amount" and value:
        return f"${value}"
    text = wording.value_in_words(key, value) or "none"
    return text.replace("_", " ") if key in _CODED else text


def of_an_mcp_tool(pinned: Mapping[str, Any], offered: Mapping[str, Any]) -> list[str]:
    """Which parts of a tool's definition its server has changed. The page has the exact text too."""
    lines = []
    for key in {**pinned, **offered}:
        if not differ(pinned.get(key), offered.get(key)):
            continue
        if key != "inputSchema":
            lines.append(f"Its {_MCP_PARTS.get(key) or with_escapes(key)} changed.")
            continue
        was, now = (_properties_in(side.get(key)) for side in (pinned, offered))
        names = {
            "added": [name for name in now if name not in was],
            "removed": [name for name in was if name not in now],
            "changed": [name for name in now if name in was and differ(was[name], now[name])],
        }
        said = "; ".join(f"{verb} {_value('', found)}" for verb, found in names.items() if found)
        lines.append(f"Arguments: {said}." if said else "The rules for its arguments changed.")
    return lines


def _properties_in(schema: Any) -> dict[str, Any]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}
