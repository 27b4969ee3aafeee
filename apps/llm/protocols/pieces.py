"""Splits a growing completion into pieces that any protocol can stream: one text or call at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from apps.llm import provider_state
from apps.llm.completions import Completion
from apps.llm.upstream import argument_names


@dataclass(frozen=True)
class Piece:
    kind: Literal["reasoning", "text", "call", "arguments", "state"]
    #: For a call, its function's name. For state, its token.
    text: str
    call_id: str = ""


def fresh_id(prefix: str) -> str:
    return f"{prefix}{os.urandom(12).hex()}"


class StateTokens:
    """Puts the provider's state among the pieces, for the client to bring back with its next request.

    It goes before the first call, and before the text too for a client that expects reasoning there. If the
    provider adds to it after that, it is repeated behind the calls.
    """

    def __init__(self, state: Callable[[], dict[str, Any]], *, with_text: bool) -> None:
        self._state = state
        self._due = {"text", "call"} if with_text else {"call"}
        self._sent: dict[str, Any] = {}

    def before(self, piece: Piece) -> Iterator[Piece]:
        if piece.kind in self._due:
            self._due.remove(piece.kind)
            if not self._sent:
                yield from self._if_changed()

    def at_the_end(self) -> Iterator[Piece]:
        if "call" not in self._due:
            yield from self._if_changed()

    def _if_changed(self) -> Iterator[Piece]:
        if (state := self._state()) != self._sent:
            self._sent = state
            yield Piece("state", provider_state.as_token(state))


class Pieces:
    def __init__(
        self, completion: Completion, stand_ins: argument_names.StandIns, used_ids: Iterable[str]
    ) -> None:
        """`used_ids` are the call ids already in the conversation.

        Some providers restart their numbering in each answer, and clients drop a call with a used id.
        """
        self._completion, self._stand_ins = completion, stand_ins
        self._reasonings = self._texts = self._calls = 0
        #: How many pieces of the open call's arguments have been yielded. None if no call is open.
        self._arguments: int | None = None
        self._ids = set(used_ids)

    def news(self, *, has_ended: bool = False) -> Iterator[Piece]:
        if self._arguments is None:
            yield from self._new_text()
        calls = self._completion.calls
        while self._calls < len(calls):
            call = calls[self._calls]
            # Real argument names (see `argument_names`) can be restored only once the arguments are complete.
            if not (has_ended or (any(call.arguments) and call.name not in self._stand_ins)):
                return
            if self._arguments is None:
                call_id = call.id if call.id and call.id not in self._ids else fresh_id("call_")
                self._ids.add(call_id)
                yield Piece("call", call.name, call_id)
            text = "".join(call.arguments[self._arguments or 0 :])
            if self._arguments is None and has_ended:
                whole = {"name": call.name, "arguments": text.strip() or "{}"}
                argument_names.restore_in({"tool_calls": [whole]}, self._stand_ins)
                text = whole["arguments"]
            self._arguments = len(call.arguments)
            if text:
                yield Piece("arguments", text)
            if not (has_ended or (call is not calls[-1] and call.is_complete)):
                return
            self._calls, self._arguments = self._calls + 1, None
        yield from self._new_text()

    def _new_text(self) -> Iterator[Piece]:
        reasonings, texts = self._completion.reasonings, self._completion.texts
        reasoning, text = "".join(reasonings[self._reasonings :]), "".join(texts[self._texts :])
        self._reasonings, self._texts = len(reasonings), len(texts)
        if reasoning:
            yield Piece("reasoning", reasoning)
        if text:
            yield Piece("text", text)
