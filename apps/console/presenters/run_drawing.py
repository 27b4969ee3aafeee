"""A run's graph as the JSON that `static/soit/run-graph.js` draws, and that the editor reads after a test."""

from itertools import islice
from string import Formatter
from typing import Any

from apps.console.presenters.run_graph import RunGraph, ShownNode
from apps.core.data.expressions import as_text
from apps.core.data.redaction import redact
from apps.core.data.text import storable
from apps.ledger.statuses import ENDED, Status
from apps.observe.runs.details import ShownRun
from apps.workflows.graphs import Type

#: The fields that name what a node calls. The run's steps show these to every reader.
_TARGETS = {"model", "tool", "knowledge", "agent", "workflow"}
_BADGES: dict[str, str] = {
    Status.WAITING_APPROVAL: "waits for approval",
    Status.WAITING_INPUT: "waits for an answer",
}
_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}
_DEEPEST = 4
_MOST_FIELDS = 50


def drawing_of(graph: RunGraph, shown: ShownRun, *, may_read_definition: bool) -> dict[str, Any]:
    """A sandbox run also has the schemas of its input and outputs, for the editor's picker."""

    def node(one: ShownNode) -> dict[str, Any]:
        drawn = {
            **_summarised(one, may_read_definition=may_read_definition),
            "key": one.path,
            "id": one.node.id,
            "type": one.node.type,
            "status": one.status,
            "badge": _badge_of(one, is_sandbox=shown.run.sandbox),
            "caption": f"Item {one.index}" if one.items else "",
            "body": one.body and part(one.body),
        }
        return drawn | _schemas_of(one) if shown.run.sandbox else drawn

    def part(graph: RunGraph) -> dict[str, Any]:
        edges = [
            {"key": one.path, "from": one.node.id, "to": to, "when": when, "state": graph.state_of(one, when)}
            for one in graph.nodes
            for to, when in one.node.edges
        ]
        return {"nodes": list(map(node, graph.nodes)), "edges": edges}

    return {**part(graph), "input": _schema_of(shown.input) if shown.run.sandbox else None}


def _summarised(one: ShownNode, *, may_read_definition: bool) -> dict[str, Any]:
    names = {name for line in one.kind.summaries for _, name, _, _ in Formatter().parse(line) if name}
    names = names | {"description"} if may_read_definition else names & _TARGETS
    return {name: _outline_of(value) for name, value in one.node.spec.items() if name in names}


def _outline_of(value: Any) -> Any:
    """As much of a field as a summary shows: the start of a text, an object's keys or a list's length."""
    if isinstance(value, dict):
        return dict.fromkeys(value)
    if isinstance(value, list):
        return [None] * len(value)
    return redact(value)[:200] if isinstance(value, str) else value


def _badge_of(one: ShownNode, *, is_sandbox: bool) -> str:
    if is_sandbox and one.status == Status.SUCCEEDED:
        if one.node.type == Type.WAIT:
            return "would wait"
        if one.node.type == Type.APPROVAL:
            return "would ask"
        if one.is_dry_run:
            return "not sent"
    if one.node.type == Type.WAIT and one.status and one.status not in ENDED:
        return "waiting"
    return _BADGES.get(one.status, one.status)


def _schemas_of(one: ShownNode) -> dict[str, Any]:
    # A shortened value, or what stands in for a write, has other fields than the real one.
    if not one.steps or (last := one.steps[-1]).artifacts or one.is_dry_run:
        return {}
    item = _schema_of(last.input).get("items") if one.body else None
    return {"item": item, "output": _schema_of(last.output) if one.status == Status.SUCCEEDED else None}


def _schema_of(value: Any, depth: int = 0) -> dict[str, Any]:
    if isinstance(value, dict):
        fields = islice(value.items(), _MOST_FIELDS if depth < _DEEPEST else 0)
        return {"type": "object", "properties": {name: _schema_of(part, depth + 1) for name, part in fields}}
    if isinstance(value, list):
        return {
            "type": "array",
            "items": _schema_of(value[0], depth + 1) if value and depth < _DEEPEST else {},
        }
    if value is None:
        return {}
    return {"type": _JSON_TYPES.get(type(value)), "example": storable(as_text(value)[:80])}
