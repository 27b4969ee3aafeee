"""What has changed in a definition or in the policy, as sentences."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from apps.core.data.canonical import differ
from apps.core.data.redaction import redact
from apps.core.data.refs import INVENTED_TOOL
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
    "context_overflow": "When a conversation outgrows the model",
    "deadline_seconds": "Deadline in seconds",
    "http": "Request",
    "input_schema": "Inputs",
    "output_schema": "Outputs",
    "secret_id": "Secret",
    "timeout_seconds": "Timeout in seconds",
    "url_arguments": "URLs among the arguments",
    "verify": "Verify its answers",
}
_MCP_PARTS = {"annotations": "hints about its effect", "outputSchema": "result's shape"}
#: Fields whose values are codes.
_CODED = ("per", "period", "type", "kind", "context_overflow")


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
            lines.append(f"{_label(key, within)}: {value_of(key, value)}")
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
            yield from_and_to(key, was, now, label=label)


def from_and_to(key: str, was: Any, now: Any, *, label: str) -> str:
    if isinstance(now, bool):
        return _switched(label, is_on=now)
    before, after = _quoted(key, was), _quoted(key, now)
    if before == after:
        # Words do not tell 1 from "1", or an empty list from nothing.
        before, after = (with_escapes(json.dumps(one, ensure_ascii=False)) for one in (was, now))
    return f"{label} changes from {before} to {after}."


def lines_for_new_values(values: Mapping[str, Any]) -> Iterator[str]:
    """For an audit event, which has the new values and not the old ones."""
    for key, value in values.items():
        if isinstance(value, dict) and value.keys() == {"added", "removed"}:
            yield f"{_label(key)}: {_added_and_removed(key, value['added'], value['removed'])}."
        elif isinstance(value, bool):
            yield _switched(_label(key), is_on=value)
        else:
            is_plural = key == "instructions" or (
                isinstance(value, list | dict) and _label(key).endswith("s")
            )
            yield f"{_label(key)} {'are' if is_plural else 'is'} now {_quoted(key, value)}."


def _switched(label: str, *, is_on: bool) -> str:
    return f"“{label}” is turned {'on' if is_on else 'off'}."


def _are_lists(*values: Any) -> bool:
    return all(value is None or isinstance(value, list) for value in values)


def _added_and_removed(key: str, added: list[Any], removed: list[Any]) -> str:
    sides = {"added": added, "removed": removed}
    return "; ".join(f"{verb} {value_of(key, items)}" for verb, items in sides.items() if items)


def _label(key: str, within: str = "") -> str:
    label = _LABELS.get(key) or wording.label_of(key)
    return f"{within}, {label[0].lower()}{label[1:]}" if within else label


def _quoted(key: str, value: Any) -> str:
    text = value_of(key, value)
    return f"“{text}”" if isinstance(value, str) and " " in text else text


def value_of(key: str, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_nested(key, one) for one in value) or "none"
    if isinstance(value, dict):
        if key.endswith("_schema"):
            return _schema(value)
        given = {name: one for name, one in value.items() if one not in (None, [], {})}
        return ", ".join(f"{with_escapes(name)}: {_nested('', one)}" for name, one in given.items()) or "none"
    if key == "tool" and isinstance(value, str):
        return ref_in_words(value)
    if key == "amount" and value:
        return f"${value}0" if re.fullmatch(r"\d+\.\d", str(value)) else f"${value}"
    text = wording.value_in_words(key, value) or "none"
    return text.replace("_", " ") if key in _CODED else text


def _nested(key: str, value: Any) -> str:
    return f"({value_of('', value)})" if isinstance(value, dict) else value_of(key, value)


def _schema(schema: dict[str, Any]) -> str:
    """Each property with its constraints, since a raised maximum is as much a change as a new property."""
    named = [
        with_escapes(name) if rules == {} else f"{with_escapes(name)} ({value_of('', rules)})"
        for name, rules in _properties_in(schema).items()
    ]
    rest = {
        key: one for key, one in schema.items() if key != "properties" and (key, one) != ("type", "object")
    }
    said = [", ".join(named), value_of("", rest) if rest else ""]
    return "; ".join(filter(None, said)) or ("none" if "properties" in schema else "any")


def kind_and_name(ref: str) -> tuple[str, str]:
    """Splits "tool:http:refund" into "the tool " and "refund"."""
    if ref.startswith(INVENTED_TOOL):
        return "a tool that does not exist", ""
    kind, _, name = ref.partition(":")
    if not name:
        return "", ref
    if kind == "tool":
        source, _, own_name = name.partition(":")
        kind = source if source in ("agent", "workflow") else "client tool" if source == "client" else kind
        name = own_name or name
    return f"the {kind.replace('mcp_', 'MCP ').replace('_', ' ')} ", name


def ref_in_words(ref: str) -> str:
    return with_escapes("".join(kind_and_name(ref)))


def of_a_version(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """A sentence for each of a `Comparison`'s settings."""
    lines = []
    for one in redact(list(settings)):
        field = one["field"]
        if (ref := field.removeprefix("pin of ")) != field:
            lines.append(f"It uses another definition of {ref_in_words(ref)}.")
        elif field == "order":
            lines.append(f"What it may call is now in this order: {', '.join(map(ref_in_words, one['to']))}.")
        else:
            lines.append(from_and_to(field, one["from"], one["to"], label=_label(field)))
    return lines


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
        said = "; ".join(f"{verb} {value_of('', found)}" for verb, found in names.items() if found)
        lines.append(f"Arguments: {said}." if said else "The rules for its arguments changed.")
    return lines


def _properties_in(schema: Any) -> dict[str, Any]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}
