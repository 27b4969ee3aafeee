"""Advisory locks by name."""

import hashlib
from collections.abc import Iterable
from typing import Any

from apps.core.db import statements
from apps.core.db.statements import Statement


def lock_names(names: Iterable[str]) -> None:
    """Takes advisory locks until the transaction ends, in a fixed order. SQLite serialises writers anyway."""
    if wanted := locking(statements.database(), names):
        statements.run(wanted)


def locking(db: Any, names: Iterable[str]) -> list[Statement]:
    keys = sorted({int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True) for name in names})
    if not keys or db.vendor == "sqlite":
        return []
    return [Statement("SELECT pg_advisory_xact_lock(key) FROM unnest(%s::bigint[]) AS key", [keys])]
