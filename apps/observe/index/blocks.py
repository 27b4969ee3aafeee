"""What each block of the index spans, so that a list reads only the blocks that it needs."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from django.db.models import QuerySet

from apps.ledger.models import Run
from apps.observe.index import postings
from apps.observe.models import RunBlock, RunIndex

_SPAN = ("lowest_id", "highest_id", "earliest", "latest", "key_check")


def of(index: RunIndex) -> QuerySet[RunBlock]:
    numbers = index.numbers
    return RunBlock.objects.filter(
        block__range=(numbers.start // postings.BLOCK, numbers.stop // postings.BLOCK)
    )


def key_check() -> int:
    """Tells one digest key from another. A workspace gets a new one if the old one cannot be decrypted."""
    return int.from_bytes(postings.keys_of(["key check"]))


def widen(runs_by_number: Mapping[int, Run]) -> None:
    """Lock the index first."""
    check, spans = key_check(), defaultdict[int, list[tuple[Any, ...]]](list)
    for number, run in runs_by_number.items():
        latest = max(run.created_at, run.ended_at or run.created_at)
        spans[number // postings.BLOCK].append((run.id, run.id, run.created_at, latest, check))
    for block, *span in RunBlock.objects.filter(block__in=list(spans)).values_list("block", *_SPAN):
        spans[block].append(tuple(span))
    rows = []
    for block, its_spans in spans.items():
        lowest, highest, earliest, ends, checks = zip(*its_spans, strict=True)
        rows.append(
            RunBlock(
                block=block,
                lowest_id=min(lowest),
                highest_id=max(highest),
                earliest=min(earliest),
                latest=max(ends),
                key_check=check if set(checks) == {check} else None,
            )
        )
    RunBlock.objects.bulk_create(rows, update_conflicts=True, unique_fields=["block"], update_fields=_SPAN)
