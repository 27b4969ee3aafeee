"""Batches a workspace's commits that are ready at the same time into one transaction.

Each is as durable as if applied alone, and its caller continues only once it is committed.
"""

from typing import Any

from django.db import transaction

from apps.core.db import statements
from apps.core.db.batcher import Batcher
from apps.core.db.leases import LeaseLost
from apps.core.db.statements import Statement
from apps.core.loop import in_database
from apps.core.telemetry.fallbacks import note_fallback
from apps.ledger.commit.checks import CheckFailed
from apps.ledger.commit.commits import Commit, closing
from apps.ledger.statuses import Halted

# One locked row must not delay the batch's other runs, so time out and apply each commit alone.
_SHORT_LOCK_TIMEOUT = [Statement("SET LOCAL lock_timeout = '200ms'")]
_LOCK_NOT_AVAILABLE = "55P03"
# Two calls with one idempotency key race to create their run.
_UNIQUE_VIOLATION = "23505"


async def apply(commit: Commit) -> None:
    """Like `Commit.apply`, but shares a transaction with other commits when it can."""
    if not (commit.is_batchable and await _batcher(commit, commit.run.workspace_id)):
        await in_database(commit.apply)


async def _apply_all(commits: list[Commit]) -> list[bool]:
    """Applies the commits in one transaction, and returns for each whether it was committed.

    After a failure each is applied alone, which shows whose fault it was.
    """
    try:
        if not await statements.try_on_loop(lambda db: _statements_of(db, commits), writes=True):
            await in_database(_in_one_transaction, commits)
    except Exception as error:
        note_fallback("commit_batch", error, is_expected=_is_expected(error))
        return [False] * len(commits)
    for commit in commits:
        commit.was_made()
    return [True] * len(commits)


def _is_expected(error: Exception) -> bool:
    """Whether a healthy instance meets this error: a refusal, a race, or a row that another has locked."""
    sqlstate = getattr(error.__cause__ or error, "sqlstate", None)
    sqlite_error = getattr(error.__cause__, "sqlite_errorname", None)
    return (
        isinstance(error, CheckFailed | LeaseLost | Halted)
        or sqlstate in (_LOCK_NOT_AVAILABLE, _UNIQUE_VIOLATION)
        or sqlite_error == "SQLITE_CONSTRAINT_UNIQUE"
    )


@transaction.atomic(savepoint=False)
def _in_one_transaction(commits: list[Commit]) -> None:
    statements.run(_statements_of(statements.database(), commits))


def _statements_of(db: Any, commits: list[Commit]) -> list[Statement]:
    writes = [statement for commit in commits for statement in commit.batch_statements(db)]
    return [*(_SHORT_LOCK_TIMEOUT if db.vendor == "postgresql" else ()), *writes, *closing(db, commits)]


_batcher = Batcher(_apply_all)
