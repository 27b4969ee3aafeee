import re

import pytest

from tests.support import mcp
from tests.support.api import fields_in, text_of


def test_the_catalogue_shows_users_and_calls_and_only_builders_get_the_form(workspace, api):
    run_id = api.invoke("lookup", {"order": "7"}).json()["run_id"]
    path = f"/console/tools/{api.get('/tools/lookup')['id']}/"

    own, viewed = api.pages.get(path).text, workspace.member("viewer").pages.get(path).text

    assert (run_id in own, ">support<" in own, "Try it" in own, "Try it" in viewed) == (
        True,
        True,
        True,
        False,
    )
    assert "lookup" not in api.pages.get("/console/tools/?q=refund").text


def test_a_form_that_is_posted_twice_makes_one_write(api, shop):
    path = f"/console/tools/{api.get('/tools/refund')['id']}/"
    page = api.pages.get(path).text
    fields = {label: name for name, label in re.findall(r'for="id_(field_\d)">(\w+)', page)}
    token = re.search(r'name="csrfmiddlewaretoken" value="([^"]+)', page)[1]
    given = {"csrfmiddlewaretoken": token, fields["order"]: "7"}

    for _ in range(2):
        api.pages.post(path, **given)

    assert [one.path for one in shop.received] == ["/orders/7/refunds"]


def test_the_very_form_that_asked_for_approval_then_sends_the_call_once(api, shop):
    api.post(
        "/rules",
        {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True},
    )
    path = f"/console/tools/{api.get('/tools/refund')['id']}/"
    page = api.pages.get(path).text
    given = {
        "csrfmiddlewaretoken": re.search(r'name="csrfmiddlewaretoken" value="([^"]+)', page)[1],
        re.search(r'for="id_(field_\d)">order', page)[1]: "7",
    }
    assert "needs approval" in api.pages.post(path, **given).text
    api.decide()

    for _ in range(2):
        api.pages.post(path, **given)

    assert (len(shop.received), api.pending()) == (1, [])


@pytest.mark.parametrize(
    ("rule", "typed", "sent"),
    [
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "hello", b'"hello"'),
        ({"type": ["number", "null"]}, "9007199254740993", b"9007199254740993"),
        ({"type": "number"}, "2.5", b"2.5"),
        ({"type": "array"}, "[1]", b"[1]"),
    ],
)
def test_what_is_typed_is_sent_with_its_type(api, shop, rule, typed, sent):
    tool = api.patch(
        "/tools/refund",
        {"input_schema": {"type": "object", "properties": {"a": rule}}, "http": {"url": shop.url}},
    )

    api.pages.post(f"/console/tools/{tool['id']}/", field_0=typed)

    assert shop.received[0].body.replace(b" ", b"") == b'{"a":%s}' % sent


def test_a_tool_is_tried_on_its_page_in_the_admin_once_and_through_the_gates(workspace, api, shop):
    page = f"/admin/tools/tool/{api.get('/tools/refund')['id']}/change/"
    action = page.replace("/change/", "/try/")
    [order] = re.findall(r'for="id_(field_\d)">order', api.pages.get(page).text)
    call = api.pages.form(page, action)

    done, _ = call(**{order: "7"}), call(**{order: "7"})
    api.post("/rules", {"name": "never", "tools": ["refund"], "action": "deny"})
    refused = api.pages.form(page, action)(**{order: "8"})

    assert [one.path for one in shop.received] == ["/orders/7/refunds"]
    assert text_of(done, "details.trial[open] [aria-label=Result]").startswith("Result Open the run")
    assert "never" in text_of(refused, "details.trial[open] [role=alert]")
    assert fields_in(done.text)["url"] == [api.get("/tools/refund")["http"]["url"]]
    assert "Try it" not in workspace.member("auditor").pages.get(page).text


def test_any_tool_of_an_mcp_server_is_tried_on_the_servers_page_and_no_other(api, shop):
    with mcp.Scripted() as crm:
        crm.tools.append(mcp.tool("zap"))
        page = f"/admin/tools/mcpserver/{mcp.install(api, crm)['id']}/change/"
        chosen = re.search(r'<option value="(\w+)">zap<', api.pages.get(page).text)[1]
        action = page.replace("/change/", "/try/?tool=")

        done = api.pages.post(action + chosen)
        other = api.pages.post(action + api.get("/tools/refund")["id"], field_0="7", field_1="7")

        assert (len(crm.calls), shop.received, other.status_code) == (1, [], 302)
    assert text_of(done, "details.trial[open] h2") == "zap"
