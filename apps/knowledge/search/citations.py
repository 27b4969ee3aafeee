"""Records the passages that each search returned, and collects them for its parent runs."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from django.db.models import Count, Exists, OuterRef

from apps.core.errors import SoitError
from apps.knowledge import disclosures, readers
from apps.knowledge.models import KIND, Citation, Document
from apps.ledger.access.runs import visible_runs
from apps.ledger.commit.commits import Commit
from apps.ledger.decisions import Decisions
from apps.ledger.journal import local_steps
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Run, Step, StepType
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import HALTS, Status
from apps.ledger.storage.content import Contents
from apps.tenancy.actors import Actor

KEY = "cite"
#: Citations are collected from only this many of a run's searches.
MAX_SEARCHES = 50


def record(journal: Journal, results: Sequence[dict[str, Any]]) -> None:
    if KEY in journal.steps:
        return
    places = [{name: one[name] for name in ("document_id", "chunk_id", "page")} for one in results]
    rows = [Citation(run=journal.run, rank=rank, **place) for rank, place in enumerate(places)]
    request: Decisions = {"passages": len(rows)}
    step, commit = (
        local_steps.draft_step(journal, KEY, f"knowledge:{KEY}", request),
        Commit(journal.run, HALTS),
    )
    step.decisions = request
    local_steps.begin(commit, step, request)
    local_steps.end(commit, step, Outcome(places))
    commit.in_transaction_hooks.append(partial(Citation.objects.bulk_create, rows))
    commit.apply()
    # A document may have been given readers since the search, and before these rows could show its use.
    if places:
        restricted = Document.objects.filter(id__in=[one["document_id"] for one in places], restricted=True)
        disclosures.record(journal.run, restricted.values_list("id", flat=True))


def searches_in(run: Run, steps: Sequence[Step]) -> dict[str, str]:
    """Maps step keys to the ids of the run's successful searches, or to its own id if it is a search."""
    if run.mode == KIND:
        return {KEY: run.id} if run.status == Status.SUCCEEDED else {}
    answered = (
        step for step in steps if step.status == Status.SUCCEEDED and step.target.startswith(f"{KIND}:")
    )
    return {step.key: (step.source or step).child_id or "" for step in answered}


def counts_of(search_ids: Collection[str]) -> dict[str, tuple[int, int]]:
    """For each search that reached its `cite` step, the counts of its passages and its citations."""
    if not search_ids:
        return {}
    given = Step.objects.filter(run_id__in=search_ids, key=KEY).values_list("run_id", "decisions")
    cited = dict(Citation.objects.filter(run_id__in=search_ids).values_list("run_id").annotate(Count("id")))
    return {run_id: (decisions["passages"], cited.get(run_id, 0)) for run_id, decisions in given}


def gathered(actor: Actor, run: Run, steps: Sequence[Step]) -> list[dict[str, Any]]:
    """The citations of a run and its descendants, each passage once, from documents that the actor may read.

    Call it only for an actor who may read the run's content.
    """
    ids = list(searches_in(run, steps).values())
    while len(ids) < MAX_SEARCHES and (below := _other_children(steps)):
        answered = Step.objects.filter(run_id__in=below, type=StepType.CHILD, status=Status.SUCCEEDED)
        steps = list(answered.select_related("source").order_by("id"))
        ids += [(step.source or step).child_id or "" for step in steps if step.target.startswith(f"{KIND}:")]
    if not ids:
        return []
    searches = list(visible_runs(actor).filter(id__in=ids[:MAX_SEARCHES]).order_by("id"))
    contents = Contents(searches, [search.output_digest for search in searches])
    results = {search.id: _results_of(search, contents) for search in searches}
    found: dict[str, dict[str, Any]] = {}
    hidden = readers.hidden_from(actor).filter(id=OuterRef("document_id"))
    rows = Citation.objects.filter(~Exists(hidden), run__in=searches)
    for row in rows.select_related("run").order_by("run_id", "rank"):
        shown = results[row.run_id].get(row.rank, {})
        citation = {
            KIND: row.run.name,
            **{name: shown.get(name) for name in ("document", "heading", "text", "score")},
            **{name: getattr(row, name) for name in ("page", "document_id", "chunk_id", "run_id")},
        }
        found.setdefault(row.chunk_id, citation)
    return list(found.values())


def _other_children(steps: Sequence[Step]) -> list[str]:
    others = (
        step for step in steps if step.status == Status.SUCCEEDED and not step.target.startswith(f"{KIND}:")
    )
    return [child_id for step in others if (child_id := (step.source or step).child_id)]


def _results_of(search: Run, contents: Contents) -> dict[int, dict[str, Any]]:
    try:
        return dict(enumerate(contents.value(search.id, search.output_digest)["results"]))
    except SoitError:
        return {}
