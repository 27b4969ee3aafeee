"""A form that was opened before someone else's change never undoes it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from selectolax.lexbor import LexborHTMLParser

from apps.core.conflicts import merge
from tests.support.api import fields_in

AGENT = "/console/agents/support/"
EGRESS = "/admin/egress/workspacelists/"


@pytest.mark.parametrize(
    ("opened", "stored", "typed", "merged"),
    [
        ("a", "b", "a", "b"),
        ("a", "b", "c", "c"),
        (True, False, True, False),
        (["a", "b"], ["a"], ["a", "b", "c"], ["a", "c"]),
        (["a", "b"], ["a", "b", "c"], ["b"], ["b", "c"]),
        ([], ["a"], ["a"], ["a"]),
    ],
)
def test_a_merge_keeps_both_changes(opened, stored, typed, merged):
    assert merge(opened, stored, typed) == merged


def test_a_stale_form_shows_the_change_keeps_the_typing_and_then_saves_both(workspace, api):
    typed = {**fields_in(api.pages.get(AGENT).text), "instructions": "Be kind.\r\nBe brief.", "publish": ""}
    workspace.publish(tools=["tool:http:lookup"])

    page = api.pages.post(AGENT, **typed).text

    assert "someone has changed this" in page
    assert "<del>\N{MINUS SIGN} tool:http:refund</del>" in page
    assert api.get("/agents/support")["instructions"] == "Be brief."
    assert api.pages.post(AGENT, **fields_in(page)).status_code == 302
    agent = api.get("/agents/support")
    assert (agent["instructions"], agent["tools"]) == ("Be kind.\nBe brief.", ["tool:http:lookup"])


def test_a_value_that_both_changed_is_pointed_out(api):
    typed = {**fields_in(api.pages.get(AGENT).text), "instructions": "Mine."}
    api.patch("/agents/support", {"instructions": "<b>Theirs.</b>"})

    page = api.pages.post(AGENT, **typed).text

    assert "you changed this too" in page
    assert "+ &lt;b&gt;Theirs.&lt;/b&gt;" in page
    assert fields_in(page)["instructions"] == ["Mine."]


def test_a_mistake_in_between_does_not_hide_the_change(workspace, api):
    typed = fields_in(api.pages.get(AGENT).text)
    workspace.publish(tools=[])

    refused = api.pages.post(AGENT, **{**typed, "temperature": "warm"}).text
    page = api.pages.post(AGENT, **{**fields_in(refused), "temperature": "1"}).text

    assert "someone has changed this" in page
    assert api.get("/agents/support")["tools"] == []


def test_a_host_that_was_blocked_meanwhile_stays_blocked(empty):
    api = empty.owner
    typed = fields_in(api.pages.get(f"{EGRESS}?allow=shop.example.com").text)
    api.apply(egress={"block": ["evil.example.com"]})

    page = api.pages.post(EGRESS, **typed).text
    assert api.get("/egress")["allow"] == []
    api.pages.post(EGRESS, **fields_in(page))

    assert api.get("/egress") == {
        "allow": ["shop.example.com"],
        "allow_private": [],
        "block": ["evil.example.com"],
    }


def test_a_list_that_the_form_did_not_have_is_not_emptied(api):
    typed = fields_in(api.pages.get(AGENT).text)
    api.post("/skills", {"name": "tone", "description": "Tone.", "instructions": "Be kind."})
    api.patch("/agents/support", {"skills": ["tone"]})

    api.pages.post(AGENT, **fields_in(api.pages.post(AGENT, **typed).text))

    assert api.get("/agents/support")["skills"] == ["tone"]


def test_a_case_that_changed_meanwhile_is_noticed(api):
    suite = {"name": "checks", "agent": "support"}
    api.apply(suites=[{**suite, "cases": [{"name": "hi", "input": "Hi"}]}])
    path = "/console/suites/checks/case/?name=hi"
    typed = {**fields_in(api.pages.get(path).text), "description": "Greets."}
    api.apply(suites=[{**suite, "cases": [{"name": "hi", "input": "Hi", "expect": ["steps < 3"]}]}])

    api.pages.post(path, **fields_in(api.pages.post(path, **typed).text))

    [case] = api.get("/suites/checks")["cases"]
    assert (case["description"], case["expect"]) == ("Greets.", ["steps < 3"])


@pytest.mark.parametrize(("old", "new"), [(1, True), (0, False), (1, 1.0)])
def test_values_that_only_python_takes_for_equal_are_a_change(api, shop, old, new):
    def tool(value):
        return {"name": "switch", "http": {"url": shop.url, "body": {"live": value}}}

    api.apply(tools=[tool(old)])

    [change] = api.apply(tools=[tool(new)])["changes"]
    api.invoke("switch")

    assert change["action"] == "updated"
    assert repr(shop.received[0].json["live"]) == repr(new)


def test_only_one_of_several_changes_with_the_same_etag_is_made(api):
    tag = {"If-Match": api.send("GET", "/agents/support").headers["ETag"]}

    def change(number):
        return api.send("PATCH", "/agents/support", {"description": str(number)}, headers=tag)

    with ThreadPoolExecutor(4) as pool:
        won, *lost = sorted(pool.map(change, range(4)), key=lambda reply: reply.status_code)

    assert [reply.json()["code"] for reply in lost] == ["PRECONDITION_FAILED"] * 3
    assert api.get("/agents/support")["description"] == won.json()["description"]
    assert api.refused("POST", "/agents/support/publish", headers=tag)["status"] == 412
    assert (
        api.post("/agents/support/publish", headers={"If-Match": f"W/{won.headers['ETag']}"})["version"] == 2
    )


def test_an_if_match_that_cannot_be_honoured_is_refused(api):
    assert (
        api.refused("POST", "/apply", {"soit": 1}, headers={"If-Match": '"a"'})["details"]["field"]
        == "If-Match"
    )


def opened(api, path):
    """The fields of the page's edit form."""
    return edit_form_in(api.pages.get(path).text)


