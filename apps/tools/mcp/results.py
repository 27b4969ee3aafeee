"""A tool's result, and its requests for input, in the form in which they are stored."""

from typing import Any

from rest_framework.serializers import ValidationError

from apps.tools.mcp.transport import ELICIT, Message
from apps.tools.schemas.validation import InputSchema

CONTENT = "mcp_content"


def simplified(result: Message) -> Any:
    """The result to store: structured content as is, text as a string, anything richer as the server's
    blocks.
    """
    given = result.get("content")
    blocks = [block for block in given if isinstance(block, dict)] if isinstance(given, list) else []
    structured = result.get("structuredContent")
    if all(block.get("type") == "text" for block in blocks):
        return "\n".join(str(block.get("text", "")) for block in blocks) if structured is None else structured
    return {CONTENT: blocks, **({} if structured is None else {"structured": structured})}


def for_a_model(result: Any) -> Any:
    """Removes file bytes from a result.

    Models are sent only text, so the bytes would just fill their context.
    """
    if not (isinstance(result, dict) and isinstance(result.get(CONTENT), list)):
        return result
    return {**result, CONTENT: list(map(_without_bytes, result[CONTENT]))}


def _without_bytes(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    return {
        name: "[not shown]"
        if name in ("data", "blob")
        else _without_bytes(value)
        if name == "resource"
        else value
        for name, value in block.items()
    }


def ask_in(request: Any) -> dict[str, Any] | None:
    """The message and schema of a server's request, or None unless it is a form for a person."""
    params = request.get("params") if isinstance(request, dict) and request.get("method") == ELICIT else None
    if not isinstance(params, dict) or params.get("mode", "form") != "form":
        return None
    try:
        schema = InputSchema().run_validation(params.get("requestedSchema") or {"type": "object"})
    except ValidationError:
        return None
    return {"message": str(params.get("message", "")), "schema": schema}


def response_to(answer: Any) -> Message:
    return {"action": "decline"} if answer is None else {"action": "accept", "content": answer}
