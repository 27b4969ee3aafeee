"""Parses AG-UI's `RunAgentInput`. No I/O."""

import json
import mimetypes
import re
from dataclasses import dataclass
from typing import Any

from rest_framework.serializers import ValidationError

from apps.agents import attachments
from apps.core.data.canonical import digest
from apps.core.data.text import storable
from apps.core.errors import Invalid, join_place
from apps.ledger.labels import MAX_THREAD_NAME
from apps.ledger.storage.run_files import File, plain_type
from apps.llm.response_fields import object_of, text_of
from apps.tools.client import targets as client_tools
from apps.tools.schemas.validation import InputSchema

MAX_TOOLS = 128

_DATA_URL = re.compile(r"data:([^;,]{0,200})[^,]{0,200};base64,")
_TOOL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")


@dataclass(frozen=True)
class Media:
    """A part of a message that is not text. It is decoded only if a run is to get it."""

    place: str
    part: Any

    def as_file(self) -> File:
        source, about = self.part.source, object_of(self.part.metadata)
        media_type, encoded = source.mime_type or "", source.value
        if source.type == "url" and (inline := _DATA_URL.match(encoded)):
            media_type, encoded = inline[1] or media_type, encoded[inline.end() :]
        elif source.type != "data":
            message = (
                "Send the file itself, as a source of the type data. Links and handles are not followed."
            )
            raise Invalid({self.place: message})
        name = text_of(about.get("filename") or about.get("fileName") or about.get("name"))
        name = name or self.part.type + (mimetypes.guess_extension(plain_type(media_type)) or "")
        try:
            return attachments.checked(name, media_type, attachments.decoded(encoded), is_guessed=True)
        except Invalid as error:
            raise Invalid({self.place: " ".join(error.problems.values())}) from None


@dataclass(frozen=True)
class Message:
    text: str
    media: list[Media]


@dataclass(frozen=True)
class Input:
    thread_id: str
    run_id: str
    #: The user's messages since the last reply, keyed by a digest of each message's id and content.
    said: dict[str, Message]
    #: The messages before those, needed only for a thread that is new to SOIT.
    earlier: list[dict[str, str]]
    earlier_media: list[Media]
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
        said=dict(_said(number, one) for number, one in talk[start:end]),
        earlier=[
            {"role": one.role, "content": text}
            for number, one in talk[:start]
            if (text := _text(one) or " ".join(f"[{media.part.type}]" for media in _media(number, one)))
        ],
        earlier_media=[media for number, one in talk[:start] for media in _media(number, one)],
        context=_context(given),
        tools=_tools(given.tools or []),
        results={
            one.tool_call_id: {"result": _result(number, one), **({"error": one.error} if one.error else {})}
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


def _said(number: int, message: Any) -> tuple[str, Message]:
    said = Message(_text(message), _media(number, message))
    return digest([message.id, said.text, *(one.part.source.value for one in said.media)]), said


def _text(message: Any) -> str:
    if not isinstance(message.content, list):
        return str(message.content or "")
    return "\n".join(part.text for part in message.content if part.type == "text")


def _media(number: int, message: Any) -> list[Media]:
    parts = enumerate(message.content if isinstance(message.content, list) else ())
    return [Media(f"messages[{number}].content[{at}]", part) for at, part in parts if part.type != "text"]


def _result(number: int, message: Any) -> str:
    if media := _media(number, message):
        raise Invalid(
            {media[0].place: "A front-end tool's result must be text. Send files in a user's message."}
        )
    return _text(message)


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
