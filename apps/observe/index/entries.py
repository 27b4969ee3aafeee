"""Adds runs to a workspace's index, and takes them out again."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import islice

from django.db.models import QuerySet

from apps.core.data import money
from apps.core.data.terms import terms_in
from apps.core.db.locks import lock_names
from apps.core.scope import current_workspace_id
from apps.ledger.models import CostEntry, Run
from apps.observe.index import postings
from apps.observe.index.texts import RunText
from apps.observe.models import IndexedRun, RunIndex
from apps.observe.runs.totals import TOKENS
from apps.observe.seal.records import in_batches

#: Words in other languages lose only the endings that look English, in a search as in a text.
LANGUAGE = "english"
MOST_TERMS = 10_000
_LARGEST = 2**63 - 1


def owner_term(owner_id: str) -> str:
    """A term for the runs of one principal, agent or workflow. No text has it, since it has a space."""
    return f"of {owner_id}"


def keys_for(run: Run, text: RunText) -> bytes:
    words = dict.fromkeys(terms_in(f"{text.asked}\n{text.answered}\n{text.more}", LANGUAGE))
    owners = map(owner_term, [run.principal_id, *run.lineage.split()])
    return postings.keys_of([*islice(words, MOST_TERMS), *owners]) if words else b""


def own_sums(run_ids: Collection[str]) -> dict[str, Counter[str]]:
    """What each run adds to `RunIndex.sums`."""
    sums = {run_id: Counter(runs=1) for run_id in run_ids}
    for ids in in_batches(list(run_ids)):
        costs = CostEntry.objects.filter(run_id__in=ids).values_list("run_id", "amount", "quantities")
        for run_id, amount, quantities in costs:
            tokens = sum(quantities.get(name, 0) for name in TOKENS)
            sums[run_id].update(cost=_units(amount), unpriced=int(amount is None), tokens=tokens)
    return sums


def childrens_costs(run_ids: Collection[str]) -> dict[str, int]:
    """The cost of the runs that each of these started, at any depth."""
    costs, ancestors = defaultdict[str, int](int), {run_id: [run_id] for run_id in run_ids}
    while ancestors := {
        child: ancestors[parent]
        for ids in in_batches(list(ancestors))
        for child, parent in Run.objects.filter(parent_id__in=ids).values_list("id", "parent_id")
    }:
        for child, sums in own_sums(ancestors).items():
            for run_id in ancestors[child]:
                costs[run_id] += sums["cost"]
    return costs


def entry_for(run: Run, *, keys: bytes, cost: int, tokens: int) -> IndexedRun:
    return IndexedRun(
        run_id=run.id,
        subject_id=run.subject_id,
        keys=keys,
        cost=min(cost, _LARGEST),
        tokens=min(tokens, _LARGEST),
        duration=run.duration_ms or 0,
    )


def locked() -> RunIndex | None:
    """Locks the index until the transaction ends, so that a run cannot be added while it is being erased."""
    lock_names([f"run index of {current_workspace_id()}"])
    return RunIndex.objects.first()


def add(index: RunIndex, entries: Sequence[IndexedRun], sums: dict[str, Counter[str]]) -> None:
    """Adds runs to the locked index, without what was erased since they were read. The caller saves it."""
    runs = Run.objects.filter(id__in=[entry.run_id for entry in entries], indexed=None)
    erased_at, total = dict(runs.values_list("id", "erased_at")), Counter(index.sums)
    entries = [entry for entry in entries if entry.run_id in erased_at]
    for entry in entries:
        entry.number, entry.index_number = index.numbers.stop, index.number
        entry.keys = b"" if erased_at[entry.run_id] else entry.keys
        index.size += 1
        total.update(sums[entry.run_id])
    index.sums = total
    IndexedRun.objects.bulk_create(entries)
    postings.add({entry.number: bytes(entry.keys) for entry in entries})


def erase_words(runs: QuerySet[Run]) -> None:
    """Call it in the transaction that erases the runs' content."""
    locked()
    entries = IndexedRun.objects.filter(run__in=runs).exclude(keys=b"")
    postings.remove({number: bytes(keys) for number, keys in entries.values_list("number", "keys")})
    entries.update(keys=b"")


def subtract(runs: QuerySet[Run]) -> None:
    """Call it in the transaction that removes the runs' records."""
    if (index := locked()) is not None:
        total = Counter(index.sums)
        for sums in own_sums(list(runs.exclude(indexed=None).values_list("id", flat=True))).values():
            total.subtract(sums)
        RunIndex.objects.update(sums=total)


def _units(amount: Decimal | None) -> int:
    return int((amount or Decimal(0)).scaleb(money.PLACES))
