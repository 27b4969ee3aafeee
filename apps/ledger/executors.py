"""The registry of executors: each kind of subject says here how its runs are carried out."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from apps.ledger.journal import Journal
from apps.ledger.models import Run


@dataclass(frozen=True)
class Executor:
    #: Reads, as the run is created, whatever `execute` needs beyond the version and the input.
    pin: Callable[[Run], Any]
    #: Runs from the top each time, and returns the output. Recorded steps answer from the journal.
    execute: Callable[[Journal], Awaitable[Any]]


_executors: dict[str, Executor] = {}


def register(kind: str, executor: Executor) -> None:
    _executors[kind] = executor


def for_run(run: Run) -> Executor:
    return _executors[run.mode]
