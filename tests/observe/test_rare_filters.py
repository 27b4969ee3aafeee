"""A list whose filters few runs pass asks the index, and must list what the ledger alone would."""

import random
import threading
from datetime import timedelta
from urllib.parse import urlencode

import pytest
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.ledger import digest_keys
from apps.ledger.models import Run, Step
from apps.observe.index import facts, indexer, postings, search, slowest
from apps.observe.models import IndexedRun, RunIndex, RunPosting
from apps.observe.runs import filters, listing
from apps.observe.runs.candidates import Candidates
from apps.observe.seal import sealer
from tests.observe.test_search import pages_of, postings_of
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.seal import index_all, seal_all


@pytest.fixture(autouse=True)
def as_in_a_large_workspace(monkeypatch):
    monkeypatch.setattr(listing, "_FIRST_TRIED", 0)
    monkeypatch.setattr(search, "FEW", 2)


def candidates(workspace, hidden=(), **parameters):
    with workspace.scope():
        numbers = list(Candidates(RunIndex.objects.get(), parameters, {}, hidden).among())
    return set(IndexedRun.objects.filter(number__in=numbers).values_list("run_id", flat=True))


def start_a_new_block(workspace):
    index_all(workspace)
    with workspace.scope():
        RunIndex.objects.update(size=F("size") + postings.BLOCK)


def test_the_index_proposes_the_runs_that_pass_each_filter_and_no_others(workspace, api, model):
    dev = workspace.member("dev")
    api.post("/groups", {"name": "sales", "members": [dev.email]})
    api.define({"ask": {"type": "agent", "agent": "support", "input": "Hi"}})
    model.will(calls(("refund", {"order": "7"}), ("lookup", {}), ("made_up", {})))
    labelled = api.run(end_user="ann", metadata={"ticket": "12"})
    api.invoke("refund", {})
    start_a_new_block(workspace)
    later = timezone.now().isoformat()
    dev.run()
    api.with_key("run", name="robot").run(tags=["beta"])
    api.flow()
    index_all(workspace)
    with workspace.scope():
        run = Run.objects.get(id=labelled["id"])

    for query in (
        *({"status": "failed"}, {"failed": "true"}, {"failed": "false"}, {"mode": "tool"}, {"name": "flow"}),
        *({"end_user": "ann"}, {"metadata.ticket": "12"}, {"trace_id": run.trace_id}),
        *({"request_id": run.request_id}, {"member": dev.email}, {"group": "sales"}),
        *({"key_id": "robot"}, {"tag": "beta"}, {"subject_id": run.subject_id}, {"agent": "support"}),
        *({"workflow": "flow"}, {"workflow": "flow", "with_children": "true"}),
        *({"agent": "support", "workflow": "flow"}, {"model": "fast"}, {"gate": "any"}, {"gate": "schema"}),
        *({"tool": "refund"}, {"tool": "tool:http:lookup"}, {"tool": "made_up"}),
        *({"tool": "refund", "gate": "schema"}, {"from": later}, {"active_from": later}, {"to": later}),
        {"cost_center": "(unallocated)", "sandbox": "false", "source": "api", "mode": "agent"},
    ):
        with workspace.scope():
            newest = list(
                filters.narrow(Run.objects.all(), query).order_by("-id").values_list("id", flat=True)
            )
        assert candidates(workspace, **query) == set(newest) != set(), query
        assert [run["id"] for run in api.get(f"/runs?{urlencode(query)}")["results"]] == newest, query
    assert candidates(workspace, waiting="true") == candidates(workspace, min_duration_ms="9999999") == set()


def test_the_index_proposes_no_run_of_a_hidden_agent_nor_one_that_it_started(workspace, api):
    api.define({"ask": {"type": "agent", "agent": "support", "input": "Hi"}})
    shown, flow = api.run(), api.flow()
    api.patch("/workflows/flow", {"restricted": True})
    index_all(workspace)

    assert candidates(workspace, hidden=[flow["subject_id"]]) == {shown["id"]}
    for query in ("limit=1", "agent=support", "model=fast&sort=tokens"):
        assert pages_of(workspace.member("dev"), f"/runs?{query}") == [shown["id"]]


