"""Seals queued records. A record enters `Unsealed` in its own commit, so a late commit is not missed."""

import logging
from collections.abc import Collection
from contextlib import suppress

from apps.core.db import outages
from apps.core.scope import in_workspace, unscoped
from apps.observe.costs import sums
from apps.observe.metrics import rollups, run_counts
from apps.observe.models import Leaf, Unsealed
from apps.observe.seal import logs, records

logger = logging.getLogger(__name__)

BATCH = records.AT_ONCE


def seal_due() -> bool:
    """Seals one batch for each workspace, and returns whether more is waiting."""
    has_more = False
    for workspace_id in _workspaces_with_backlog():
        with in_workspace(workspace_id), suppress(logs.SealingStopped):
            try:
                has_more |= _seal_oldest()
            except (logs.SealingStopped, *outages.ERRORS):
                raise
            except Exception:
                # The other workspaces still get their turn.
                logger.exception("Records of %s could not be sealed", workspace_id)
    return has_more


def seal(ids: Collection[str]) -> None:
    """Seals the given records now, skipping any that are not queued."""
    for batch in records.in_batches(sorted(ids)):
        if waiting := list(
            Unsealed.objects.filter(id__among=batch).order_by("id").values_list("id", flat=True)
        ):
            _seal(waiting)


def _seal_oldest() -> bool:
    """Seals one batch, and returns whether it was a full one. Records that must wait block no others."""
    queued, passed = Unsealed.objects.order_by("created_at").values_list("id", flat=True), 0
    while _seal(waiting := list(queued[passed : passed + BATCH])) == BATCH:
        passed += BATCH
    return len(waiting) == BATCH


def _seal(ids: list[str]) -> int:
    """Returns how many records stay queued, because no key decrypts them."""
    # Queued records no longer change, so they are read and hashed before the lock is taken.
    found = records.load(ids)
    if left := {one for one, record in found.items() if not record.is_decrypted}:
        logger.warning("%s is not sealed, since it cannot be decrypted.", min(left))
        ids = [one for one in ids if one not in left]
    counts = run_counts.of_runs([one for one, record in found.items() if record.kind == "run"])
    if undecryptable := [
        one for one, record in found.items() if record.digest and record.run_id and not record.content
    ]:
        logger.warning("%s is sealed without its content, which cannot be decrypted.", undecryptable[0])
    with logs.writing() as writer:
        waiting = Unsealed.objects.filter(id__among=ids)
        # Another sealer may have come first. And only retention writes tombstones, which it seals itself.
        ours = set(waiting.values_list("id", flat=True)) - set(
            Leaf.objects.filter(id__among=ids).values_list("id", flat=True)
        )
        new = [found[one] for one in ids if one in ours and one in found and found[one].kind != "tombstone"]
        waiting.delete()
        if new:
            writer.add(new)
            rollups.add(part for record in new for part in counts.get(record.id, ()))
            sums.add([record.id for record in new if record.id in counts])
    return len(left)


def _workspaces_with_backlog() -> list[str]:
    """Lists the workspaces with unsealed records, in one index lookup each, however long the backlog."""
    found: list[str] = []
    ordered = Unsealed.objects.order_by("workspace_id").values_list("workspace_id", flat=True)
    with unscoped():
        while following := ordered.filter(workspace_id__gt=found[-1] if found else "").first():
            found.append(following)
    return found
