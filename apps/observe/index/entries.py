"""Adds runs to a workspace's index, and takes them out again."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from itertools import islice

from django.db.models import QuerySet

from apps.core.data import money
from apps.core.data.terms import different_terms_in
from apps.core.db.bulk import insert_all
from apps.core.db.locks import lock_names
from apps.core.scope import current_workspace_id
from apps.ledger.models import CostEntry, Run
from apps.observe.index import blocks, facts, postings, slowest
from apps.observe.index.facts import Facts
from apps.observe.index.texts import RunText
from apps.observe.models import IndexedRun, RunIndex
from apps.observe.runs.totals import TOKENS
from apps.observe.seal.records import in_batches

#: Words in other languages lose only the endings that look English, in a search as in a text.
LANGUAGE = "english"
MOST_TERMS = 10_000
LARGEST = 2**63 - 1


def owner_term(owner_id: str) -> str:
    """A term for the runs of one principal, agent or workflow. No text has it, since it has a space."""
    return f"of {owner_id}"


def keys_for(run: Run, text: RunText) -> bytes:
    # Each is split by itself, so that if there are too many terms, those of the question are kept.
    parts = filter(None, (text.asked, text.answered, text.more))
    words = dict.fromkeys(word for part in parts for word in different_terms_in(part, LANGUAGE))
    owners = map(owner_term, [run.principal_id, *run.lineage.split()])
    return postings.keys_of([*islice(words, MOST_TERMS), *owners]) if words else b""


def own_sums(run_ids: Collection[str]) -> dict[str, Counter[str]]:
    """What each run adds to `RunIndex.sums`."""
    sums = {run_id: Counter(runs=1) for run_id in run_ids}
    for ids in in_batches(list(run_ids)):
        costs = CostEntry.objects.filter(run_id__among=ids).values_list("run_id", "amount", "quantities")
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
        for child, parent in Run.objects.filter(parent_id__among=ids).values_list("id", "parent_id")
    }:
        for child, sums in own_sums(ancestors).items():
            for run_id in ancestors[child]:
                costs[run_id] += sums["cost"]
    return costs


def entry_for(run: Run, *, keys: bytes, its_facts: Iterable[str], cost: int, tokens: int) -> IndexedRun:
    entry = IndexedRun(
        run_id=run.id,
        subject_id=run.subject_id,
        keys=keys,
        cost=min(cost, LARGEST),
        tokens=min(tokens, LARGEST),
        duration=run.duration_ms or 0,
    )
    entry.fact_keys = _fact_keys(entry, its_facts)
    return entry


def locked() -> RunIndex | None:
    """Locks the index until the transaction ends, so that a run cannot be added while it is being erased."""
    lock_names([f"run index of {current_workspace_id()}"])
    return RunIndex.objects.first()


def add(
    index: RunIndex, new: Mapping[Run, IndexedRun], *, sums: dict[str, Counter[str]], found: dict[str, Facts]
) -> None:
    """Adds runs to the locked index, without what was erased since they were read. The caller saves it."""
    runs = Run.objects.filter(id__among=[run.id for run in new], indexed=None)
    erasures = {one: times for one, *times in runs.values_list("id", "erased_at", "labels_erased_at")}
    new, total = {run: entry for run, entry in new.items() if run.id in erasures}, Counter(index.sums)
    for entry in new.values():
        entry.number, entry.index_number = index.numbers.stop, index.number
        entry.keys = b"" if any(erasures[entry.run_id]) else entry.keys
        index.size += 1
        total.update(sums[entry.run_id])
    index.sums = total
    found = found | _read_facts_again([entry for entry in new.values() if erasures[entry.run_id][1]])
    insert_all(list(new.values()))
    postings.add({entry.number: bytes(entry.keys) + bytes(entry.fact_keys) for entry in new.values()})
    _add_durations(new.values(), found)
    if new:
        blocks.widen({entry.number: run for run, entry in new.items()})


def erase_words(runs: QuerySet[Run]) -> None:
    """Call it in the transaction that erases the runs' content."""
    locked()
    entries = IndexedRun.objects.filter(run__in=runs).exclude(keys=b"")
    postings.remove({number: bytes(keys) for number, keys in entries.values_list("number", "keys")})
    entries.update(keys=b"")


def erase_labels(runs: QuerySet[Run]) -> None:
    """Call it in the transaction that erases the runs' labels, once they are gone."""
    locked()
    entries = list(IndexedRun.objects.filter(run__in=runs).defer("keys"))
    _remove_facts({entry.number: bytes(entry.fact_keys) for entry in entries})
    found = _read_facts_again(entries)
    postings.add({entry.number: bytes(entry.fact_keys) for entry in entries})
    _add_durations(entries, found)
    IndexedRun.objects.bulk_update(entries, ["fact_keys"], batch_size=50)


def subtract(runs: QuerySet[Run]) -> None:
    """Call it in the transaction that removes the runs' records."""
    if (index := locked()) is not None:
        total = Counter(index.sums)
        for sums in own_sums(list(runs.exclude(indexed=None).values_list("id", flat=True))).values():
            total.subtract(sums)
        RunIndex.objects.update(sums=total)
        entries = IndexedRun.objects.filter(run__in=runs).values_list("number", "fact_keys")
        _remove_facts({number: bytes(keys) for number, keys in entries})


def _add_durations(entries: Iterable[IndexedRun], found: Mapping[str, Facts]) -> None:
    slowest.add(
        {
            entry.number: {term: took for term, took in found[entry.run_id].items() if took is not None}
            for entry in entries
        }
    )


def _remove_facts(keys_by_number: Mapping[int, bytes]) -> None:
    postings.remove(keys_by_number)
    slowest.remove(keys_by_number)


def _fact_keys(entry: IndexedRun, its_facts: Iterable[str]) -> bytes:
    return postings.keys_of([*its_facts, *facts.of_entry(entry)])


def _read_facts_again(entries: Collection[IndexedRun]) -> dict[str, Facts]:
    runs = Run.objects.filter(id__in=[entry.run_id for entry in entries]).only(*facts.COLUMNS)
    found = facts.of_runs(runs)
    for entry in entries:
        entry.fact_keys = _fact_keys(entry, found.setdefault(entry.run_id, {}))
    return found


def _units(amount: Decimal | None) -> int:
    return int((amount or Decimal(0)).scaleb(money.PLACES))
