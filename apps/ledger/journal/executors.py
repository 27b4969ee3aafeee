"""The registry of executors: each mode of run says here how it is carried out."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from apps.ledger.journal.journal import Journal
from apps.ledger.models import Origin, Run, SubjectVersion
from apps.tenancy.actors import Actor


@dataclass(frozen=True)
class Executor:
    #: Reads, as the run is created, whatever `execute` needs beyond the version and the input.
    #: For a replay it also gets what the source pinned, or else None.
    pin: Callable[[Run, Any], Any]
    #: Runs from the top each time, and returns the output. Recorded steps answer from the journal.
    execute: Callable[[Journal], Awaitable[Any]]
    #: Checks a run's input, and returns it as the run is to have it. Raises `Invalid`.
    read_input: Callable[[Run, Any], Any]
    #: For work that changes what SOIT itself stores, and so has no replay. It is called as a retry is
    #: created, and may refuse that.
    on_retry: Callable[[Actor, Run], None] | None = None
    #: Its versions describe stored data, so an old one may no longer work.
    follows_published: bool = False


_executors: dict[str, Executor] = {}
#: By a run's door, who wants to know at once that its worker has let go of it. It may never be told.
watchers: dict[str, Callable[[Run], None]] = {}


def register(mode: str, executor: Executor) -> None:
    _executors[mode] = executor


def for_run(run: Run) -> Executor:
    return _executors[run.mode]


def has_replay(run: Run) -> bool:
    return for_run(run).on_retry is None


def version_to_repeat(run: Run, source: Run) -> SubjectVersion | None:
    is_from_the_record = run.origin == Origin.RECORDED or run.from_step
    follows = for_run(run).follows_published and not is_from_the_record
    return run.subject.published if follows and run.subject else source.version