def edit_form_in(page):
    return fields_in(
        next(one for one in LexborHTMLParser(page).css("form") if one.css_matches("[name=opened]")).html
    )


def test_a_new_order_is_a_change(api):
    for name in ("aa", "bb"):
        api.post("/models", {"name": name, "provider": "local", "model": "m"})
    path = f"/admin/llm/model/{api.patch('/models/fast', {'fallbacks': ['aa', 'bb']})['id']}/change/"
    typed = {**opened(api, path), "timeout_seconds": "33"}
    api.patch("/models/fast", {"fallbacks": ["bb", "aa"]})

    page = api.pages.post(path, **typed).text
    api.pages.post(path, **edit_form_in(page))

    assert "someone has changed this" in page
    assert [api.get("/models/fast")[name] for name in ("fallbacks", "timeout_seconds")] == [["bb", "aa"], 33]


def test_a_secrets_new_value_is_asked_for_again_until_it_is_saved(api, shop):
    path = f"/admin/secrets/secret/{api.get('/secrets/shop-token')['id']}/change/"
    api.patch("/secrets/shop-token", {"hosts": [shop.host, "other.example.com"], "value": "the-old-value"})
    typed = {**opened(api, path), "value": "the-new-value"}
    api.patch("/secrets/shop-token", {"hosts": [shop.host]})

    conflict = api.pages.post(path, **typed).text
    again = api.pages.post(path, **edit_form_in(conflict)).text
    api.pages.post(path, **{**edit_form_in(again), "value": "the-new-value"})
    api.invoke("lookup", {"order": "7"})

    assert ("was not saved" in again, "the-new-value" in conflict) == (True, False)
    assert shop.received[-1].headers["Authorization"] == "Bearer the-new-value"