def test_the_index_proposes_only_the_runs_whose_call_was_slow(workspace, api, model, monkeypatch):
    monkeypatch.setattr(indexer, "_workspaces_with_backlog", list)
    monkeypatch.setattr(slowest, "KEPT", 2)
    runs = {}
    for seconds in (300, 100, 400, 200):
        model.will(calls(("lookup", {"order": "7"}), ("lookup", {"order": "8"})))
        runs[seconds] = api.run()["id"]
        seal_all(workspace)
        with workspace.scope():
            step = Step.objects.filter(run_id=runs[seconds], target="tool:http:lookup").earliest("id")
            Step.objects.filter(id=step.id).update(created_at=step.ended_at - timedelta(seconds=seconds))
    index_all(workspace)

    assert candidates(workspace, tool="lookup", min_duration_ms="300000") == {runs[300], runs[400]}
    assert candidates(workspace, tool="lookup", min_duration_ms="400001") == set()
    assert candidates(workspace, model="fast", min_duration_ms="100000") == set()
    for least in (0, 100_000, 200_000, 200_001, 400_000, 10**12):
        slow = [run for seconds, run in reversed(runs.items()) if 1000 * seconds >= least]
        assert pages_of(api, f"/runs?tool=lookup&min_duration_ms={least}&limit=1") == slow
        assert api.get(f"/runs?tool=lookup&min_duration_ms={least}&limit=1&total=long")["total"][
            "runs"
        ] == len(slow)


