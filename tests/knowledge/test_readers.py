"""A document with readers is there only for them, and for those who see everything."""

import pytest

from apps.knowledge import sweeper
from apps.knowledge.models import Disclosure
from tests.support.knowledge import Base, embeds, held
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.upstream import Answer

SECRET = "The bonus pool is zanzibar."
HR = {"groups": ["hr"]}
SEARCH = calls(("search_handbook", {"query": "bonus"}))


@pytest.fixture
def insider(workspace, api):
    member = workspace.member("dev")
    api.post("/groups", {"name": "hr", "members": [member.email]})
    return member


@pytest.fixture
def outsider(workspace):
    return workspace.member("dev")


@pytest.fixture
def secret(workspace, base, insider):
    base.add("open.txt", "The bonus is paid in May.")
    workspace.publish(knowledge=["handbook"])
    return base.add("salaries.txt", SECRET, readers=HR)


def reads(member):
    return "salaries.txt" in Base(member).sources("bonus")


def test_nothing_shows_a_document_to_someone_who_is_not_its_reader(api, base, secret, insider, outsider):
    path, page = f"{base.path}/documents/{secret['id']}", "/console/knowledge/handbook/"
    assert secret["readers"] == {"members": [], "groups": ["hr"], "service_accounts": []}

    for member, count, status in ((api, 2, 200), (insider, 2, 200), (outsider, 1, 404)):
        assert len(Base(member).sources("bonus")) == len(member.all(f"{base.path}/documents")) == count
        assert member.get(base.path)["document_count"] == count
        assert {
            member.send("GET", path + part).status_code for part in ("", "/text", "/chunks", "/file")
        } == {status}
        assert member.pages.get(f"{page}documents/{secret['id']}/").status_code == status
        assert f"{count} document" in member.pages.get(page).text
        assert f'<td class="number">{count}</td>' in member.pages.get("/console/knowledge/").text
    assert "salaries" not in outsider.pages.get(page).text + outsider.send("GET", "/runs").text


def test_an_editor_cannot_touch_what_they_may_not_read(api, base, secret, outsider):
    path = f"{base.path}/documents/{secret['id']}"
    by_id = [("PATCH", path, {"readers": None}), ("DELETE", path), ("POST", f"{path}/retry")]

    assert {outsider.refused(*request)["status"] for request in by_id} == {404}
    api.apply(agents=[{"name": "support", "model": "fast"}])
    assert "may not read" in outsider.refused("DELETE", base.path)["message"]
    assert outsider.pages.get("/console/knowledge/handbook/delete/").status_code == 403
    assert base.text(secret) == SECRET


def test_a_hidden_documents_name_is_as_free_as_any_other(api, base, secret, insider, outsider):
    # Even a right guess at its content is a new document.
    same, other = (Base(outsider).add(name, SECRET) for name in ("salaries.txt", "other.txt"))
    own = {"id", "name", "run_id", "created_at", "updated_at"}

    assert {name for name in same if same[name] != other[name]} <= own
    assert Base(outsider).add("salaries.txt", "Changed.")["id"] == same["id"] != secret["id"]
    assert (base.text(secret), base.text(same)) == (SECRET, "Changed.")
    assert Base(insider).send("salaries.txt", "For HR alone.").status_code == 409
    api.ok("DELETE", f"{base.path}/documents/{same['id']}")
    assert Base(insider).add("salaries.txt", "For HR alone.")["id"] == secret["id"]


def test_whoever_uploaded_a_document_and_lost_it_adds_no_open_copy(api, base, insider, outsider):
    document = Base(outsider).add("salaries.txt", SECRET)
    api.patch(f"{base.path}/documents/{document['id']}", {"readers": HR})

    assert Base(outsider).send("salaries.txt", SECRET).status_code == 403
    base.add("pay.txt", SECRET, readers=HR, folder="docs")
    assert Base(outsider).send("pay.txt", SECRET, folder="docs").status_code == 403


def test_a_reader_who_is_taken_away_loses_it_at_once_and_nobody_else_gains_it(
    api, base, secret, insider, outsider
):
    assert reads(insider)
    api.patch("/groups/hr", {"members": []})
    assert not reads(insider)

    api.ok("DELETE", "/groups/hr")
    api.post("/groups", {"name": "hr", "members": [insider.email]})
    assert (reads(insider), reads(outsider), reads(api)) == (False, False, True)

    base.change(secret, readers={"members": [insider.email]})
    assert reads(insider)
    api.ok("DELETE", f"/members/{insider.member_id}")
    assert (reads(outsider), any(base.settled(secret)["readers"].values())) == (False, False)

    base.change(secret, readers=None)
    assert reads(outsider)


