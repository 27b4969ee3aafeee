"""Removes the data of withdrawn editions and indexes, in short transactions. Safe to repeat."""

import logging

from django.db import transaction

from apps.core.errors import Code, SoitError
from apps.knowledge import files
from apps.knowledge.models import Chunk, Edition, Index, Vector
from apps.knowledge.search import keywords
from apps.knowledge.stores import store_for
from apps.outbox import backup_guard

logger = logging.getLogger(__name__)

_CHUNKS_AT_ONCE = 100
_VECTORS_AT_ONCE = 1000


def try_to_remove(edition: Edition) -> None:
    """Removes an edition if possible. If an outage or a backup prevents it, the clock does it later."""
    try:
        remove_edition(edition)
    except SoitError as error:
        logger.warning("%s is not wholly removed yet: %s", edition.id, error.message)


def remove_edition(edition: Edition) -> None:
    indexes = list(Index.objects.filter(base_id=edition.base_id))
    while _remove_some(edition, indexes):
        pass
    for index in indexes:
        if (store := store_for(index)) is not None and store.exists():
            store.forget(*edition.span)
    with backup_guard.between_backups() as is_free:
        if not is_free:
            raise SoitError(Code.CONFLICT, "A backup may still need its file.")
    files.remove(edition)
    Edition.objects.filter(id=edition.id).delete()


def remove_index(index: Index) -> None:
    while ids := list(index.vectors.values_list("id", flat=True)[:_VECTORS_AT_ONCE]):
        Vector.objects.filter(id__in=ids).delete()
    if (store := store_for(index)) is not None:
        store.drop()
    Index.objects.filter(id=index.id).delete()


@transaction.atomic
def _remove_some(edition: Edition, indexes: list[Index]) -> bool:
    list(Edition.objects.filter(id=edition.id).select_for_update(no_key=True).values_list("id"))
    remaining = Chunk.objects.filter(number__range=edition.span).order_by("number").defer("sealed")
    if not (chunks := list(remaining[:_CHUNKS_AT_ONCE])):
        return False
    numbers = chunks[0].number, chunks[-1].number
    keywords.remove(edition.base, chunks)
    Vector.objects.filter(index__in=indexes, number__range=numbers).delete()
    Chunk.objects.filter(number__range=numbers).delete()
    return True
