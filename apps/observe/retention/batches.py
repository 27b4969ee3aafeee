"""Splits trees of runs into batches that are small enough for one transaction."""

from collections.abc import Iterator, Sequence

from django.db.models import Count, Sum
from django.db.models.functions import Coalesce, Length

from apps.observe.index.postings import KEY_BYTES
from apps.observe.retention.still_needed import runs_of

#: The most runs in one transaction. A larger tree is never split, and gets a batch of its own.
BATCH = 200
#: A run counts once more for each 200 terms that it has in the search index.
_KEY_BYTES_LIKE_A_RUN = 200 * KEY_BYTES


def bounded(root_ids: Sequence[str]) -> Iterator[list[str]]:
    trees = runs_of(root_ids).values_list(Coalesce("root_id", "id"))
    rows = trees.annotate(Count("id"), keys=Sum(Length("indexed__keys"), default=0)).order_by()
    sizes = {root_id: runs + keys // _KEY_BYTES_LIKE_A_RUN for root_id, runs, keys in rows}
    batch, size = list[str](), 0
    for root_id in root_ids:
        if batch and size + sizes.get(root_id, 1) > BATCH:
            yield batch
            batch, size = [], 0
        batch.append(root_id)
        size += sizes.get(root_id, 1)
    if batch:
        yield batch
