"""Builds an `llm` node's request, and turns the model's answer into its outcome. No I/O."""

from collections.abc import Mapping
from typing import Any

from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.outcomes import Outcome
from apps.llm.finishes import incomplete_answer_error
from apps.llm.tool_schemas import portable
from apps.tools.schemas.answers import instruction_for, object_in
from apps.workflows.graphs import ref_of


def question(
    node: Mapping[str, Any], instructions: str, prompt: str, *, pinned: dict[str, Any]
) -> dict[str, Any]:
    if not prompt.strip():
        raise Invalid({"prompt": "It is empty."})
    request = {name: node[name] for name in ("temperature", "reasoning_effort") if name in node}
    if (schema := node.get("output_schema")) is not None:
        instructions += f"\n\n{instruction_for(schema)}"
        models = {ref_of(node), *pinned["fallbacks"].get(ref_of(node), [])}
        shape = {"name": "answer", "schema": _closed(portable({**schema, "type": "object"}))}
        request["response_format"] = (
            {"type": "json_schema", "json_schema": shape}
            if models.isdisjoint(pinned["schemaless"])
            else {"type": "json_object"}
        )
    system = [{"role": "system", "content": instructions.strip()}] if instructions.strip() else []
    return {"messages": [*system, {"role": "user", "content": prompt}], **request}


def outcome_of(node: Mapping[str, Any], called: Outcome) -> Outcome:
    if called.error is not None:
        return Outcome(error=called.error)
    if (fault := incomplete_answer_error(called.result)) is not None:
        return Outcome(error=fault)
    text = called.result["text"]
    if "output_schema" not in node:
        return Outcome(text)
    try:
        return Outcome(object_in(text, node["output_schema"]))
    except Invalid as error:
        # A field's name is the model's text, which belongs in the details.
        return _unusable("The model's answer is not JSON that fits output_schema.", error.details)


def _unusable(message: str, details: dict[str, Any] | None = None) -> Outcome:
    return Outcome(error=SoitError(Code.PROVIDER_ERROR, message, details))


def _closed(schema: Any) -> Any:
    """Adds `additionalProperties: false` to the schema's objects, as Anthropic requires."""
    if isinstance(schema, list):
        return list(map(_closed, schema))
    if not isinstance(schema, dict):
        return schema
    inner = {name: _closed(schema[name]) for name in ("items", "anyOf", "allOf") if name in schema}
    for name in schema.keys() & {"properties", "$defs"}:
        inner[name] = {key: _closed(rule) for key, rule in schema[name].items()}
    return {**({"additionalProperties": False} if schema.get("properties") else {}), **schema, **inner}