def test_a_change_embeds_nothing_and_is_audited(api, hybrid, embedder, insider):
    document = hybrid.add(metadata={"team": "sales"})
    calls_before = len(embedder.received)

    for _ in range(2):
        hybrid.change(document, readers=HR, metadata={"team": "zanzibar"})

    [readers], [_, _] = (
        api.all(f"/audit-events?action=document.{one}_changed") for one in ("readers", "metadata")
    )
    assert (readers["details"]["before"], readers["details"]["after"]["groups"]) == (None, ["hr"])
    assert (len(embedder.received), "zanzibar" in api.send("GET", "/audit-events").text) == (
        calls_before,
        False,
    )


def test_a_new_version_keeps_its_settings_unless_it_is_given_others(base, secret, outsider):
    base.change(secret, metadata={"year": 2026})

    kept = base.add("salaries.txt", "The bonus is smaller.")
    assert (kept["readers"], kept["metadata"], reads(outsider)) == (secret["readers"], {"year": 2026}, False)

    same = base.upload("salaries.txt", "The bonus is smaller.", readers=None, metadata={})
    assert (same["unchanged"], same["metadata"], reads(outsider)) == (True, {}, True)


def test_readers_who_come_with_a_new_version_never_read_the_old_one(hybrid, embedder, insider, outsider):
    hybrid.add("salaries.txt", SECRET, readers=HR)
    embedder.will(Answer({}, 400))

    failed = hybrid.add("salaries.txt", "The bonus is not public.", readers=None)
    assert (failed["status"], failed["has_waiting_readers"], reads(outsider)) == ("failed", True, False)

    mended = hybrid.add("salaries.txt", "The bonus is private.")
    assert (mended["readers"], Base(outsider).found("bonus")) == (None, ["The bonus is private."])

    embedder.will(Answer({}, 400))
    assert hybrid.add("salaries.txt", SECRET, readers=HR)["status"] == "failed"
    assert not reads(outsider)


def test_a_change_overrules_the_readers_that_wait_for_a_version(hybrid, embedder, insider, outsider):
    document = hybrid.add("salaries.txt", SECRET, readers=HR)
    embedder.will(held(embedder))
    hybrid.upload("salaries.txt", "The bonus is new.", readers=None)
    eventually(lambda: len(embedder.received) == 2)

    hybrid.change(document, readers=HR)
    embedder.release.set()

    assert (hybrid.settled(document)["status"], reads(outsider)) == ("ready", False)


def test_a_url_that_is_fetched_again_unchanged_still_gets_its_new_readers(api, base, shop, insider):
    shop.default, body = Answer(SECRET), {"url": f"{shop.url}/salaries.txt"}
    document = base.settled(api.post(f"{base.path}/documents", {**body, "readers": HR}))
    assert (document["status"], document["readers"]["groups"]) == ("ready", ["hr"])

    assert base.settled(api.post(f"{base.path}/documents", {**body, "readers": None}))["readers"] is None


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"readers": {"groups": ["rh"]}}, "There is no group 'rh'"),
        ({"readers": {"members": ["nobody@example.com"]}}, "not the address of a member"),
        ({"readers": {"group": ["hr"]}}, "Did you mean 'groups'"),
        ({"readers": ["hr"]}, "Expected an object"),
        ({"readers": HR}, "You could no longer read it"),
        ({"readers": {}}, "You could no longer read it"),
        ({"reader": HR}, "readers"),
        ({"metadata": {"team": {"a": 1}}}, "Give team a text"),
        ({"metadata": {"": "a"}}, "cannot be a name"),
    ],
)
def test_settings_that_cannot_be_honoured_add_nothing(api, base, insider, outsider, settings, said):
    answer = Base(outsider).send("a.txt", SECRET, **settings)

    assert (answer.status_code, api.all(f"{base.path}/documents")) == (400, [])
    assert said in answer.json()["message"]


