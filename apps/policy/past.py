"""What came before a call, as rules read it. `apps.history` reads that from the ledger."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Protocol

from apps.ledger.models import Run, Step


class Provenance(StrEnum):
    """Where a value came from, the most trusted first."""

    USER = "user"
    TOOL = "tool"
    MODEL = "model"
    UNTRUSTED = "untrusted"


@dataclass(frozen=True)
class EarlierCall:
    """An item of `history`."""

    tool: str
    args: dict[str, Any]
    effect: str
    status: str
    result: Any
    approved: bool
    at: datetime


class Unavailable(Exception):
    """The past cannot be read. The message says why, such as "some of its history has been erased"."""


class Past(Protocol):
    """Nothing is read until a method is called. Each may raise `Unavailable`, and needs a thread."""

    def calls(self) -> Sequence[EarlierCall]: ...

    def provenance_of(self, value: Any) -> Provenance: ...

    def lock_if_current(self, is_counted: Callable[[str], bool]) -> bool:
        """Locks the conversation until the transaction ends, if `calls` was read.

        Returns False if it has since admitted another call to a tool for which `is_counted` is true.
        """


@dataclass
class Backtesting:
    """Shared by the pasts of many recorded calls."""

    #: The ids of the steps to leave out of `history`.
    denied: Container[str] = ()
    #: What has been read from the ledger already, and is new enough.
    read: set[Any] = field(default_factory=set)


@dataclass(frozen=True)
class Question:
    run: Run
    #: The call's own step, or the one that it replays. If that has been judged, the past stops there.
    step: Step | None = None
    backtesting: Backtesting | None = None
    #: Stops the past at this time instead.
    until: datetime | None = None


#: `apps.history` puts its one reader here.
readers: list[Callable[[Question], Past]] = []


def past_of(run: Run, step: Step | None = None, backtesting: Backtesting | None = None) -> Past:
    return readers[0](Question(run, step, backtesting))
