"""The registry of executors, which carry out runs. There is one for each run mode."""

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
    #: Set for work that changes SOIT's own data, and so cannot be replayed. It is called as a retry is
    #: created, and may refuse the retry by raising.
    on_retry: Callable[[Actor, Run], None] | None = None
    #: Repeat with the published version. These versions describe stored data, so an old one may not work.
    follows_published: bool = False


_executors: dict[str, Executor] = {}
#: Callbacks by entry point (`Run.door`), called when a worker releases a run. Delivery is not guaranteed.
watchers: dict[str, Callable[[Run], None]] = {}


def register(mode: str, executor: Executor) -> None:
    _executors[mode] = executor


def for_run(run: Run) -> Executor:
    return _executors[run.mode]


def version_to_repeat(run: Run, source: Run) -> SubjectVersion | None:
    is_from_the_record = run.origin == Origin.RECORDED or run.from_step
    follows = for_run(run).follows_published and not is_from_the_record
    return run.subject.published if follows and run.subject else source.version
