import json

import pytest
from selectolax.lexbor import LexborHTMLParser

from apps.agents.models import Agent
from apps.evals import reach
from apps.knowledge.models import Document
from tests.support.api import fields_in, fields_of
from tests.support.openai import calls, says

PAGE = "/console/knowledge/handbook/"


@pytest.fixture
def library(base):
    base.add("a.txt", "Leave in sales.", metadata={"team": "sales", "year": 2025, "final": True})
    base.add("b.txt", "Leave in legal.", metadata={"team": "legal", "year": "2026", "rate": 1.5})
    base.add("c.txt", "Leave for all.")
    return base


def test_a_filter_chooses_documents_by_the_text_of_their_values(workspace, library):
    expected = [
        ({}, "abc"),
        ({"team": "sales"}, "a"),
        ({"team": "Sales"}, ""),
        ({"team": ["sales", "legal"]}, "ab"),
        ({"team": "sales", "year": 2026}, ""),
        ({"year": ["2025", 2026.0]}, "ab"),
        ({"final": "true"}, "a"),
        ({"final": 1}, ""),
        ({"rate": "1.5"}, "b"),
        ({"absent": "'); --"}, ""),
    ]

    for wanted, names in expected:
        assert "".join(name[0] for name in library.sources("leave", filter=wanted)) == names, wanted
    assert library.query("sales")["results"][0]["metadata"] == {"team": "sales", "year": 2025, "final": True}
    with workspace.scope():
        assert not Document.objects.filter(metadata__icontains='legal"').exists()


@pytest.mark.parametrize(
    "wanted", ["sales", {"year": {"gte": 2025}}, {"team": []}, {"team": None}, {"": "a"}]
)
def test_a_filter_that_cannot_be_honoured_is_refused(base, wanted):
    refusal = base.api.refused("POST", f"{base.path}/query", {"query": "leave", "filter": wanted})

    assert refusal["details"]["field"] == "filter"


def test_a_workflow_and_an_mcp_client_filter(api, library):
    node = {
        "type": "retrieve",
        "knowledge": "handbook",
        "query": "leave",
        "filter": {"team": "{{ input.team }}"},
    }
    api.define({"find": node})

    def rpc(method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return key.post(f"{api.url}/mcp", message, headers={"Accept": "application/json"})["result"]

    key = api.with_key("run")
    [tool] = [tool for tool in rpc("tools/list")["tools"] if tool["name"] == "search_handbook"]
    found = rpc("tools/call", name=tool["name"], arguments={"query": "leave", "filter": {"year": 2025}})

    assert "filter" in tool["inputSchema"]["properties"]
    assert [one["document"] for one in found["structuredContent"]["results"]] == ["a.txt"]
    assert [one["document"] for one in api.flow({"team": "legal"})["output"]["results"]] == ["b.txt"]
    # An empty value must not mean every document.
    assert api.flow({"team": None})["status"] == "failed"


def search(**arguments):
    return calls(("search_handbook", {"query": "leave", **arguments}))


def test_a_model_is_offered_the_names_that_its_base_lists(workspace, api, library, model):
    def offered():
        [tool] = [one for one in model.received[-1].json["tools"] if "search" in one["function"]["name"]]
        return tool["function"]["parameters"]["properties"]

    workspace.publish(knowledge=["handbook"])
    api.run()
    assert "filter" not in offered()

    api.patch(library.path, {"filter_by": ["team"]})
    model.will(search(filter={"team": ["legal"]}))
    assert [one["document"] for one in api.run()["citations"]] == ["b.txt"]
    assert list(offered()["filter"]["properties"]) == ["team"]


def test_the_console_filters_a_search_and_shows_the_filter_again(api, library):
    rows = {"filter-name": ["team", "team", ""], "filter-value": ["legal", "none", ""]}

    page = api.pages.get(
        api.pages.post(PAGE, action="search", query="leave", **rows).headers["Location"]
    ).text

    assert ("Leave in legal" in page, "Leave in sales" in page, 'value="none"' in page) == (True, False, True)


def test_the_page_of_settings_keeps_numbers_and_undoes_no_other_change(workspace, api, library):
    dev, [document] = workspace.member("dev"), api.all(f"{library.path}/documents?name=a.txt")
    path = f"{PAGE}documents/{document['id']}/settings/"
    first, second = (fields_in(api.pages.get(path).text) for _ in range(2))

    saved = api.pages.http.post(path, data={**first, "audience": "chosen", "members": dev.email})
    stale = api.pages.http.post(path, data={**second, "metadata-value": ["other", "2025", "true", ""]})

    now = library.settled(document)
    assert (saved.status_code, "someone has changed this" in stale.text) == (302, True)
    assert (now["readers"]["members"], now["metadata"]) == ([dev.email], document["metadata"])


def test_a_model_can_narrow_its_agents_filter_and_never_widen_it(workspace, api, library, model):
    workspace.publish(knowledge=["handbook"], knowledge_filters={"handbook": {"year": [2025, 2026]}})

    def cited(**arguments):
        model.will(search(**arguments), says("Done."))
        return "".join(sorted(one["document"][0] for one in api.run()["citations"]))

    assert (cited(), cited(filter={}), cited(filter={"team": "legal"})) == ("ab", "ab", "b")
    assert (cited(filter={"year": ["2025", 2020]}), cited(filter={"year": 2020})) == ("a", "")
    told = json.loads(model.received[-1].json["messages"][-1]["content"])
    assert "year is 2025 or 2026" in told["error"]["message"]
    assert "remove its filter" in api.refused("PATCH", "/agents/support", {"knowledge": []})["message"]


def test_an_agents_filter_goes_through_its_page_and_a_manifest_unchanged(workspace, api, base):
    filters, page = {"handbook": {"year": 2025}}, "/console/agents/support/"
    api.patch(base.path, {"filter_by": ["team"]})
    workspace.publish(knowledge=["handbook"], knowledge_filters=filters)

    def saved(**changes):
        [form] = LexborHTMLParser(api.pages.get(page).text).css("form:has([name=instructions])")
        assert api.pages.http.post(page, data={**fields_of(form), **changes}).status_code == 302
        return api.get("/agents/support")["knowledge_filters"]

    assert {one["action"] for one in api.post("/apply", api.get("/export"))["changes"]} == {"unchanged"}
    assert saved() == filters
    assert saved(**{"knowledge_filters-value": ["2026", ""]}) == {"handbook": {"year": ["2026"]}}


@pytest.mark.parametrize(
    ("wanted", "is_wider"),
    [({"year": 1}, False), ({"year": [1, 2], "team": "a"}, False), ({"year": [1, 3]}, True), ({}, True)],
)
def test_a_looser_filter_counts_as_new_access_for_a_release(workspace, base, wanted, is_wider):
    workspace.publish(knowledge=["handbook"], knowledge_filters={"handbook": {"year": [1, 2]}})
    with workspace.scope():
        published = Agent.find("support").published

        found = reach.compare(published, {**published.spec, "knowledge_filters": {"handbook": wanted}})

    assert reach.widens(found["whole"]) == is_wider
