"""A model call's place in a conversation, which `recognition.place` works out before the gates run."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils.functional import cached_property

from apps.core.data.parts import Part, Parts
from apps.ledger.models import Report, Thread


@dataclass(frozen=True)
class Answer:
    """A model's earlier answer, as a request repeats it in the parts from `start` up to `end`."""

    start: int
    end: int
    digest: int
    is_empty: bool


@dataclass(frozen=True)
class Previous:
    """The earlier call whose request this one's starts with."""

    run_id: str
    ref: str
    created_at: datetime
    #: How many parts it had, and its tokens if the provider counted them.
    length: int
    input_tokens: int | None


@dataclass(frozen=True)
class Turn:
    parts: Parts
    #: Not saved yet, if the turn opens it.
    conversation: Thread
    #: The digests of parts that the conversation is known to hold.
    stored: Container[int]
    previous: Previous | None
    #: The answer that the request last repeats.
    repeated: Answer | None
    #: By a part's digest, the id of the run that it is from, if that is not this one.
    authors: Mapping[int, str]
    #: It starts its conversation with the history of another.
    is_a_fork: bool
    is_untrusted: bool
    #: Takes the call's result, and returns the `Answer.digest` that later requests will have for it.
    digest_of_answer: Callable[[Any], int | None]
    #: The run whose answer it follows, or "" if none was found.
    earlier_run_id: str
    #: How many of its first parts `is_untrusted` already accounts for.
    judged_length: int
    #: The outcomes of that answer's tool calls that it brings, not saved yet.
    reports: Sequence[Report] = ()

    @cached_property
    def new_parts(self) -> list[Part]:
        return list(
            {number: part for part in self.parts if (number := part.number) not in self.stored}.values()
        )

    @cached_property
    def new_bytes(self) -> int:
        return len(self.parts.envelope_data) + sum(len(part.data) for part in self.new_parts)

    @property
    def newest_messages(self) -> list[Any]:
        """The messages after the last answer, the last one first."""
        start = self.parts.start if self.repeated is None else min(self.repeated.end, len(self.parts) - 1)
        return [part.value for part in reversed(self.parts[start:])]
