"""What has changed in a workflow's nodes and edges, as sentences."""

import re
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from apps.console.presenters.changes import Described, from_and_to, lines_between, value_of
from apps.core.data.canonical import differ
from apps.core.data.text import ELLIPSIS
from apps.workflows.nodes import SERIALIZERS

Part = Mapping[str, Any]

_NOT_SETTINGS = ("id", "type", "nodes", "edges")
_ANSWERS = {"true": "if true", "false": "if false", "error": "on error"}
_DECISIONS = {**_ANSWERS, "true": "if approved", "false": "if rejected"}
_WORD = re.compile(r"\S+\s*|\s+")
#: Of a changed text, so many unchanged words are shown on each side of the change.
_CONTEXT_WORDS = 8


def between(old: Part, new: Part) -> list[Described]:
    """Takes two definitions of a workflow. Like their YAML, it redacts nothing: that would hide changes."""
    if not (old["nodes"] or new["nodes"]):
        return []
    found = list(_of_graph(old, new, where=""))
    was, now = ({name: side[name] for name in ("input_schema", "output")} for side in (old, new))
    if lines := list(lines_between(was, now)):
        found.append(Described("Changes what it takes or gives", "updated", lines))
    return found


def _of_graph(old: Part, new: Part, *, where: str) -> Iterator[Described]:
    was, now = ({(node["id"], node["type"]): node for node in side.get("nodes") or []} for side in (old, new))
    for key in {**now, **was}:
        yield from _of_node(was.get(key, {}), now.get(key, {}), where=where)
    before, after = _edges_in(old), _edges_in(new)
    if added := [edge for edge in after if edge not in before]:
        yield Described(f"Adds edges{where}", "created", added)
    if removed := [edge for edge in before if edge not in after]:
        yield Described(f"Removes edges{where}", "deleted", removed)


def _of_node(old: Part, new: Part, *, where: str) -> Iterator[Described]:
    node = new or old
    serializer = SERIALIZERS[node["type"]]()
    labels = {name: str(field.label) for name, field in serializer.fields.items()}
    named = f"the node “{node['id']}” ({serializer.kind.title}){where}"
    keys = [key for key in {**old, **new} if key not in _NOT_SETTINGS and differ(old.get(key), new.get(key))]
    if not (old and new):
        lines = [f"{labels.get(key, key)}: {value_of(key, node[key])}" for key in keys]
        verb, action = ("Adds", "created") if new else ("Removes", "deleted")
        yield Described(f"{verb} {named}", action, lines)
    elif keys:
        lines = [
            from_and_to(key, *_around_the_change(old.get(key), new.get(key)), label=labels.get(key, key))
            for key in keys
        ]
        yield Described(f"Changes {named}", "updated", lines)
    yield from _of_graph(old, new, where=f" in the loop “{node['id']}”")


def _around_the_change(was: Any, now: Any) -> list[Any]:
    """Cuts the start and the end that two long texts share. Other values stay as they are."""
    if not (isinstance(was, str) and isinstance(now, str)):
        return [was, now]
    before, after = _WORD.findall(was), _WORD.findall(now)
    start = _shared(before, after)
    end = _shared(before[start:][::-1], after[start:][::-1])
    start, end = max(start - _CONTEXT_WORDS, 0), max(end - _CONTEXT_WORDS, 0)
    opening, closing = ELLIPSIS if start else "", ELLIPSIS if end else ""
    return [opening + "".join(words[start : len(words) - end]) + closing for words in (before, after)]


def _shared(first: list[str], second: list[str]) -> int:
    """How many words they both start with."""
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))


def _edges_in(graph: Part) -> list[str]:
    approvals = {node["id"] for node in graph.get("nodes") or [] if node["type"] == "approval"}
    said = []
    for edge in graph.get("edges") or []:
        words, when = _DECISIONS if edge["from"] in approvals else _ANSWERS, str(edge.get("when", ""))
        condition = f", {words.get(when.lower(), f'if {when}')}" if when else ""
        said.append(f"From “{edge['from']}” to “{edge['to']}”{condition}.")
    return said
