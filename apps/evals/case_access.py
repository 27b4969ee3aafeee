"""Who may read a case that was made from a run: whoever may read all that it copied from that run."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

from apps.core.data.text import storable
from apps.core.errors import Invalid, SoitError
from apps.evals import earlier_turns, facts
from apps.evals.recordings import recording_of
from apps.ledger.access import rights
from apps.ledger.access.runs import readable_runs, unreadable_below
from apps.ledger.models import Run
from apps.ledger.storage.content import Contents
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

Case = dict[str, Any]

WITHHELD = "This case was made from a run that you may not read. An admin or an owner can read and change it."


def public_name(source_run_id: str) -> str:
    """A case is named after its input unless it is given a name, so its own name may be content."""
    return f"Case from {source_run_id}"


def public_names(cases: Sequence[Case]) -> list[str]:
    """The names by which everyone who can read the suite knows its cases."""
    names, counts = [], Counter[str]()
    for case in cases:
        name = public_name(source) if (source := case.get("source_run_id")) else case["name"]
        counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name} {counts[name]}")
    return names


def readable_sources(actor: Actor, run_ids: set[str]) -> tuple[set[str], set[str]]:
    """Returns the runs that the actor may read, and those of them with a descendant that they may not."""
    if not run_ids or (actor.can(Action.AUDIT) and not rights.hidden_from(actor)):
        return run_ids, set()
    readable = set(readable_runs(actor).filter(id__in=run_ids).values_list("id", flat=True))
    return readable, set(unreadable_below(actor, readable).values_list("root_id", flat=True))


def may_read(actor: Actor, cases: Sequence[Case]) -> list[bool]:
    sources = [case.get("source_run_id", "") for case in cases]
    readable, in_part = readable_sources(actor, set(sources) - {""})
    return [
        not source or (source in readable and (source not in in_part or _has_nothing_hidden(actor, case)))
        for source, case in zip(sources, cases, strict=True)
    ]


def as_seen_by(actor: Actor, cases: Sequence[Case]) -> list[Case]:
    """Replaces each case that the actor may not read with a stand-in, which `restored` turns back."""
    return [
        case if is_readable else {"name": name, "source_run_id": case["source_run_id"], "withheld": True}
        for case, name, is_readable in zip(cases, public_names(cases), may_read(actor, cases), strict=True)
    ]


def restored(stored: Sequence[Case], given: list[Any]) -> list[Any]:
    """Puts the stored cases in the place of their stand-ins, each once, so that no error quotes a name."""
    by_name = dict(zip(public_names(stored), stored, strict=True))
    cases = []
    for index, case in enumerate(given):
        if not (isinstance(case, dict) and case.get("withheld")):
            cases.append(case)
        elif case.keys() - {"name", "source_run_id", "withheld"} or str(case.get("name")) not in by_name:
            message = "A withheld case can only be kept as it is, once, in its own suite, or be left out."
            raise Invalid({f"cases[{index}].withheld": message})
        else:
            cases.append(by_name.pop(case["name"]))
    return cases


def with_sources(actor: Actor, stored: Sequence[Case], given: list[Any]) -> list[Any]:
    """Keeps each case tied to the run that it was made from, and refuses one that copied an erased run."""
    readable = compress(stored, may_read(actor, stored))
    sources = {case["name"]: source for case in readable if (source := case.get("source_run_id"))}
    cases = [dict(case) if isinstance(case, dict) else case for case in given]
    places = {}
    for index, case in enumerate(cases):
        if isinstance(case, dict) and (
            source := case.get("source_run_id") or sources.get(str(case.get("name")))
        ):
            case["source_run_id"], places[storable(str(source))] = source, index
    if (
        erased := Run.objects.filter(id__in=places)
        .exclude(labels_erased_at=None)
        .values_list("id", flat=True)
    ):
        message = "The run that this case was made from has been erased. Remove the case."
        raise Invalid({f"cases[{places[run_id]}].source_run_id": message for run_id in erased})
    continuing = {
        storable(str(case["source_run_id"])): index
        for index, case in enumerate(cases)
        if isinstance(case, dict) and case.get("source_run_id") and case.get("earlier")
    }
    if lacking := earlier_turns.with_an_erased_turn(continuing):
        message = "An earlier turn of this case's conversation has been erased. Remove its earlier turns."
        raise Invalid({f"cases[{continuing[run_id]}].earlier": message for run_id in lacking})
    return cases


def _has_nothing_hidden(actor: Actor, case: Case) -> bool:
    """Whether the case has only what the actor sees of its run, which started a run that they do not see."""
    family = facts.family_of(Run.objects.get(id=case["source_run_id"]))
    shown = list(readable_runs(actor).filter(id__in=[run.id for run in family]))
    steps = facts.steps_of(shown)
    hidden_refs = {step.target for step in facts.steps_of(family)} - {step.target for step in steps}
    named = " ".join([*case.get("expect", ()), *map(json.dumps, case.get("may_fail", ()))])
    if any(json.dumps(ref) in named for ref in hidden_refs):
        return False
    try:
        contents = Contents(shown)
        own = [recording_of(step, contents) for step in steps] if case.get("recorded") else []
    except SoitError:
        return False
    return all(recording in own for recording in case.get("recorded", ()))
