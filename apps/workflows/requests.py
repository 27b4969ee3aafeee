"""Renders a node's templates into its request. No I/O. Raises `Invalid`."""

from collections.abc import Callable
from typing import Any

from apps.core.data import expressions
from apps.core.errors import Invalid
from apps.knowledge.indexes import DEFAULT_TOP_K
from apps.ledger.labels import Labels
from apps.workflows import answers, templates
from apps.workflows.graphs import Type
from apps.workflows.nodes import problem_with_wait
from apps.workflows.walk import Visit, laps_of

#: A step that makes no call records the values that it read, up to this size.
_SHOWN_BYTES = 4096


def request_of(visit: Visit, pinned: dict[str, Any]) -> Any:
    """Returns the input of the node's step or, for a condition or a transform, its output."""
    if visit.node.type == Type.LLM:
        texts = (_text(visit, name) if name in visit.node.spec else "" for name in ("instructions", "prompt"))
        return answers.question(visit.node.spec, *texts, pinned=pinned)
    return _REQUESTS[visit.node.type](visit)


def idempotency_key_of(visit: Visit) -> str:
    if "idempotency_key" not in visit.node.spec:
        return ""
    if (key := visit.render("idempotency_key")) in (None, ""):
        raise Invalid({"idempotency_key": "It is empty."})
    try:
        return Labels(expressions.as_text(key)).idempotency_key
    except Invalid as error:
        raise Invalid({"idempotency_key": error.problems["Idempotency-Key"]}) from None


def values_read(visit: Visit) -> dict[str, Any]:
    sources = [templates.template_in(visit.node.spec, name) for name in templates.FIELDS]
    read = {
        ".".join(path): templates.value_at(visit.lap.values, path)
        for _, path in templates.paths_read(sources)
    }
    try:
        return dict(expressions.SizeLimit(_SHOWN_BYTES).add(read, ""))
    except Invalid:
        return dict.fromkeys(read, "…")


def _text(visit: Visit, name: str) -> str:
    value = visit.render(name)
    return value if isinstance(value, str) else expressions.as_text(value)


def _object(visit: Visit, name: str) -> dict[str, Any]:
    if not isinstance(value := visit.render(name) if name in visit.node.spec else {}, dict):
        raise Invalid({name: "Expected an object."})
    return value


def _search(visit: Visit) -> dict[str, Any]:
    request = {"query": _text(visit, "query"), "top_k": visit.node.spec.get("top_k", DEFAULT_TOP_K)}
    return {**request, "filter": wanted} if (wanted := _object(visit, "filter")) else request


def _verdict(visit: Visit) -> bool:
    if not isinstance(verdict := visit.render("when"), bool):
        raise Invalid({"when": "Expected true or false."})
    return verdict


def _items(visit: Visit) -> Any:
    laps_of(visit, items := visit.render("items"))
    return items


def _time(visit: Visit) -> dict[str, Any]:
    name = "seconds" if "seconds" in visit.node.spec else "until"
    if problem := problem_with_wait(name, value := visit.render(name)):
        raise Invalid({name: problem})
    return {name: value}


_REQUESTS: dict[str, Callable[[Visit], Any]] = {
    Type.TOOL: lambda visit: _object(visit, "arguments"),
    Type.RETRIEVE: _search,
    Type.AGENT: lambda visit: _text(visit, "input"),
    Type.WORKFLOW: lambda visit: _object(visit, "input"),
    Type.CONDITION: _verdict,
    Type.TRANSFORM: lambda visit: visit.render("value"),
    Type.FOREACH: _items,
    Type.APPROVAL: lambda visit: {"message": _text(visit, "message")},
    Type.INPUT: lambda visit: {"message": _text(visit, "message")},
    Type.WAIT: _time,
}
