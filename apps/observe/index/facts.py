"""The terms by which filters and sorts find a run. No text has them, since each has a space."""

import json
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import Any

from apps.core.crypto.fields import Undecrypted
from apps.ledger.models import Run, Step
from apps.observe.models import IndexedRun

#: A run has a term for its value in each of these.
SINGLE = (
    *("status", "mode", "name", "origin", "sandbox", "door", "subject_id", "principal", "principal_id"),
    *("key_line", "cost_center", "end_user", "trace_id", "request_id"),
)
#: The columns of a run that are read here.
COLUMNS = (*SINGLE, "lineage", "groups", "tags", "metadata", "created_at", "ended_at")
#: The run had a label that no key decrypted, so it may pass any filter on labels.
UNREAD_LABEL = "unread label"
ANY_GATE = "any"
#: A value's magnitude is its length in bits, which takes this many bits to write.
MAGNITUDE_BITS = 6

#: A run's terms. That of its status has the run's milliseconds, and that of a call has the slowest call's.
Facts = dict[str, int | None]


def term(name: str, value: Any) -> str:
    return f"{name} is {value}"


def label_term(key: str, value: str) -> str:
    return term("metadata", json.dumps([key, value]))


def call_term(*, model: str = "", tool: str = "", gate: str = "") -> str:
    """A tool goes by the end of its ref, in any case, since a filter may give no more."""
    return term("call", f"{model}/{tool.rpartition(':')[2].lower()}/{gate}")


def magnitude_term(sort: str, bit: int) -> str:
    return term(f"magnitude of {sort}", bit)


def of_runs(runs: Collection[Run]) -> dict[str, Facts]:
    """Their facts, by id."""
    found: dict[str, Facts] = {
        run.id: {**dict.fromkeys(_of_columns(run)), term("status", run.status): run.duration_ms or 0}
        for run in runs
    }
    steps = Step.objects.filter(run_id__among=list(found))
    for run_id, target, gate, call_id, began, ended in steps.values_list(
        "run_id", "target", "refused_at", "tool_call__id", "created_at", "ended_at"
    ):
        its_facts, took = found[run_id], ((ended or began) - began) // timedelta(milliseconds=1)
        if isinstance(target, Undecrypted):
            its_facts[UNREAD_LABEL] = None
        for one in _of_step(target, gate, is_a_tool_call=bool(call_id)):
            its_facts[one] = max(its_facts.get(one) or 0, took)
    return found


def of_entry(entry: IndexedRun) -> Iterator[str]:
    """A term for each bit that is set in the magnitude of its cost, its duration and its tokens."""
    for sort in IndexedRun.SORTS:
        magnitude = max(getattr(entry, sort), 0).bit_length()
        yield from (magnitude_term(sort, bit) for bit in range(MAGNITUDE_BITS) if magnitude >> bit & 1)


def _of_columns(run: Run) -> Iterator[str]:
    yield from (term(column, getattr(run, column)) for column in SINGLE)
    for column, values in (("lineage", run.lineage.split()), ("groups", run.groups), ("tags", run.tags)):
        yield from (term(column, value) for value in values)
    yield from (label_term(*label) for label in (run.metadata or {}).items())
    if isinstance(run.end_user, Undecrypted) or isinstance(run.metadata, Undecrypted):
        yield UNREAD_LABEL


def _of_step(target: str, refused_at: str, *, is_a_tool_call: bool) -> Iterator[str]:
    for gate in ("", refused_at, ANY_GATE) if refused_at else ("",):
        if gate:
            yield call_term(gate=gate)
        if target.startswith("model:"):
            yield call_term(model=target.removeprefix("model:"), gate=gate)
        if is_a_tool_call:
            yield call_term(tool=target, gate=gate)
