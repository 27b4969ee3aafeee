"""A workspace's commits that are ready at the same time share a transaction.

Each is as durable as if it had gone alone, and its caller goes on only once it is.
"""

from typing import Any

from django.db import transaction

from apps.core.db import statements
from apps.core.db.batcher import Batcher
from apps.core.db.statements import Statement
from apps.core.loop import in_database
from apps.ledger.commit.commits import Commit, closing

# A row that is locked must hold up only the run that it belongs to.
_IMPATIENCE = [Statement("SET LOCAL lock_timeout = '200ms'")]


async def apply(commit: Commit) -> None:
    """As `Commit.apply`."""
    if not (commit.is_batchable and await _gathered(commit, commit.run.workspace_id)):
        await in_database(commit.apply)


async def _apply_all(commits: list[Commit]) -> list[bool]:
    """Whether each has been made. If not, it finds out by itself whether the fault was its own."""
    try:
        if not await statements.try_on_loop(lambda db: _all_of(db, commits), writes=True):
            await in_database(_in_one_transaction, commits)
    except Exception:
        return [False] * len(commits)
    for commit in commits:
        commit.was_made()
    return [True] * len(commits)


@transaction.atomic(savepoint=False)
def _in_one_transaction(commits: list[Commit]) -> None:
    statements.run(_all_of(statements.database(), commits))


def _all_of(db: Any, commits: list[Commit]) -> list[Statement]:
    writes = [statement for commit in commits for statement in commit.batch_statements(db)]
    return [*(_IMPATIENCE if db.vendor == "postgresql" else ()), *writes, *closing(db, commits)]


_gathered = Batcher(_apply_all)
