"""Searching, sorting and adding up runs."""

import csv
import io
from contextlib import nullcontext
from datetime import timedelta
from decimal import Decimal
from urllib.parse import quote

import pytest
from django.db import transaction
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from apps.core.data.terms import different_terms_in, terms_in, terms_to_find
from apps.ledger.models import Run
from apps.observe.index import entries, indexer, postings, search, texts
from apps.observe.models import IndexedRun, Retention, RunIndex, RunPosting
from apps.observe.retention import sweeper
from apps.observe.runs import filters, listing
from apps.observe.seal import logs, sealer
from tests.support import openai
from tests.support.network import eventually
from tests.support.openai import says
from tests.support.seal import index_all
from tests.support.workspaces import Workspace


def found(api, words, more=""):
    return [run["id"] for run in api.get(f"/runs?q={quote(words)}{more}")["results"]]


def pages_of(api, path):
    ids = []
    while path:
        page = api.get(path)
        ids, path = ids + [run["id"] for run in page["results"]], page["next"]
    return ids


def postings_of(workspace):
    with workspace.scope():
        numbers = RunIndex.objects.get().numbers
    blocks = (numbers.start // postings.BLOCK, numbers.stop // postings.BLOCK)
    return {row.term: bytes(row.positions) for row in RunPosting.objects.filter(block__range=blocks)}


def words_of(workspace):
    """The postings, without those that are only for filters and sorts."""
    with workspace.scope():
        keys = IndexedRun.objects.filter(run__in=Run.objects.all()).values_list("fact_keys", flat=True)
        of_facts = {term for one in keys for term in postings._split(bytes(one))}
    return {term: data for term, data in postings_of(workspace).items() if not {term, ~term} & of_facts}


def call(api, route, **body):
    api.post(f"{api.url}/v1/{route}", {"model": "fast", **body})
    return api.get("/runs?limit=1")["results"][0]["id"]


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize(
    ("text", "words", "matches"),
    [
        ("Refunds were delayed", "delay REFUND", True),
        ("Refunds were delayed", "refund invoice", False),
        ("Un café à Zürich", "cafe zurich", True),
        ("Un cafe a Zurich", "café Zürich", True),
        ("我想申请退款", "申请退款", True),
        ("我想申请退款", "款", True),
        ("我想申请退款", "退货", False),
        ("订单A-1001在哪里", "a-1001", True),
        ("Order ORD-2024-77", "ord202477", True),
        ("Order ORD-2024-77", "77", True),
        ("Order B-1001 is a problem", "A-1001", False),
        ("a follow up", "follow-up", True),
        ("written in C", "C++", False),
        ("Write to ann@example.com", "ann@example.com", True),
    ],
)
def test_a_text_matches_if_it_has_every_word(text, words, matches):
    assert (set(terms_to_find(words, "english")) <= set(terms_in(text, "english"))) == matches


@given(st.text())
def test_any_text_finds_itself(text):
    assert set(terms_to_find(text, "english")) <= set(terms_in(text, "english"))


@given(
    st.lists(st.sampled_from([*"aCs19'-,+#_ \n\x1c\xa0é\u0301\u2019退ß", "000", "Running"]) | st.characters())
)
def test_the_quick_way_finds_the_same_terms(pieces):
    text = "".join(pieces * 2)

    assert sorted(different_terms_in(text, "english")) == sorted(set(terms_in(text, "english")))


def test_a_question_in_any_script_is_indexed_before_an_answer_with_too_many_terms(workspace, monkeypatch):
    monkeypatch.setattr(entries, "MOST_TERMS", 4)
    run, question = Run(principal_id="usr_1"), "退款 Müller"

    with workspace.scope():
        alone = entries.keys_for(run, texts.RunText(asked=question))
        assert entries.keys_for(run, texts.RunText(asked=question, answered="1 2 3 4 5")) == alone


def test_postings_agree_with_plain_sets_across_blocks_and_both_encodings(workspace):
    numbers = range(2**62, 2**62 + 2 * postings.BLOCK + 100)
    having = {n: {f"by{by}" for by in (2, 3, 15, 17, 5000) if n % by == 0} for n in numbers}

    def check():
        for words in (["by2"], ["by15"], ["by17"], ["by2", "by3"], ["by5000", "by2"], ["by2", "none"]):
            hits = postings.find(numbers, words)
            expected = [n for n in reversed(having) if having[n].issuperset(words)]
            assert (list(hits), len(hits)) == (expected, len(expected))
            assert list(hits.below(numbers[5000])) == [n for n in expected if n < numbers[5000]]

    with workspace.scope(), transaction.atomic():
        keys = {n: postings.keys_of(terms) for n, terms in having.items()}
        for start in range(0, len(numbers), 700):
            postings.add({n: keys[n] for n in numbers[start : start + 700]})
        check()
        postings.remove({n: keys[n] for n in numbers[100:5000] if having.pop(n)})
        check()
        postings.remove({n: keys[n] for n in having})
        assert not RunPosting.objects.filter(block__gte=numbers.start // postings.BLOCK).exists()


def test_the_clock_indexes_what_agents_and_workflows_were_asked_and_answered(api, model):
    model.will(says("It left Lyon."), says("A heron."))
    run = api.run("Where is order A-1001? password=swordfish")["id"]
    api.define({"ask": {"type": "llm", "model": "fast", "prompt": "Name a bird"}}, output="finished")
    flow = api.flow({"customer": {"number": 90210}, "token": "marlin"})["id"]

    assert eventually(lambda: found(api, "90210")) == found(api, "heron finished") == [flow]
    assert found(api, "a-1001 LYON orders") == [run]
    for words in ("Lyon heron", "swordfish", "marlin", "bird"):
        assert found(api, words) == []
    assert api.refused("GET", "/runs?q=%3F!")["details"]["field"] == "q"
    assert len(found(api, " ")) == 2


@pytest.mark.parametrize(
    ("route", "field", "more"),
    [
        ("chat/completions", "messages", {}),
        ("messages", "messages", {"max_tokens": 9}),
        ("responses", "input", {}),
    ],
)
def test_a_turn_is_found_only_by_what_is_new_in_it(workspace, api, model, route, field, more):
    model.will(*map(openai.whole, ("Walrus", "Narwhal", "Puffin", "Orca")))
    history = [{"role": "system", "content": "Secretive"}] if route != "messages" else []
    turns = []
    for asked, answer in (("Apple", "Walrus"), ("Banana", "Narwhal"), ("Apple", "Puffin")):
        history.append(user(asked))
        turns.append(call(api, route, **{field: history}, **more))
        history.append({"role": "assistant", "content": answer})
    unseen = [user("Cherry"), {"role": "assistant", "content": "Otter"}, user("Damson")]
    brought = call(api, route, **{field: unseen}, **more)
    index_all(workspace)

    assert found(api, "apple") == [turns[2], turns[0]]
    assert found(api, "walrus") == [turns[0]]
    assert found(api, "banana narwhal") == [turns[1]]
    assert found(api, "cherry otter damson orca") == [brought]
    assert found(api, "secretive") == []


def test_a_turn_that_starts_its_answer_as_the_last_one_did_is_found(workspace, api, model):
    model.default = openai.whole("Walrus")
    start, thread = {"role": "assistant", "content": "Answer:"}, {"X-Soit-Thread": "fruit"}
    first = [user("Apple")]
    second = [*first, {"role": "assistant", "content": "Answer: Walrus"}, user("Banana")]
    for history in (first, second):
        body = {"model": "fast", "messages": [*history, start]}
        api.post(f"{api.url}/v1/chat/completions", body, headers=thread)
    index_all(workspace)

    assert found(api, "banana") == [api.get("/runs")["results"][0]["id"]]
    assert len(found(api, "apple")) == 1


def test_what_is_redacted_in_one_of_several_blocks_is_neither_found_nor_shown(workspace, api, model):
    model.default = openai.whole("Ibis")
    blocks = [{"type": "text", "text": text} for text in ('{"credential": {"value": "marlin"}}', "Quince")]
    run = call(api, "chat/completions", messages=[user(blocks)])
    index_all(workspace)

    assert (found(api, "quince"), found(api, "marlin")) == ([run], [])
    for path in ("/console/runs/", f"/console/runs/{run}/"):
        page = api.pages.get(path).text
        assert ("Quince" in page, "marlin" in page) == (True, False)


def test_other_shapes_of_a_model_call_are_found(workspace, api, model):
    model.default = lambda request: says("Ibis") if request.json.get("stream") else openai.whole("Ibis")
    plain = call(api, "responses", input="Quince")
    api.ask("fast", messages=[user("Medlar")])
    huge = call(
        api, "chat/completions", messages=[user(f"Start {'filler ' * 30_000} buried {'pad ' * 9000} end")]
    )
    index_all(workspace)

    assert (found(api, "quince ibis"), len(found(api, "medlar ibis"))) == ([plain], 1)
    assert (found(api, "start end"), found(api, "buried")) == ([huge], [])


@pytest.mark.parametrize("narrows_by_owner", [True, False])
def test_a_run_that_the_reader_may_not_read_neither_matches_nor_counts(
    server, workspace, api, monkeypatch, narrows_by_owner
):
    if not narrows_by_owner:
        find = postings.find
        monkeypatch.setattr(postings, "find", lambda numbers, terms, _: find(numbers, terms))
    dev, debugger, viewer, auditor = map(workspace.member, ("dev", "dev", "viewer", "auditor"))
    api.apply(grants=[{"agent": "support", "member": debugger.email, "permission": "debug"}])
    theirs, withheld, own = (one.run("Merger plans")["id"] for one in (api, dev, dev))
    narrow_key, stranger = dev.with_key("run"), Workspace(server).owner
    keyed = narrow_key.run("Merger plans")["id"]
    index_all(workspace)
    with workspace.scope():
        Run.objects.filter(id=withheld).update(is_withheld=True)

    for reader, expected in (
        (auditor, [keyed, own, withheld, theirs]),
        (debugger, [keyed, own, theirs]),
        (dev, [keyed, own]),
        (narrow_key, [keyed]),
        (viewer, []),
        (stranger, []),
    ):
        for sort in listing.SORTS:
            assert sorted(pages_of(reader, f"/runs?q=merger&limit=1&sort={sort}")) == sorted(expected)
        assert reader.get("/runs?q=merger&limit=1&total=quick")["total"]["runs"] == len(expected)
    assert "Merger" not in viewer.pages.get("/console/runs/").text
    assert "No run matches" in viewer.pages.get("/console/runs/?q=merger").text


def test_a_search_of_other_peoples_content_is_audited_without_its_words(workspace, api):
    dev, auditor = workspace.member("dev"), workspace.member("auditor")

    for reader in (dev, auditor):
        reader.get("/runs?q=merger&status=failed")
        reader.get("/runs?sort=cost")

    [event] = api.all("/audit-events?action=content.searched")
    assert (event["actor"], event["details"]) == (auditor.email, {"filters": {"status": "failed"}})


def test_an_erasure_leaves_the_index_as_if_the_run_had_said_nothing(workspace, api):
    kept = api.run("Shared words")["id"]
    index_all(workspace)
    before, erased = words_of(workspace), api.run("Shared diagnosis")["id"]
    index_all(workspace)
    assert found(api, "shared") == [erased, kept]

    api.post("/erasures", {"run_id": erased})
    eventually(lambda: api.get(f"/runs/{erased}")["erased_at"])

    assert (found(api, "shared"), words_of(workspace)) == ([kept], before)
    assert IndexedRun.objects.get(run_id=erased).keys == b""
    assert erased in pages_of(api, "/runs?sort=cost")


def test_a_run_that_is_erased_while_it_is_being_read_stays_out(workspace, api, monkeypatch):
    keys_for = entries.keys_for

    def erasing(run, said):
        if run.workspace_id == workspace.id:
            list(sweeper.erase_due(Retention(content_days=1), timezone.now() + timedelta(days=2)))
        return keys_for(run, said)

    monkeypatch.setattr(entries, "keys_for", erasing)
    run = api.run("Diagnosis")
    index_all(workspace)

    assert api.get(f"/runs/{run['id']}")["erased_at"]
    assert words_of(workspace) == {}


def test_retention_takes_runs_out_of_the_index_and_its_sums(workspace, api):
    run = api.run("Diagnosis")["id"]
    index_all(workspace)

    with workspace.scope():
        assert RunIndex.objects.get().sums["tokens"] > 0
        list(sweeper.remove_due(Retention(records_days=30), timezone.now() + timedelta(days=31)))
        assert not any(RunIndex.objects.get().sums.values())

    assert (postings_of(workspace), IndexedRun.objects.filter(run_id=run).exists()) == ({}, False)


def test_a_content_free_workspace_has_no_words_indexed(workspace, api):
    api.apply(retention={"content_free": True, "grace_seconds": 3600})
    run = api.run("Diagnosis")["id"]
    index_all(workspace)

    assert (words_of(workspace), pages_of(api, "/runs?sort=cost")) == ({}, [run])
    assert "keeps no content" in api.pages.get("/console/runs/?q=diagnosis").text


def test_stored_runs_are_caught_up_with_across_logs_and_the_list_says_so(workspace, api, monkeypatch):
    monkeypatch.setattr(indexer, "_workspaces_with_backlog", list)
    monkeypatch.setattr(indexer, "_USUAL_BACKLOG", 0)
    monkeypatch.setattr(indexer, "MOST_TERMS", 1)
    old = [api.run("Stored")["id"] for _ in range(3)]
    with workspace.scope():
        sealer.seal(old)
        logs.restart()
    new = api.run("Stored")["id"]

    assert api.get("/runs?q=stored") == {"results": [], "next": None, "is_catching_up": True}
    assert "still being added" in api.pages.get("/console/runs/?sort=cost").text
    index_all(workspace)
    assert found(api, "stored") == [new, *reversed(old)]


def test_a_run_that_cannot_be_read_holds_up_no_other(workspace, api, monkeypatch):
    of = texts.Texts.of
    monkeypatch.setattr(
        texts.Texts, "of", lambda self, run: 1 / 0 if run.input_summary == "Odd" else of(self, run)
    )
    _, later = api.run("Odd"), api.run("Even")
    index_all(workspace)

    assert found(api, "even") == [later["id"]]


def test_each_tenant_gets_one_batch_a_turn_however_many_workspaces_it_has(monkeypatch):
    served = []
    monkeypatch.setattr(indexer, "_workspaces_with_backlog", lambda: [["a1", "a2", "a3"], ["b"]])
    monkeypatch.setattr(indexer, "in_workspace", lambda one: served.append(one) or nullcontext())
    monkeypatch.setattr(indexer, "index_batch", lambda: True)

    assert all(indexer.index_due() for _ in range(3))
    assert sorted(served) == ["a1", "a2", "a3", "b", "b", "b"]


@pytest.fixture
def priced(workspace, api, model):
    """Five runs, oldest first. Two of them cost the same."""
    api.patch("/models/fast", {"price": {"input": 1, "output": 10}})
    runs = []
    for word, tokens_in, out in (
        ("odd", 100, 50),
        ("even", 900, 1),
        ("odd", 10, 200),
        ("even", 100, 50),
        ("odd", 1, 1),
    ):
        model.will(says("Done.", usage={"prompt_tokens": tokens_in, "completion_tokens": out}))
        runs.append(api.run(f"All {word}", end_user=word))
    index_all(workspace)
    return runs


@pytest.mark.parametrize("few", [search.FEW, 1])
def test_every_order_pages_through_each_run_once_with_any_search(api, priced, monkeypatch, few):
    monkeypatch.setattr(search, "FEW", few)
    monkeypatch.setattr(search, "_MOST_TRIED", few)
    monkeypatch.setattr(listing, "_FIRST_TRIED", few)
    monkeypatch.setattr(listing, "_TOP_TRIED", few)
    monkeypatch.setattr(filters, "_FEW_RUNS", few)
    ids = [run["id"] for run in priced]
    took = {one.run_id: (one.duration, one.number) for one in IndexedRun.objects.filter(run_id__in=ids)}
    orders = {
        "newest": ids[::-1],
        "cost": [ids[at] for at in (2, 1, 3, 0, 4)],
        "tokens": [ids[at] for at in (1, 2, 3, 0, 4)],
        "duration": sorted(ids, key=took.get, reverse=True),
    }

    assert [run["tokens"] for run in priced] == [150, 901, 210, 150, 2]
    for sort, order in orders.items():
        assert pages_of(api, f"/runs?sort={sort}&limit=1") == order
        for query in ("q=odd", "q=all&end_user=odd", "agent=support&end_user=odd"):
            assert pages_of(api, f"/runs?sort={sort}&limit=2&{query}") == [
                one for one in order if one in ids[::2]
            ]
    assert api.refused("GET", "/runs?sort=name")["details"]["field"] == "sort"
    assert api.refused("GET", "/runs?sort=cost&before=run_1")["details"]["field"] == "before"


def test_a_run_that_is_indexed_during_a_sorted_search_does_not_end_its_pages(api, priced, monkeypatch):
    rows = search._rows
    monkeypatch.setattr(search, "FEW", 1)
    # A new run at the top moves the last row of one slice into the next.
    monkeypatch.setattr(search, "_rows", lambda *given: (row for row in rows(*given) for _ in range(2)))

    for most_tried in (1, 100):
        monkeypatch.setattr(search, "_MOST_TRIED", most_tried)
        assert pages_of(api, "/runs?q=all&sort=cost&limit=2") == [priced[at]["id"] for at in (2, 1, 3, 0, 4)]


def test_a_parent_is_sorted_by_its_cost_with_its_children(workspace, api, priced, model):
    api.define({"ask": {"type": "agent", "agent": "support", "input": "Hi"}})
    model.will(says("Done.", usage={"prompt_tokens": 10_000, "completion_tokens": 1}))
    api.flow()
    index_all(workspace)

    runs = api.all("/runs?sort=cost")

    assert {run["name"] for run in runs[:2]} == {"flow", "support"}
    assert (costs := [Decimal(run["cost"]) for run in runs]) == sorted(costs, reverse=True)


def test_one_subjects_runs_are_sorted_apart_from_the_others(workspace, api, priced):
    api.define({"ask": {"type": "agent", "agent": "support", "input": "Hi"}})
    for _ in range(3):
        api.flow()
    index_all(workspace)

    for sort in listing.SORTS:
        everything = api.all(f"/runs?sort={sort}")
        for query, names in (
            ("agent=support", {"support"}),
            ("workflow=flow", {"flow"}),
            (f"subject_id={api.get('/workflows/flow')['id']}", {"flow"}),
        ):
            expected = [run["id"] for run in everything if run["name"] in names]
            assert len(expected) >= 3
            assert pages_of(api, f"/runs?sort={sort}&limit=1&{query}") == expected
        assert len(pages_of(api, f"/runs?sort={sort}&limit=1&workflow=flow&with_children=true")) == 6


def test_a_total_is_true_or_says_what_it_covers(workspace, api, priced, monkeypatch):
    def total(reader, query):
        answer = reader.get(f"/runs?limit=1&{query}")["total"]
        return answer["covers"], answer["runs"], answer["tokens"], Decimal(answer["cost"])

    def of(*places):
        runs = [priced[at] for at in places]
        return len(runs), sum(run["tokens"] for run in runs), sum(Decimal(run["cost"]) for run in runs)

    assert total(api, "total=quick") == ("all", *of(0, 1, 2, 3, 4))
    assert total(api, "total=quick&q=odd&sort=cost") == ("all", *of(0, 2, 4))
    monkeypatch.setattr(listing, "MOST_LOOKED_AT", 0)
    assert total(api, "total=quick&end_user=odd") == ("newest", *of(2, 4))
    monkeypatch.setitem(listing.MOST_ADDED_UP, "quick", 2)
    assert total(api, "total=quick&q=all") == ("newest", *of(3, 4))
    assert total(api, "total=long&end_user=odd") == ("all", *of(0, 2, 4))
    assert total(api, "total=quick") == ("ended", *of(0, 1, 2, 3, 4))
    page = LexborHTMLParser(api.pages.get("/console/runs/?q=all&limit=1").text)
    assert "At least 2 runs match" in page.css_first("[data-total]").text()
    # The workspace's own sums have runs that these readers may not see.
    api.patch("/agents/support", {"restricted": True})
    for reader in (workspace.member("dev"), workspace.member("user"), api.with_key("run")):
        assert total(reader, "total=quick") == ("all", 0, 0, 0)


def test_an_export_has_what_the_search_found(api, priced):
    rows = csv.DictReader(io.StringIO(api.send("GET", "/exports/runs?format=csv&q=even").text))

    assert [row["id"] for row in rows] == [priced[1]["id"], priced[3]["id"]]
    assert api.refused("GET", "/exports/runs?format=csv&sort=cost")["details"]["field"] == "sort"


def test_the_row_of_a_call_that_a_client_runs_says_so_in_words(api):
    api.post("/tool-calls/authorize", {"tool": "search", "arguments": {"topic": "herons"}})
    row = LexborHTMLParser(api.pages.get("/console/runs/").text).css_first("table.runs tbody tr").text()

    assert "Allowed, and handed to its client to run." in row
    assert "handed_over" not in row


def test_a_row_shows_the_words_that_matched_as_text(workspace, api, model):
    model.will(says("我想申请退款了"))
    api.run(f"{'Long story. ' * 50}<script>Refunded</script> refuse")
    index_all(workspace)

    page = LexborHTMLParser(api.pages.get(f"/console/runs/?q={quote('refunds 退款')}").text)

    assert [mark.text() for mark in page.css("tbody mark")] == ["Refunded", "退款"]
    assert page.css_first(".asked").text().strip().endswith("story. <script>Refunded</script> refuse")


def test_a_row_shows_a_code_and_an_accented_word_wherever_they_are(workspace, api, model):
    model.will(says(f"{'It took a while. ' * 50}It is in Zürich."))
    api.run(f"{'I have a question. ' * 50}Where is A-1001?")
    index_all(workspace)

    page = LexborHTMLParser(api.pages.get("/console/runs/?q=a-1001+zurich").text)

    assert [mark.text() for mark in page.css("tbody mark")] == ["A-1001", "Zürich"]


def test_a_row_names_what_a_direct_call_called(api):
    api.ask("fast", messages=[user("Hello")])
    api.invoke("lookup", {"order": "7"})
    api.post("/tool-calls/authorize", {"tool": "read_file", "arguments": {}})
    api.run()

    rows = LexborHTMLParser(api.pages.get("/console/runs/").text).css(".about")

    assert [row.text().split(" · ")[:-1] for row in rows] == [
        ["support"],
        ["read_file", "Client's tool"],
        ["lookup", "Tool"],
        ["fast", "Model"],
    ]


def test_a_row_of_an_answer_with_no_text_names_its_tool_calls(api, model):
    use = {"id": "call_1", "type": "function", "function": {"name": "read_file", "arguments": "{}"}}
    reply = {"role": "assistant", "content": None, "tool_calls": [use]}
    model.will(openai.whole("", choices=[{"index": 0, "message": reply, "finish_reason": "tool_calls"}]))
    tools = [{"type": "function", "function": {"name": "read_file", "parameters": {"type": "object"}}}]
    call(api, "chat/completions", messages=[user("Open it")], tools=tools)

    assert "Calls read_file" in api.pages.get("/console/runs/?mode=model").text
