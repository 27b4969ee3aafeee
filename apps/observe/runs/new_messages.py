"""Finds what each chat request added to its conversation, without reading the rest of its history."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from apps.core.crypto import keyring
from apps.core.errors import SoitError
from apps.ledger.models import Report, Run, Step
from apps.ledger.storage import content, outlines
from apps.ledger.storage.content import Contents
from apps.llm.protocols import Protocol, reading
from apps.llm.protocols.reading import Said
from apps.llm.protocols.views import ASSISTANT
from apps.llm.response_fields import object_of
from apps.llm.targets.routes import protocol_of_route

#: How many of a request's first parts are read for its instructions, and of its last for new messages.
_FIRST_PARTS, _LAST_PARTS = 6, 40
#: How many of a request's last messages `first_seen_in` gives.
MOST_MESSAGES = 200


@dataclass(frozen=True)
class NewMessages:
    #: None for a request that SOIT made.
    protocol: Protocol | None
    instructions: str
    #: Those that follow the last answer.
    messages: list[Said]
    #: Whether the request has messages before those.
    has_earlier: bool


def of_steps(steps: Sequence[Step], contents: Contents, *, with_reported: bool) -> dict[str, NewMessages]:
    """By the id of each of these model steps whose request is stored, and is a chat's.

    Unless `with_reported`, it leaves out the results that are on record with their tool calls.
    """
    found, outlined = {}, {}
    for step in steps:
        if (row := contents.row(step.run_id, step.input_digest)) is None:
            continue
        with suppress(SoitError):
            stored = object_of(content.read_stored(step.run, row))
            if row.is_outline:
                outlined[step] = stored
            elif reading.is_chat(protocol := protocol_of_route(stored), stored):
                found[step.id] = _newest(protocol, reading.said_in_request(protocol, stored))
    reports = Report.objects.none()
    if outlined and not with_reported:
        conversations = {step.run.conversation_id for step in outlined}
        reports = Report.objects.filter(
            tool_call__run__conversation__in=conversations,
            request_run_id__in=[one.run_id for one in outlined],
        )
    reported = set(reports.values_list("request_run_id", "part", "position"))
    wanted = [(step.run.conversation_id or "", one, _indexes(one)) for step, one in outlined.items()]
    for (step, outline), parts in zip(outlined.items(), outlines.parts_at(wanted), strict=True):
        skipped = {(part, position) for run_id, part, position in reported if run_id == step.run_id}
        found[step.id] = _of_outline(outline, parts, skipped)
    return found


def first_seen_in(
    run: Run, outline: dict[str, Any], *, most_bytes: int, ahead: outlines.ReadAhead
) -> list[Said]:
    """A turn's messages that follow the last answer, after any earlier ones that no other turn had."""
    protocol, messages = protocol_of_route(outline["envelope"]), list[Said]()
    parts = outlines.messages_backwards(
        outline, run.conversation_id or "", most_bytes=most_bytes, ahead=ahead
    )
    with suppress(SoitError, keyring.Undecryptable):
        for value, first_run_id in islice(parts, MOST_MESSAGES):
            # A very long list of messages is one part.
            last = value[-MOST_MESSAGES:] if isinstance(value, list) else value
            longer = [*reading.said_in_part(protocol, "messages", last), *messages]
            if first_run_id != run.id and _after_last_answer(longer):
                break
            messages = longer
    return messages[-MOST_MESSAGES:]


def _indexes(outline: dict[str, Any]) -> list[int]:
    fields = outlines.fields_in(outline)
    return [
        index
        for index, field in enumerate(fields)
        if field != "tools" and not _FIRST_PARTS <= index < len(fields) - _LAST_PARTS
    ]


def _of_outline(
    outline: dict[str, Any], parts: Mapping[int, Any], skipped: set[tuple[int, int]]
) -> NewMessages:
    protocol, fields = protocol_of_route(outline["envelope"]), outlines.fields_in(outline)
    messages = []
    for index, value in parts.items():
        if index == len(fields) - _LAST_PARTS > _FIRST_PARTS:
            # The parts that were not read count as an answer, so that nothing before them is taken as new.
            messages.append(Said(ASSISTANT))
        for said in reading.said_in_part(protocol, fields[index], value):
            results = [one for at, one in enumerate(said.tool_results) if (index, at) not in skipped]
            messages.append(replace(said, tool_results=results))
    return _newest(protocol, messages)


def _newest(protocol: Protocol | None, messages: list[Said]) -> NewMessages:
    start = next((at for at, said in enumerate(messages) if not said.is_instruction), len(messages))
    first_new = _after_last_answer(messages) or start
    instructions = "\n\n".join(said.text for said in messages[:start])
    return NewMessages(protocol, instructions, messages[first_new:], has_earlier=first_new > start)


def _after_last_answer(messages: list[Said]) -> int:
    """The index of the message that follows the last answer, or 0 if there is no answer."""
    # A request may end with the start of an answer, which the model is to continue.
    return max((at + 1 for at, said in enumerate(messages[:-1]) if said.role == ASSISTANT), default=0)
