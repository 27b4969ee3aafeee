"""All-or-nothing changes to one workspace that may take many seconds, during which calls must go on.

On PostgreSQL such a change is an ordinary transaction. SQLite has one write lock for all tenants, so there it
is made in private copies of the tables, and takes the lock only to merge them. If someone else's change is in
the way by then, the work is done again. So it must change nothing but the database.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from django.db import IntegrityError, connection, transaction
from django.db.models import QuerySet

from apps.core.bounded.work import in_tries
from apps.core.db.sqlite.staging import CannotStage, Stage
from apps.core.errors import Code, SoitError

T = TypeVar("T")

#: How much processor time work that could not be staged may take while it holds SQLite's lock.
MAX_LOCKED_SECONDS = 1.0

_LastSteps = dict[Callable[[list[Any]], object], list[Any]]
_last_steps: ContextVar[_LastSteps | None] = ContextVar("last_steps", default=None)


class _TryAgain(BaseException):
    """It is no `Exception`, so that the work cannot take it for its own."""


def run(work: Callable[[], T], guard: QuerySet[Any], *, commits: bool = True) -> T:
    """Does `work` in a transaction, which is rolled back unless it `commits`.

    `guard` has the rows of which one is changed with anything that the work relies on.
    """
    if connection.in_atomic_block:
        return _plainly(work, commits)
    return in_tries(work, lambda one_try: _transact(one_try, guard, commits))


def _transact(work: Callable[[], T], guard: QuerySet[Any], commits: bool) -> T:
    if connection.vendor != "sqlite":
        return _plainly(work, commits)
    problem = "The workspace kept being changed while this large change was prepared. Try again."
    # After one collision, a small change goes first by holding the lock. A large one is staged again.
    for is_staged in (True, False, True, True):
        try:
            if is_staged:
                return _staged(work, guard, commits)
            with transaction.atomic(), connection.execute_wrapper(_time_limit()):
                return _plainly(work, commits)
        except CannotStage:
            problem = "On SQLite, this would hold up every call for too long. Make it in smaller parts."
        except _TryAgain:
            continue
    raise SoitError(Code.CONFLICT, f"Nothing was done. {problem}")


def as_last_step(step: Callable[[list[T]], object], item: T) -> None:
    """Has `step` called with all its items just before the long transaction commits, or at once outside one.

    This is for writes to rows that calls also write. A transaction that does not commit skips it.
    """
    if (steps := _last_steps.get()) is None:
        step([item])
    else:
        steps[step].append(item)


@contextmanager
def _collecting_last_steps() -> Iterator[_LastSteps]:
    steps: _LastSteps = defaultdict(list)
    token = _last_steps.set(steps)
    try:
        yield steps
    finally:
        _last_steps.reset(token)


def _take(steps: _LastSteps) -> None:
    for step, items in steps.items():
        step(items)


@transaction.atomic
def _plainly(work: Callable[[], T], commits: bool) -> T:
    with _collecting_last_steps() as steps:
        result = work()
    if commits:
        _take(steps)
    else:
        transaction.set_rollback(True)
    return result


def _staged(work: Callable[[], T], guard: QuerySet[Any], commits: bool) -> T:
    stage, guard_rows = Stage(), guard.order_by("pk").values()
    with stage.opened():
        with stage.writing(), _collecting_last_steps() as steps:
            before = list(guard_rows.all())
            result = work()
            hooks, connection.run_on_commit = connection.run_on_commit, []
        if not commits:
            return result
        try:
            with transaction.atomic():
                if list(guard_rows.all()) != before:
                    raise _TryAgain
                stage.merge()
                _take(steps)
                hooks, connection.run_on_commit = hooks + connection.run_on_commit, []
        except IntegrityError:
            raise _TryAgain from None
    for _, hook, is_robust in hooks:
        transaction.on_commit(hook, robust=is_robust)
    return result


def _time_limit() -> Callable[..., Any]:
    deadline = time.thread_time() + MAX_LOCKED_SECONDS

    def execute_in_time(execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
        if time.thread_time() > deadline and not sql.startswith(("ROLLBACK", "RELEASE")):
            raise _TryAgain
        return execute(sql, *arguments)

    return execute_in_time
