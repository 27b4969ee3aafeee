"""What was asked and answered in a run, as plain text. It is what search matches, and what a list shows."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.db.models import BigIntegerField, Value
from django.db.models.functions import Cast, Length

from apps.core.crypto import keyring, packing
from apps.core.data import cache_marks
from apps.core.data.redaction import redact
from apps.core.data.text import storable
from apps.core.db.statements import CompiledQuery
from apps.core.errors import SoitError
from apps.ledger.models import Content, Part, Run, Step, StepType
from apps.ledger.statuses import Status
from apps.ledger.storage import content, outlines
from apps.llm.protocols import CHAT, Protocol, protocol_of
from apps.llm.protocols.views import ASSISTANT, Message
from apps.llm.response_fields import object_of, objects_of, text_of

#: Of a longer question or answer, the start and the end are kept, half of this each.
MOST_CHARACTERS = 20_000
MOST_MESSAGES, MOST_STEPS = 200, 50
#: How much of a turn's messages is read, images and tool results included.
MOST_BYTES = 16 << 20
#: The kinds of run in which someone asks and a model answers.
MODES = ("agent", "workflow", StepType.MODEL)
#: The columns of a run that are read here.
COLUMNS = (
    *("mode", "conversation_id", "sealed_salt", "erased_at", "status"),
    *("input_digest", "input_summary", "output_digest", "output_summary"),
)
_UNREADABLE = (SoitError, keyring.Undecryptable)


def _number(text: str) -> Cast:
    return Cast(Value(text), BigIntegerField())


_PART = CompiledQuery(
    lambda conversation, digest, most: (
        Part.objects.filter(conversation_id=conversation, digest=_number(digest))
        .alias(size=Length("ciphertext"))
        .filter(size__lte=_number(most))
        .values_list("id", "first_run_id", "ciphertext")
    ),
    3,
)
_MODELS_OUTPUTS = CompiledQuery(
    lambda run_id: Content.objects.filter(
        run_id=run_id,
        digest__in=Step.objects.filter(run_id=run_id, type=StepType.MODEL, is_quiet=False, error_code="")
        .order_by("id")
        .values("output_digest")[:MOST_STEPS],
    ),
    1,
)


@dataclass(frozen=True)
class Said:
    """Redacted, as a run's page would show it."""

    asked: str = ""
    answered: str = ""
    #: Any other text of a model's: an agent's on its way to the answer, or a history that is new to SOIT.
    more: str = ""
    #: The names of the tools that an outside call's answer calls. They are not searched.
    tools: Sequence[str] = ()


class Texts:
    """Reads some runs' own content. It checks nobody's rights, and never waits for the file storage."""

    def __init__(self, runs: Sequence[Run], *, most_bytes: int = MOST_BYTES, with_steps: bool = True) -> None:
        digests = [digest for run in runs for digest in (run.input_digest, run.output_digest)]
        self._contents = content.Contents(runs, digests)
        self._most_bytes, self._with_steps = most_bytes, with_steps

    def of(self, run: Run) -> Said:
        if run.erased_at:
            return Said()
        given = self._side(run, "input")
        result = self._side(run, "output") if run.status == Status.SUCCEEDED else None
        if run.mode != StepType.MODEL:
            more = _answers_in_steps(run) if self._with_steps else []
            return Said(plain([given]), plain([result]), plain(more))
        if not isinstance(given, dict):
            return Said(plain([given]), plain([_answer_in(result, None)]))
        if (row := self._contents.row(run.id, run.input_digest)) and row.is_outline:
            protocol = protocol_of(given["envelope"])
            new = list(self._new_messages(run, given, protocol or CHAT))[::-1]
        else:
            protocol = protocol_of(given)
            new = _messages_in((protocol or CHAT).turns(given) if protocol else _prompt_in(given), protocol)
        return Said(
            plain([one.text for one in new if one.role == "user"]),
            plain([_answer_in(result, protocol)]),
            plain([one.text for one in new if one.role == ASSISTANT]),
            protocol.text_and_tool_names(object_of(result))[1] if protocol else (),
        )

    def _side(self, run: Run, side: str) -> Any:
        """The run's input or output, or its summary if it is in a file or is lost."""
        row = self._contents.row(run.id, getattr(run, f"{side}_digest"))
        if row is not None and row.ciphertext is not None:
            with suppress(*_UNREADABLE):
                return content.read_stored(run, row)
        return getattr(run, f"{side}_summary") or None

    def _new_messages(self, run: Run, outline: dict[str, Any], protocol: Protocol) -> Iterator[Message]:
        """Yields what follows the last answer, and earlier messages that no other turn had. Last first."""
        parts = zip(outlines.numbers_in(outline), outlines.fields_in(outline), strict=True)
        numbers = [number for number, field in parts if field in ("messages", "input")]
        bytes_left, is_past_an_answer = self._most_bytes, False
        for number in reversed(numbers[-MOST_MESSAGES:]):
            if (found := _PART.first(run.conversation_id or "", str(number), str(bytes_left))) is None:
                return
            row_id, first_run_id, ciphertext = found
            try:
                data = packing.unpack(ciphertext, owner=row_id)
            except _UNREADABLE:
                return
            if (bytes_left := bytes_left - len(data)) < 0:
                return
            messages = _messages_in(json.loads(data), protocol)
            is_past_an_answer |= any(one.role == ASSISTANT for one in messages)
            if is_past_an_answer and first_run_id != run.id:
                return
            yield from reversed(messages)


def _prompt_in(arguments: dict[str, Any]) -> Any:
    """For a call that is in none of the chat protocols. The texts of an embedding call are not a question."""
    return arguments.get("messages") or arguments.get("prompt")


def _messages_in(value: Any, protocol: Protocol | None) -> list[Message]:
    items = value[-MOST_MESSAGES:] if isinstance(value, list) else [value]
    messages = objects_of([*map(cache_marks.as_message, items)])
    # A compaction is opaque, and stands for earlier turns.
    return [(protocol or CHAT).view(one) for one in messages if one.get("type") != "compaction"]


def _answer_in(result: Any, protocol: Protocol | None) -> str:
    if protocol is None or isinstance(result, str):
        return text_of(result) or text_of(object_of(result).get("text"))
    return "\n".join(one.text for one in _messages_in(protocol.messages_in(object_of(result)), protocol))


def _answers_in_steps(run: Run) -> list[str]:
    answers = []
    for row in (row for row in _MODELS_OUTPUTS.all(run.id) if row.ciphertext is not None):
        with suppress(*_UNREADABLE):
            answers.append(_answer_in(content.read_stored(run, row), None))
    return answers


def plain(values: Sequence[Any]) -> str:
    """Redacts the values, and writes them as one text."""
    text = " · ".join(line for value in values for line in _lines(redact(value))).strip()
    if len(text) > MOST_CHARACTERS:
        text = f"{text[: MOST_CHARACTERS // 2]} … {text[-MOST_CHARACTERS // 2 :]}"
    return storable(text)


def _lines(value: Any, label: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _lines(item, f"{name}: ")
    elif isinstance(value, list):
        for item in value:
            yield from _lines(item, label)
    elif value not in (None, ""):
        yield label + (value if isinstance(value, str) else json.dumps(value))
