"""Reads model requests and answers as passages, in any protocol."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from apps.core.data.documents import read_loosely
from apps.history.copies import Suspicion
from apps.history.passages import Passage, text_of_arguments, text_of_result
from apps.ledger.models import Run, Step
from apps.ledger.storage import content, outlines
from apps.llm.protocols import CHAT, Protocol
from apps.llm.protocols.views import ASSISTANT, INSTRUCTING, Message
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.llm.targets.routes import protocol_of_route
from apps.policy.past import Provenance
from apps.tools.client import names

INSTRUCTIONS, USER, MODEL = "the instructions", "the user", "the model"

_ATTACHED = ("document", "search_result", "file", "input_file")


class RequestReader:
    """Reads one conversation's turns, and each of their parts only once."""

    def __init__(self) -> None:
        #: The parts that have been read, each with whether its request offered tools.
        self._read: set[tuple[int, bool]] = set()
        #: For each part that is an answer, the names of the tools that it calls, by the calls' ids.
        self._answers: dict[int, dict[str, str]] = {}

    def read(self, run: Run, outline: dict[str, Any]) -> Iterator[Passage]:
        protocol, has_tools = protocol_of_route(outline["envelope"]) or CHAT, offers_tools(outline)
        parts = list(zip(outlines.numbers_in(outline), outlines.fields_in(outline), strict=True))
        new = {
            number for number, field in parts if field != "tools" and (number, has_tools) not in self._read
        }
        if len(values := outlines.parts_by_number(run.conversation_id or "", new)) < len(new):
            raise content.missing(run)
        called, is_opening = dict[str, str](), True
        for number, field in parts:
            if (value := values.pop(number, None)) is not None:
                self._read.add((number, has_tools))
                message = (
                    {"role": "system", "content": value} if field in ("system", "instructions") else value
                )
                view = protocol.view(object_of(message))
                if view.role == ASSISTANT:
                    self._answers[number] = {call.id: call.name for call in view.tool_calls}
                for passage in _passages_of(run, view, object_of(message), called):
                    if is_opening or view.role in INSTRUCTING:
                        passage.suspicion = Suspicion.OPENING
                    passage.is_toolless = not has_tools and passage.source in (INSTRUCTIONS, USER, MODEL)
                    yield passage
            # Providers repeat ids, so a result belongs to the last call before it that has its id.
            called |= self._answers.get(number, {})
            is_opening = is_opening and number not in self._answers


def offers_tools(outline: dict[str, Any]) -> bool:
    return "tools" in outlines.fields_in(outline) or bool(outline["envelope"].get("functions"))


def passages_in_messages(run: Run, messages: Any) -> Iterator[Passage]:
    """For plain messages, which have no tool calls and are not stored as parts."""
    for message in objects_of(messages):
        yield from _passages_of(run, CHAT.view(message), message, {})


def _passages_of(
    run: Run, view: Message, message: dict[str, Any], called: dict[str, str]
) -> Iterator[Passage]:
    said = partial(Passage, at=run.created_at, run_id=run.id)
    for result in view.tool_results:
        name = called.get(result.call_id, "")
        source = names.ref_of(name) if name else "a tool"
        yield said(text_of_result(result.text), Provenance.UNTRUSTED, source=source, client_tool=name)
    for text in _attached_to(message):
        yield said(text, Provenance.UNTRUSTED, source="an attachment or a provider's own tool")
    if view.role == ASSISTANT:
        yield said("\n".join(_written_in([view])), Provenance.MODEL, source=MODEL)
    else:
        yield said(view.text, Provenance.USER, source=INSTRUCTIONS if view.role in INSTRUCTING else USER)


def _attached_to(message: dict[str, Any]) -> Iterator[str]:
    for block in objects_of(message.get("content")):
        kind, source = text_of(block.get("type")), object_of(block.get("source"))
        if data := text_of(object_of(block.get("file", block)).get("file_data")):
            if data.startswith("data:text/"):
                with suppress(ValueError):
                    yield base64.b64decode(data.partition(",")[2]).decode(errors="replace")
        elif (kind in _ATTACHED or kind.endswith("_tool_result")) and source.get("type") != "base64":
            yield text_of_result(block)


def texts_in_answer(answer: Any, protocol: Protocol | None) -> list[str]:
    """What a model wrote: its text, and each call's arguments. `protocol` is that of a call on /v1."""
    answer = object_of(answer)
    if protocol is not None:
        return list(_written_in(map(protocol.view, protocol.messages_in(answer))))
    arguments = (
        read_loosely(text_of(call.get("arguments"))) for call in objects_of(answer.get("tool_calls"))
    )
    return [*_as_read(text_of(answer.get("text"))), *map(text_of_arguments, arguments)]


def passage_of_answer(step: Step, texts: Sequence[str], *, is_toolless: bool) -> Passage:
    assert step.ended_at is not None
    return Passage(
        "\n".join(texts), Provenance.MODEL, step.ended_at, step.run_id, MODEL, is_toolless=is_toolless
    )


def _written_in(messages: Iterable[Message]) -> Iterator[str]:
    for message in messages:
        yield from _as_read(message.text)
        yield from (text_of_arguments(call.arguments) for call in message.tool_calls)


def _as_read(text: str) -> list[str]:
    """A model's text and, if that is JSON, its values, since a client may pass on only one of them."""
    bare = text.strip().removeprefix("```json").strip("`\n")
    parsed = read_loosely(bare) if bare.startswith(("{", "[")) else None
    return [text, text_of_arguments(parsed)] if isinstance(parsed, dict | list) else [text]