def test_no_slow_run_is_lost_as_runs_are_added_and_removed(workspace, monkeypatch):
    monkeypatch.setattr(slowest, "KEPT", 3)
    chance, kept, first = random.Random(1), {}, 2**60 + postings.BLOCK - 20
    with workspace.scope():
        keys = postings.keys_of(["a call"])
        for number in range(first, first + 40):
            kept[number] = chance.choice([chance.randrange(20), 2**40])
            postings.add({number: keys})
            slowest.add({number: {"a call": kept[number]}})
            for gone in chance.sample(sorted(kept), len(kept) if number == first + 39 else number % 2):
                postings.remove({gone: keys})
                slowest.remove({gone: keys})
                del kept[gone]
            for least in (0, 10, 19, 2**40):
                found = slowest.narrow(postings.Hits.of(range(first, first + 40)), ["a call"], least)
                assert {one for one in kept if kept[one] >= least} <= set(found) <= set(kept)

    assert not RunPosting.objects.filter(block__gte=first // postings.BLOCK).exists()


def test_sqlite_looks_up_each_of_several_terms_without_reading_whole_blocks(workspace):
    if connection.vendor != "sqlite":
        pytest.skip("PostgreSQL plans by its own statistics.")
    with workspace.scope(), connection.cursor() as cursor:
        with CaptureQueriesContext(connection) as queries:
            postings.find(range(245 * postings.BLOCK), [], ["one", "two"])
        cursor.execute(f"EXPLAIN QUERY PLAN {queries[-1]['sql']}")

        assert "block=? AND term=?" in str(cursor.fetchall())


def test_runs_that_the_index_lacks_are_listed_too(workspace, api, model, monkeypatch):
    indexed = api.run(end_user="ann")
    index_all(workspace)
    monkeypatch.setattr(indexer, "_workspaces_with_backlog", list)
    monkeypatch.setattr(sealer, "_workspaces_with_backlog", list)
    sealed = api.run(end_user="ann")
    seal_all(workspace)
    unsealed = api.run(end_user="ann")
    api.apply(rules=[{"name": "ask", "tools": ["tool:http:refund"], "action": "require_approval"}])
    model.will(calls(("refund", {"order": "7"})))
    waiting = api.run(end_user="ann")
    api.run(end_user="bob")

    # With too many for one query, and then with so many that it does without the index.
    for most, few in ((10, 10), (10, 1), (0, 1)):
        monkeypatch.setattr(indexer, "MOST_MISSING", most)
        monkeypatch.setattr(search, "FEW", few)
        expected = [run["id"] for run in (waiting, unsealed, sealed, indexed)]
        assert pages_of(api, "/runs?end_user=ann&limit=1") == expected
        assert pages_of(api, "/runs?waiting=true") == [waiting["id"]]
        assert api.get("/runs?end_user=ann&limit=1&total=long")["total"]["runs"] == 4


def test_a_run_that_ends_late_is_listed_where_it_began(workspace, api, model):
    api.apply(rules=[{"name": "ask", "tools": ["tool:http:refund"], "action": "require_approval"}])
    model.will(calls(("refund", {"order": "7"})))
    runs = [api.run(end_user="ann") for _ in range(4)]
    start_a_new_block(workspace)
    api.post(f"/runs/{runs[0]['id']}/cancel")
    eventually(lambda: api.get(f"/runs/{runs[0]['id']}")["ended_at"])
    index_all(workspace)

    assert pages_of(api, "/runs?end_user=ann&limit=1") == [run["id"] for run in reversed(runs)]


def test_a_sorted_list_finds_runs_that_all_come_late_in_the_order(workspace, api, model):
    runs = {}
    for tokens in (900, 800, 700, 2, 70, 64, 65, 63, 66, 3):
        model.will(says("Done.", usage={"prompt_tokens": tokens - 1, "completion_tokens": 1}))
        runs[tokens] = api.run("Heron", end_user="ann" if tokens < 100 else "bob")["id"]
    index_all(workspace)

    for query in ("end_user=ann&limit=1", "end_user=ann&limit=5", "q=heron&end_user=ann&limit=2"):
        assert pages_of(api, f"/runs?sort=tokens&{query}") == [runs[n] for n in (70, 66, 65, 64, 63, 3, 2)]


@pytest.mark.parametrize("while_it_is_read", [False, True])
def test_an_erasure_takes_a_runs_labels_out_of_the_index(
    workspace, api, model, monkeypatch, while_it_is_read
):
    monkeypatch.setattr(indexer, "_workspaces_with_backlog", list)
    model.will(calls(("made_up", {})))
    run, of_runs = api.run(end_user="ann", metadata={"ticket": "12"})["id"], facts.of_runs

    def erase():
        erasure = api.post("/erasures", {"run_id": run})["id"]
        eventually(lambda: api.get(f"/erasures/{erasure}")["finished_at"])

    def erasing(runs):
        found = of_runs(runs)
        if run in found and threading.current_thread() is tester:
            monkeypatch.setattr(facts, "of_runs", of_runs)
            erase()
        return found

    if while_it_is_read:
        tester = threading.current_thread()
        monkeypatch.setattr(facts, "of_runs", erasing)
    index_all(workspace)
    if not api.get(f"/runs/{run}")["erased_at"]:
        erase()

    for query in ({"end_user": "ann"}, {"metadata.ticket": "12"}, {"tool": "made_up"}):
        assert candidates(workspace, **query) == set()
    with workspace.scope():
        assert slowest._key(facts.call_term(tool="made_up")) not in postings_of(workspace)
    assert candidates(workspace, model="fast", min_duration_ms="0") == {run}
    pseudonym = api.get(f"/runs/{run}")["end_user"]
    assert pages_of(api, f"/runs?{urlencode({'end_user': pseudonym, 'agent': 'support'})}") == [run]


def test_filters_still_find_runs_once_the_key_of_the_digests_is_lost(workspace, api, monkeypatch):
    old = [api.run()["id"] for _ in range(3)]
    index_all(workspace)
    derived = digest_keys.derived
    monkeypatch.setattr(digest_keys, "derived", lambda purpose: derived(f"another {purpose}"))

    assert pages_of(api, "/runs?agent=support&limit=1") == old[::-1]
    new = api.run()["id"]
    index_all(workspace)
    assert pages_of(api, "/runs?status=succeeded&sort=tokens&limit=1") == [new, *old[::-1]]


def test_runs_that_were_indexed_without_their_durations_are_still_found(workspace, api):
    earlier = api.run()["id"]
    index_all(workspace)
    with workspace.scope():
        block = RunIndex.objects.get().numbers.start // postings.BLOCK
    RunPosting.objects.filter(block=block, term__lt=0).delete()
    later = api.run()["id"]
    index_all(workspace)

    for query in ("min_duration_ms=1", "min_duration_ms=0&model=fast"):
        assert pages_of(api, f"/runs?{query}") == [later, earlier]
