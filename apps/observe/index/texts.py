"""What was asked and answered in a run, as plain text. It is what search matches, and what a list shows."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from apps.core.crypto import keyring
from apps.core.data.redaction import redact
from apps.core.data.text import storable
from apps.core.db.statements import CompiledQuery
from apps.core.errors import SoitError
from apps.ledger.models import Content, Run, Step, StepType
from apps.ledger.statuses import Status
from apps.ledger.storage import content, outlines
from apps.llm.protocols import Protocol, reading
from apps.llm.protocols.reading import Said
from apps.llm.protocols.views import ASSISTANT
from apps.llm.response_fields import object_of
from apps.llm.targets.routes import protocol_of_route
from apps.observe.runs import new_messages

#: Of a longer question or answer, the start and the end are kept, half of this each.
MOST_CHARACTERS = 20_000
MOST_STEPS = 50
#: How much of a turn's messages is read, images and tool results included.
MOST_BYTES = 16 << 20
#: The kinds of run in which someone asks and a model answers.
MODES = ("agent", "workflow", StepType.MODEL)
#: The columns of a run that are read here.
COLUMNS = (
    "mode",
    "version_id",
    "conversation_id",
    "sealed_salt",
    "erased_at",
    "status",
    *content.SUMMARY_COLUMNS,
)
_UNREADABLE = (SoitError, keyring.Undecryptable)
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
class RunText:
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
        #: By the id of each turn whose outline can be read.
        self._outlines: dict[str, dict[str, Any]] = {}
        for run in runs:
            if (row := self._contents.row(run.id, run.input_digest)) and row.is_outline:
                with suppress(*_UNREADABLE):
                    self._outlines[run.id] = content.read_stored(run, row)
        turns = [
            (run.conversation_id or "", self._outlines[run.id]) for run in runs if run.id in self._outlines
        ]
        self._ahead = outlines.read_ahead(turns, most_bytes)

    def of(self, run: Run) -> RunText:
        if run.erased_at:
            return RunText()
        given = self._outlines.get(run.id) or self._side(run, "input")
        result = self._side(run, "output") if run.status == Status.SUCCEEDED else None
        if run.mode != StepType.MODEL:
            more = _answers_in_steps(run) if self._with_steps else []
            return RunText(plain([given]), plain([result]), plain(more))
        protocol, messages = self._request(run, given)
        answer = _answer_in(result, protocol)
        earlier = [one.text for one in messages if one.role == ASSISTANT and one.text != reading.COMPACTED]
        return RunText(
            asked=plain([one.text for one in messages if one.role == "user"]),
            answered=plain([answer.text]),
            more=plain(earlier),
            tools=[use.name for use in answer.tool_calls],
        )

    def _request(self, run: Run, given: Any) -> tuple[Protocol | None, list[Said]]:
        """A model call's protocol, and the messages by which it is found."""
        if not isinstance(given, dict):
            return None, reading.said_in_part(None, "messages", given)
        if run.id in self._outlines:
            messages = new_messages.first_seen_in(run, given, most_bytes=self._most_bytes, ahead=self._ahead)
            return protocol_of_route(given["envelope"]), messages
        if reading.is_chat(protocol := protocol_of_route(given), given):
            return protocol, reading.said_in_request(protocol, given)[-new_messages.MOST_MESSAGES :]
        # Such as an image's. The texts of an embedding call are not a question.
        return None, reading.said_in_part(None, "messages", given.get("prompt"))

    def _side(self, run: Run, side: str) -> Any:
        """The run's input or output, or its summary if it is in a file or is lost."""
        row = self._contents.row(run.id, getattr(run, f"{side}_digest"))
        if row is not None and (row.summary or row.ciphertext is not None):
            with suppress(*_UNREADABLE):
                return content.read_stored(run, row)
        return getattr(run, f"{side}_summary") or None


def _answer_in(result: Any, protocol: Protocol | None) -> Said:
    """`result` is text if it is a summary."""
    if isinstance(result, str):
        return Said(ASSISTANT, result)
    return reading.said_in_answer(protocol, object_of(result))


def _answers_in_steps(run: Run) -> list[str]:
    answers = []
    for row in (row for row in _MODELS_OUTPUTS.all(run.id) if row.ciphertext is not None):
        with suppress(*_UNREADABLE):
            answers.append(_answer_in(content.read_stored(run, row), None).text)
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
