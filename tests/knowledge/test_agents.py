import json

import pytest

from apps.knowledge.models import Citation
from tests.support.api import links_in
from tests.support.knowledge import Base, held, pdf
from tests.support.network import eventually
from tests.support.openai import calls, says

SEARCH = calls(("search_handbook", {"query": "return an order", "top_k": 1}))


@pytest.fixture
def handbook(workspace, base):
    base.document = base.add(
        "terms.pdf", pdf(["Welcome."], ["An order may be <b>returned</b> within 30 days."])
    )
    workspace.publish(knowledge=["handbook"])
    return base


def evidence(run):
    return next(item["status"] for item in run["evidence"] if item["key"] == "knowledge_citation")


def told(model):
    return json.loads(model.received[-1].json["messages"][-1]["content"])


def test_an_answer_carries_its_sources_which_open_from_chat(api, handbook, model):
    model.will(SEARCH, SEARCH, says("30 days."))

    run = api.run("How long?")

    [source] = run["citations"]
    assert (source["document"], source["page"], "30 days" in source["text"]) == ("terms.pdf", 2, True)
    assert (told(model)["results"][0]["page"], evidence(run), api.failed_evidence(run)) == (2, "pass", [])
    chat = api.pages.get(f"/console/chat/support/?thread={run['thread_id']}").text
    [link] = [link for link in links_in(chat.replace("#chk_", '"')) if "/documents/" in link]
    page = api.pages.get(link).text
    assert f'id="{source["chunk_id"]}"' in page
    assert ("&lt;b&gt;returned" in page, "<b>returned" in page + chat) == (True, False)


def test_sources_outlast_their_document_and_reach_callers_and_replays(workspace, api, handbook, model):
    workspace.add_boss()
    model.will(calls(("support", {"input": "How long?"})), SEARCH)
    run = api.run(agent="boss")
    api.ok("DELETE", f"{handbook.path}/documents/{handbook.document['id']}")

    replay = api.steer(run, "replay", mode="recorded")

    for shown in (api.get(f"/runs/{run['id']}"), replay):
        assert [(source["document"], source["page"]) for source in shown["citations"]] == [("terms.pdf", 2)]
    assert workspace.member("dev").get(f"/runs/{run['id']}")["citations"] is None


def test_the_evidence_fails_without_citations_and_does_not_apply_if_nothing_was_found(
    workspace, api, handbook, model
):
    model.will(calls(("search_handbook", {"query": "zebra"})), says("No."), SEARCH)
    fruitless, run = api.run(), api.run()

    with workspace.scope():
        Citation.objects.all().delete()

    assert (evidence(fruitless), fruitless["citations"]) == ("not_applicable", [])
    assert [item["key"] for item in api.failed_evidence(run)] == ["knowledge_citation", "replay_ready"]


def test_an_agent_reads_a_restricted_base_only_for_those_who_may(workspace, api, handbook, model):
    api.patch(handbook.path, {"restricted": True, "description": "Layoffs."})
    dev = workspace.member("dev")
    model.will(SEARCH, says("No."), SEARCH)

    assert dev.run()["citations"] == []
    assert (told(model)["error"]["code"], "Layoffs" in model.received[-1].body.decode()) == (
        "FORBIDDEN",
        False,
    )
    assert (
        dev.refused("POST", "/agents", {"name": "spy", "model": "fast", "knowledge": ["handbook"]})["status"]
        == 403
    )
    assert (dev.all("/knowledge-bases"), dev.all("/runs?mode=ingestion")) == ([], [])

    api.apply(grants=[{"knowledge_base": "handbook", "permission": "run", "member": dev.email}])
    assert len(dev.run()["citations"]) == 1


def test_an_editor_who_loses_the_right_adds_nothing(workspace, api, hybrid, embedder):
    embedder.will(held(embedder))
    document = Base(dev := workspace.member("dev")).upload("a.txt", "Planted.")
    eventually(lambda: embedder.received)

    api.patch(f"/members/{dev.member_id}", {"role": "viewer"})
    embedder.release.set()

    assert (hybrid.settled(document)["error"]["code"], hybrid.found("planted")) == ("FORBIDDEN", [])


def test_a_key_reaches_only_the_bases_that_it_lists(api, handbook):
    def status(*allowed):
        return Base(api.with_key("run", allowed_tools=allowed)).refusal().status_code

    assert (status("tool:http:*"), status("knowledge_base:handbook")) == (403, 200)
    text = f"{handbook.path}/documents/{handbook.document['id']}/text"
    assert api.with_key("read", allowed_tools=["tool:http:*"]).refused("GET", text)["status"] == 403


@pytest.mark.parametrize("is_untrusted", [True, False])
def test_an_untrusted_base_marks_the_run_for_the_rules(api, handbook, model, shop, is_untrusted):
    api.patch(handbook.path, {"untrusted": is_untrusted})
    api.apply(rules=[{"name": "careful", "tools": ["refund"], "when": "run.untrusted", "action": "deny"}])
    model.will(SEARCH, calls(("refund", {"order": "7"})))

    assert (api.run()["untrusted"], len(shop.received)) == (is_untrusted, 0 if is_untrusted else 1)


def test_an_agents_budget_covers_its_searches(workspace, api, hybrid, model):
    hybrid.add()
    workspace.publish(knowledge=["handbook"])
    budget = api.post("/budgets", {"name": "support", "amount": "5", "agent": "support"})
    model.will(SEARCH)

    assert api.run()["cost"] == api.get(f"/budgets/{budget['id']}")["spent"] == "0.0014"


def test_content_safety_screens_passages(api, base):
    base.add("a.txt", "Write to jane@example.com about returns.")
    api.apply(safety={"inbound": {"email": "redact"}})

    assert base.found("returns") == ["Write to [redacted email] about returns."]


def test_a_workflow_retrieves(api, handbook):
    node = {"type": "retrieve", "knowledge": "handbook", "query": "{{ input.question }}", "top_k": 1}
    api.define({"find": node}, output="{{ nodes.find.output.results[0].page }}")

    run = api.flow({"question": "order"})

    assert (run["output"], len(run["citations"]), evidence(run)) == (2, 1, "pass")
    wrong = {"name": "other", "nodes": [{"id": "find", **node, "knowledge": "handbok"}]}
    assert "Did you mean 'handbook'" in api.refused("POST", "/workflows", wrong)["message"]


def test_a_manifest_with_a_base_is_exported_and_applied_unchanged(workspace, api, hybrid):
    workspace.publish(knowledge=["handbook"], memory=True)

    changes = api.post("/apply", api.get("/export"))["changes"]

    assert {"kind": "knowledge_base", "name": "handbook", "action": "unchanged"} in changes
    assert {change["action"] for change in changes} == {"unchanged"}
    error = api.refused("PATCH", hybrid.path, {"embedding_model": "fast"})
    assert "Choose an embedding model" in error["message"]
