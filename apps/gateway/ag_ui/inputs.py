"""Parses AG-UI's `RunAgentInput`. No I/O."""

import json
import re
from dataclasses import dataclass
from typing import Any

from rest_framework.serializers import ValidationError

from apps.core.data.canonical import digest
from apps.core.data.text import storable
from apps.core.errors import Invalid, join_place
from apps.ledger.labels import MAX_THREAD_NAME
from apps.tools.client import targets as client_tools
from apps.tools.schemas.validation import InputSchema

MAX_TOOLS = 128

_TOOL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")


@dataclass(frozen=True)
class Input:
    thread_id: str
    run_id: str
    #: The user's messages since the last reply, keyed by a digest of each message's id and text.
    said: dict[str, str]
    #: The messages before those, needed only for a thread that is new to SOIT.
    earlier: list[dict[str, str]]
    context: str
    tools: list[dict[str, Any]]
    #: The client's answer to each tool call.
    results: dict[str, dict[str, str]]
    #: What the client already has: each message's text, and the ids of tool calls.
    texts: dict[str, str]
    call_ids: set[str]
    #: For each interrupt: whether it was resolved, and with what.
    resume: dict[str, tuple[bool, Any]]


def read(body: Any) -> Input:
    given = _validated(body)
    if not 0 < len(given.thread_id) <= MAX_THREAD_NAME or given.thread_id != storable(given.thread_id):
        raise Invalid({"threadId": f"Give 1 to {MAX_THREAD_NAME} characters."})
    messages = list(enumerate(given.messages))
    talk = [(number, one) for number, one in messages if one.role in ("user", "assistant")]
    end = max((place + 1 for place, (_, one) in enumerate(talk) if one.role == "user"), default=0)
    start = max((place + 1 for place, (_, one) in enumerate(talk[:end]) if one.role != "user"), default=0)
    replies = [one for _, one in talk if one.role == "assistant"]
    return Input(
        given.thread_id,
        given.run_id,
        said={digest([one.id, text := _text(number, one)]): text for number, one in talk[start:end]},
        earlier=[
            {"role": one.role, "content": text}
            for number, one in talk[:start]
            if (text := _text(number, one))
        ],
        context=_context(given),
        tools=_tools(given.tools or []),
        results={
            one.tool_call_id: {"result": _text(number, one), **({"error": one.error} if one.error else {})}
            for number, one in messages
            if one.role == "tool"
        },
        texts={one.id: one.content or "" for one in replies},
        call_ids={call.id for one in replies for call in one.tool_calls or []},
        resume={one.interrupt_id: (one.status == "resolved", one.payload) for one in given.resume or []},
    )


def _validated(body: Any) -> Any:
    # Imported here, since these are slow to import and most processes never need them.
    import pydantic
    from ag_ui.core import RunAgentInput

    try:
        return RunAgentInput.model_validate(body)
    except pydantic.ValidationError as error:
        places = ((".".join(map(str, one["loc"])), one["msg"]) for one in error.errors())
        raise Invalid({place[:200]: f"{message[:200]}." for place, message in places}) from None


def _text(number: int, message: Any) -> str:
    if not isinstance(message.content, list):
        return str(message.content or "")
    for index, part in enumerate(message.content):
        if part.type != "text":
            raise Invalid(
                {f"messages[{number}].content[{index}]": f"An agent takes only text, not {part.type}."}
            )
    return "\n".join(part.text for part in message.content)


def _context(given: Any) -> str:
    parts = [one.content for one in given.messages if one.role in ("system", "developer")]
    parts += [f"{one.description}: {one.value}" for one in given.context or []]
    if given.state:
        parts.append(f"State: {json.dumps(given.state, ensure_ascii=False)}")
    return "\n".join(["<application_context>", *parts, "</application_context>"]) if parts else ""


def _tools(given: list[Any]) -> list[dict[str, Any]]:
    if len(given) > MAX_TOOLS or len({tool.name for tool in given}) < len(given):
        raise Invalid({"tools": f"Give up to {MAX_TOOLS}, each with a name of its own."})
    offers = []
    for index, tool in enumerate(given):
        place = join_place("tools", index)
        if not _TOOL_NAME.fullmatch(tool.name):
            raise Invalid({f"{place}.name": "Use up to 64 letters, digits, - and _, with a letter first."})
        try:
            schema = InputSchema().run_validation(tool.parameters or {"type": "object"})
        except ValidationError as error:
            raise Invalid({f"{place}.parameters": str(next(iter(error.detail)))}) from None
        offers.append(client_tools.offer_of(tool.name, tool.description, schema))
    return offers
