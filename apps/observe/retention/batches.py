"""Splits trees of runs into batches that are small enough for one transaction."""

from collections.abc import Iterator, Sequence

from django.db.models import Count

from apps.ledger.models import Run

#: The most runs in one transaction. A larger tree is never split, and gets a batch of its own.
BATCH = 200


def bounded(root_ids: Sequence[str]) -> Iterator[list[str]]:
    below = dict(
        Run.objects.filter(root_id__in=root_ids).values_list("root_id").annotate(Count("id")).order_by()
    )
    batch, size = list[str](), 0
    for root_id in root_ids:
        if batch and size + 1 + below.get(root_id, 0) > BATCH:
            yield batch
            batch, size = [], 0
        batch.append(root_id)
        size += 1 + below.get(root_id, 0)
    if batch:
        yield batch
