"""The clock's cleanup of knowledge bases. It may take long, so it has a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from django.db import connection
from django.db.models.functions import Now

from apps.core import loop
from apps.core.db import outages
from apps.core.errors import SoitError
from apps.core.scope import in_workspace, unscoped
from apps.knowledge import disclosures, removal
from apps.knowledge.models import Edition, Index, State
from apps.knowledge.search import vectors

logger = logging.getLogger(__name__)

#: How often the vector store is compared with the database, and what failed is tried again.
PERIOD_SECONDS = 60

_sweeper: threading.Thread | None = None
_due = 0.0
_is_resting = False


def sweep_if_due() -> None:
    global _sweeper, _due
    if _sweeper is not None and _sweeper.is_alive():
        return
    is_whole = time.monotonic() >= _due
    with unscoped():
        if not (is_whole or (not _is_resting and Edition.objects.filter(state=State.GONE).exists())):
            return
    _due = time.monotonic() + PERIOD_SECONDS if is_whole else _due
    _sweeper = threading.Thread(target=_sweep_and_close, args=[is_whole], name="sweeper", daemon=True)
    _sweeper.start()


def sweep(*, is_whole: bool = True) -> bool:
    """Removes withdrawn data and, if `is_whole`, copies missing vectors. False if any of that failed."""
    with unscoped():
        editions = list(Edition.objects.filter(state=State.GONE).order_by("id")[:1000])
        old = list(Index.objects.filter(remove_after__lte=Now()))
        kept = list(Index.objects.exclude(state=State.GONE).exclude(dimensions=None)) if is_whole else []
        if is_whole:
            disclosures.remove_unneeded()
    left = _failures(removal.remove_edition, editions) + _failures(removal.remove_index, old)
    return not left + _failures(_copy_missing, kept)


def _sweep_and_close(is_whole: bool) -> None:
    global _is_resting
    _is_resting = True
    try:
        _is_resting = not sweep(is_whole=is_whole)
    except outages.ERRORS as error:
        logger.warning("Knowledge bases are swept later: %s", error)
    finally:
        connection.close()


def _failures(work: Callable[[Any], None], rows: Iterable[Any]) -> int:
    reasons = []
    for row in rows:
        try:
            with in_workspace(row.workspace_id):
                work(row)
        except SoitError as error:
            reasons.append(error.message)
        if loop.stopping.is_set():
            break
    if reasons:
        logger.warning("%d documents or indexes are swept later. %s", len(reasons), reasons[0])
    return len(reasons)


def _copy_missing(index: Index) -> None:
    if (store := vectors.prepared_store(index)) is not None:
        # A run that is under way copies its own.
        for edition in vectors.uncopied_editions(index, store).exclude(run__ended_at=None):
            while not loop.stopping.is_set() and vectors.copy_some(index, store, edition.span):
                pass