def test_every_way_to_search_is_for_its_caller(workspace, api, base, secret, insider, outsider, model):
    workspace.add_boss()
    api.define({"find": {"type": "retrieve", "knowledge": "handbook", "query": "bonus"}})
    message = {"name": "search_handbook", "arguments": {"query": "bonus"}}
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": message}

    def seen_by(member):
        model.will(calls(("support", {"input": "Bonus?"})), SEARCH, says("Read."), says("Done."))
        schedule = {"name": member.member_id[-8:], "workflow": "flow", "cron": "0 0 1 1 *"}
        member.post("/schedules", schedule)
        fired = member.post(f"/schedules/{schedule['name']}/run")
        runs = (
            member.run(agent="boss"),
            member.flow(),
            member.settled({"id": fired.get("run_id") or fired["id"]}),
        )
        by_mcp = member.with_key("run").send(
            "POST", f"{api.url}/mcp", rpc, headers={"Accept": "application/json"}
        )
        found = [*(run["citations"] for run in runs), by_mcp.json()["result"]["structuredContent"]["results"]]
        return [len(passages) for passages in found]

    assert seen_by(outsider) == [1, 1, 1, 1]
    assert not any(b"zanzibar" in request.body for request in model.received)
    assert seen_by(insider) == [2, 2, 2, 2]


def test_a_reranking_model_is_not_sent_what_is_hidden(api, base, secret, outsider, model):
    judge = {"name": "judge", "provider": "local", "model": "j", "kind": "rerank", "price": {"call": 1}}
    api.post("/models", judge)
    api.patch(base.path, {"rerank_model": "judge"})
    model.will(Answer({"results": [{"index": 0, "score": 0.1}]}))

    assert Base(outsider).sources("bonus") == ["open.txt"]
    assert model.received[-1].json["documents"] == ["The bonus is paid in May."]


def test_a_search_that_waited_is_for_the_groups_that_its_caller_has_now(api, hybrid, embedder, insider):
    hybrid.add("salaries.txt", SECRET, readers=HR)
    api.define({"find": {"type": "retrieve", "knowledge": "handbook", "query": "bonus"}})
    embedder.will(held(embedder), embeds)
    run = insider.flow(wait=0)
    eventually(lambda: len(embedder.received) == 2)

    api.patch("/groups/hr", {"members": []})
    embedder.release.set()

    assert insider.ended(run)["output"] == {"results": []}


@pytest.fixture
def debugger(api, secret, outsider):
    subjects = [{"agent": "support"}, {"knowledge_base": "handbook"}]
    api.apply(grants=[{**one, "member": outsider.email, "permission": "debug"} for one in subjects])
    return outsider


def opens(member, run):
    return member.get(f"/runs/{run.get('run_id') or run['id']}")["content_visible"]


def test_a_grant_to_debug_opens_no_run_that_holds_a_passage_of_it(
    workspace, api, secret, insider, debugger, model
):
    model.will(says("Hello."), SEARCH, says(SECRET), says(SECRET))
    plain, run = insider.run(), insider.run()
    later = insider.run("Say it again.", thread_id=run["thread_id"])
    replay, search = api.steer(later, "replay", mode="recorded"), Base(insider).query("bonus")
    closed = [run, run["citations"][0], later, replay, search, secret]
    with workspace.scope():
        sweeper.sweep()

    assert (opens(debugger, plain), [one for one in closed if opens(debugger, one)]) == (True, [])
    assert "zanzibar" not in debugger.send("GET", "/runs").text
    assert debugger.all("/runs?q=zanzibar") == []
    refusal = debugger.refused("POST", f"/runs/{run['id']}/replay", {"mode": "recorded"})
    assert "a document that you may not read" in refusal["message"]

    api.patch("/groups/hr", {"members": [debugger.email]})
    assert all(opens(debugger, one) for one in closed)
    assert [one["document"] for one in insider.get(f"/runs/{run['id']}")["citations"]] == ["open.txt"]

    api.ok("DELETE", f"/knowledge-bases/handbook/documents/{secret['id']}")
    assert not opens(debugger, run)


def test_a_note_and_a_case_are_as_closed_as_the_run_that_they_came_from(
    workspace, api, insider, debugger, model
):
    workspace.publish(memory=True)
    model.will(SEARCH, calls(("remember", {"text": SECRET})), says("Noted."), calls(("recall", {})))
    insider.run()
    recalled = insider.run()
    api.post("/suites", {"name": "checks", "agent": "support"})
    insider.post("/suites/checks/cases", {"run_id": recalled["id"]})
    report = insider.post("/suites/checks/runs?wait=50")

    assert (opens(debugger, recalled), opens(debugger, report["cases"][0]["candidate"])) == (False, False)
    assert debugger.get("/suites/checks")["cases"][0]["withheld"]


