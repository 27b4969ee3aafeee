from collections.abc import Iterator, Sequence

from django.db.models import Count

from apps.ledger.models import Run

#: Of runs in one transaction. A larger tree goes by itself, and whole.
BATCH = 200


def bounded(tops: Sequence[str]) -> Iterator[list[str]]:
    below = dict(Run.objects.filter(root_id__in=tops).values_list("root_id").annotate(Count("id")).order_by())
    batch, size = list[str](), 0
    for top in tops:
        if batch and size + 1 + below.get(top, 0) > BATCH:
            yield batch
            batch, size = [], 0
        batch.append(top)
        size += 1 + below.get(top, 0)
    if batch:
        yield batch
