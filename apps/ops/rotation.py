"""Re-encrypts all that is stored under the first key, beside running processes. It may be cut off."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from django.apps import apps
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import models, transaction
from django.db.models import QuerySet

from apps.audit import services as audit
from apps.core.crypto import keyring
from apps.core.errors import Code, SoitError
from apps.core.scope import in_workspace, unscoped
from apps.knowledge.models import Edition, State
from apps.ledger.models import Content
from apps.ledger.storage import files
from apps.observe import heartbeats
from apps.observe.seal import logs

BATCH = 100
MOST_PASSES = 10


@dataclass
class Tally:
    values: int = 0
    files: int = 0
    #: The ids of those that no key opens.
    unopened: set[str] = field(default_factory=set)
    #: The paths of files that rows name, and that storage does not have.
    missing: set[str] = field(default_factory=set)
    #: Found under an old key by the pass under way.
    stale: int = 0


def encrypted_columns() -> list[tuple[type[models.Model], str]]:
    """They are known by their names, and each belongs to its row's id."""
    return [
        (model, column.name)
        for model in apps.get_models()
        for column in model._meta.local_fields
        if isinstance(column, models.BinaryField) and column.name.startswith(("sealed", "ciphertext"))
    ]


def rotate(progress: Callable[[str], None]) -> Tally:
    """Until a whole pass finds nothing, since a row may be busy, or be saved again from memory."""
    tally = Tally()
    for number in range(1, MOST_PASSES + 1):
        _require_agreement()
        tally.stale = 0
        with unscoped():
            for model, column in encrypted_columns():
                _renew_column(model._base_manager.all(), column, tally)
            _renew_files(tally)
        progress(f"Pass {number} found {tally.stale} under an old key.")
        if not tally.stale:
            _record(tally)
            return tally
    raise SoitError(Code.CONFLICT, "Data is still being written under an old key. Keep it, and try again.")


def _require_agreement() -> None:
    if others := [one for one in heartbeats.alive() if one.keys[:1] != keyring.fingerprints()[:1]]:
        raise SoitError(
            Code.CONFLICT,
            f"Another key comes first for these: {', '.join(map(str, others))}. "
            "Restart them with this SOIT_ENCRYPTION_KEYS, and then rotate.",
        )


def _in_batches(rows: QuerySet[Any], *columns: str) -> Iterator[list[tuple[Any, ...]]]:
    after = ""
    while batch := list(rows.filter(pk__gt=after).order_by("pk").values_list("pk", *columns)[:BATCH]):
        yield batch
        after = batch[-1][0]


def _renewed(ciphertext: bytes | None, owner: str, tally: Tally) -> bytes | None:
    try:
        renewed = keyring.renewed(ciphertext, owner=owner) if ciphertext else None
    except keyring.Undecryptable:
        tally.unopened.add(owner)
        return None
    tally.stale += renewed is not None
    return renewed


def _renew_column(rows: QuerySet[Any], column: str, tally: Tally) -> None:
    for batch in _in_batches(rows, column):
        if not (changes := {pk: (old, new) for pk, old in batch if (new := _renewed(old, pk, tally))}):
            continue
        with transaction.atomic():
            # It waits for no lock, so it can be in no deadlock.
            free = rows.filter(pk__in=changes).select_for_update(no_key=True, skip_locked=True)
            for pk in list(free.values_list("pk", flat=True)):
                old, new = changes[pk]
                tally.values += rows.filter(pk=pk, **{column: old}).update(**{column: new})


def _renew_files(tally: Tally) -> None:
    contents = Content.objects.exclude(artifact=None)
    for batch in _in_batches(contents, "artifact__path"):
        for pk, path in batch:
            _renew_file(contents, pk, path, tally)
    editions = Edition.objects.exclude(state=State.GONE).exclude(sha256="")
    for batch in _in_batches(editions, "workspace_id"):
        for pk, workspace_id in batch:
            _renew_file(editions, pk, Edition(id=pk, workspace_id=workspace_id).path, tally)


def _renew_file(kept: QuerySet[Any], pk: str, path: str, tally: Tally) -> None:
    if (stored := files.load(path)) is None and kept.filter(pk=pk).exists():
        tally.missing.add(path)
    if (renewed := _renewed(stored, pk, tally)) is None:
        return
    with files.reaching():
        try:
            default_storage.save(path, ContentFile(renewed))
        finally:
            # It was erased meanwhile, and must not be brought back.
            if not kept.filter(pk=pk).exists():
                default_storage.delete(path)
    tally.files += 1


def _record(tally: Tally) -> None:
    facts = {"values": tally.values, "files": tally.files}
    facts |= {"unopened": len(tally.unopened), "missing": len(tally.missing)}
    with in_workspace(audit.INSTANCE):
        audit.record(audit.OPERATOR, "keys.rotated", logs.present(), facts)