def test_an_approver_sees_the_call_and_not_the_passages_that_led_to_it(
    workspace, api, secret, insider, outsider, model
):
    approvers = {"members": [outsider.email]}
    api.apply(
        rules=[{"name": "ask", "tools": ["refund"], "action": "require_approval", "approvers": approvers}]
    )
    model.will(SEARCH, calls(("refund", {"order": "bonus"})))
    insider.run()

    [pending] = outsider.pending()
    path = f"/approvals/{pending['id']}"
    shown, page = outsider.send("GET", path), outsider.pages.get(f"/console{path}/").text

    assert (shown.json()["arguments"], "zanzibar" in shown.text + page) == ({"order": "bonus"}, False)
    assert "a document that you may not read" in page
    assert "zanzibar" in api.pages.get(f"/console{path}/").text


def test_a_disclosure_goes_once_its_run_has_gone(workspace, secret):
    with workspace.scope():
        Disclosure.objects.create(holder_id="run_gone", document_id=secret["id"])

        sweeper.sweep()

        assert list(Disclosure.objects.values_list("holder_id", flat=True)) == [secret["run_id"]]


def test_giving_a_document_readers_closes_the_runs_that_already_hold_it(
    workspace, api, base, secret, insider, debugger, model
):
    base.change(secret, readers=None)
    early = base.add("early.txt", "The quokka is zanzibar.")
    workspace.publish(memory=True)
    search = calls(("search_handbook", {"query": "quokka"}))
    model.will(says("Hello."), search, calls(("remember", {"text": SECRET})), says("Noted."))
    model.will(calls(("recall", {})), says(SECRET))
    plain, run, recalled = insider.run(), insider.run(), insider.run()
    replay = api.settled(api.steer(recalled, "replay", mode="recorded"))
    api.post("/suites", {"name": "checks", "agent": "support"})
    insider.post("/suites/checks/cases", {"run_id": replay["source_run_id"]})
    case = insider.post("/suites/checks/runs?wait=50")["cases"][0]["candidate"]
    holders = [run, run["citations"][0], recalled, replay, case, early]
    assert all(opens(debugger, one) for one in holders)

    base.change(early, readers=HR)

    assert (opens(debugger, plain), [one for one in holders if opens(debugger, one)]) == (True, [])


def test_opening_a_document_by_role_alone_is_audited(workspace, api, base, secret, insider):
    path, auditor = f"{base.path}/documents/{secret['id']}", workspace.member("auditor")
    for member in (insider, auditor, auditor):
        for part in ("", "/text", "/chunks", "/file"):
            assert member.send("GET", path + part).status_code == 200
        member.pages.get(f"/console/knowledge/handbook/documents/{secret['id']}/")

    events = api.all("/audit-events?action=document.read")
    assert sorted((one["actor"], one["details"]["via"]) for one in events) == [
        (auditor.email, via) for via in ("chunks", "file", "page", "text")
    ]


def test_embedding_a_base_again_shows_nothing_of_a_hidden_document(api, base, secret, outsider, embedder):
    def quote(request):
        said = request.json["input"][0]
        return (
            Answer({"error": {"message": f"Cannot embed {said}"}}, 400) if SECRET in said else embeds(request)
        )

    embedder.default = quote
    run_id = outsider.patch(base.path, {"embedding_model": "embedder"})["index"]["run_id"]
    api.ended({"id": run_id})

    for member, is_shown in ((api, True), (outsider, False)):
        shown = member.send("GET", f"/runs/{run_id}").text + member.send("GET", base.path).text
        shown += member.pages.get(f"/console/runs/{run_id}/").text
        assert (secret["id"] in shown, "zanzibar" in shown) == (is_shown, is_shown)


def test_a_prompt_with_its_passages_is_not_shown_to_an_approver(api, secret, insider, outsider, model):
    rule = {"name": "ask", "models": ["fast"], "action": "require_approval"}
    api.apply(rules=[{**rule, "approvers": {"members": [outsider.email, api.email]}}])
    model.will(SEARCH)
    insider.run()
    outsider.post(f"/approvals/{outsider.pending()[0]['id']}/approve")
    [pending] = eventually(api.pending)
    path = f"/approvals/{pending['id']}"

    assert "zanzibar" in api.send("GET", path).text
    assert "zanzibar" not in outsider.send("GET", path).text + outsider.pages.get(f"/console{path}/").text
    assert outsider.refused("POST", f"{path}/approve")["status"] == 403


def test_a_prune_counts_no_hidden_document(api, base, secret, outsider):
    answer = outsider.send("POST", "/apply?prune=true&dry_run=true", {"soit": 1, "knowledge_bases": []})

    assert "because it has documents." in answer.text
