import re
from html import unescape

import pytest

from apps.tenancy.models import Membership
from tests.support.api import links_in
from tests.support.openai import calls, says
from tests.support.upstream import Answer
from tests.support.workspaces import Workspace

MARKUP = "<script>alert(1)</script>"


def crawl(pages):
    """Every page that links lead to."""
    seen, waiting = {}, {"/console/"}
    while waiting:
        path = waiting.pop()
        response = seen[path] = pages.get(path)
        if "html" in response.headers["Content-Type"] and "?" not in path:
            links = {
                response.url.path + link if link.startswith("?") else link for link in links_in(response.text)
            }
            waiting |= links - seen.keys()
    return seen


@pytest.mark.parametrize(
    "role",
    ["owner", *(pytest.param(role, marks=pytest.mark.lengthy) for role in ("auditor", "dev", "viewer"))],
)
def test_every_link_works_for_every_role_and_text_stays_text(workspace, api, model, shop, role):
    api.patch("/tools/refund", {"description": MARKUP})
    workspace.publish(description=MARKUP, instructions=f"</textarea>{MARKUP}")
    model.will(calls(("refund", {"order": MARKUP}), (MARKUP, {})), says(MARKUP))
    shop.will(Answer({MARKUP: MARKUP * 500}))
    api.run(MARKUP, end_user=MARKUP)

    seen = crawl((api if role == "owner" else workspace.member(role)).pages)
    assert {path: page.status_code for path, page in seen.items() if page.status_code != 200} == {}
    html = [page.text for page in seen.values() if "html" in page.headers["Content-Type"]]
    assert not any(MARKUP in text for text in html)
    assert any(MARKUP in unescape(text) for text in html)
    assert not any(re.search(r'(src|<link[^>]*href)="(https?:)?//', text) for text in html)


def test_an_empty_workspace_says_what_belongs_on_each_page(empty):
    pages = empty.owner.pages

    assert "No agents yet" in pages.get("/console/agents/").text
    assert "has none" in pages.get("/console/new-agent/").text
    assert "No runs yet" in pages.get("/console/runs/").text
    assert "No secrets yet" in pages.get("/admin/secrets/secret/").text


def test_a_chat_message_posted_twice_starts_one_run(api, model):
    submit = api.pages.form("/console/chat/support/")

    first, second = submit(message="Hi\r\nthere"), submit(message="Hi\r\nthere")

    assert first.headers["Location"] == second.headers["Location"]
    assert [run["input"] for run in api.all("/runs")] == ["Hi\nthere"]


def test_a_form_left_open_in_another_workspace_is_refused(empty):
    pages = empty.owner.pages
    pages.post("/console/workspaces/", name="second")

    response = pages.post("/admin/egress/workspacelists/", allow="example.com", workspace_id=empty.id)

    assert response.status_code == 409
    assert "<b>second</b>" in pages.get("/console/").text
    pages.post("/console/workspaces/switch/", to=empty.id)
    assert f"<b>{empty.name}</b>" in pages.get("/console/").text


def test_a_key_made_in_the_console_works(empty):
    page = empty.owner.pages.post("/console/api-keys/", name="ci", scopes="read", expires_in_days=5).text

    key = re.search(r'value="(soit_[^"]+)"', page)[1]

    assert empty.owner.get("/me", headers={"Authorization": f"Bearer {key}"})["scopes"] == ["read"]
    assert key not in empty.owner.pages.get("/console/api-keys/").text


def test_changing_the_password_keeps_this_browser_signed_in(empty):
    pages = empty.owner.pages

    pages.post(
        "/console/password/", current_password="correct horse battery", new_password="another long phrase"
    )

    assert "Changed your password" in pages.get("/console/").text


@pytest.mark.parametrize(
    ("side", "role", "lands_on"),
    [("admin", "auditor", "/admin/"), ("admin", "dev", "/console/"), ("console", "owner", "/console/")],
)
def test_the_switcher_keeps_its_side_where_the_other_role_opens_it(server, empty, side, role, lands_on):
    other, pages = Workspace(server), empty.owner.pages
    with other.scope():
        Membership.objects.create(user=empty.owner.user, role=role)
    assert f'name="to" value="{other.id}"' in pages.get(f"/{side}/").text

    response = pages.post("/console/workspaces/switch/", to=other.id, side=side)

    assert response.headers["Location"] == lands_on
    assert f"<b>{other.name}</b>" in pages.get(lands_on).text


@pytest.mark.parametrize(
    ("path", "entries"),
    [
        ("/console/connect/", ["Connect your app"]),
        ("/console/connections/", ["Linked accounts"]),
        ("/console/agents/support/versions/", ["Agents"]),
        ("/console/new-trigger/", ["Schedules"]),
        ("/console/password/", []),
        ("/admin/llm/model/add/", ["Models"]),
    ],
)
def test_the_menu_marks_where_a_page_belongs(api, path, entries):
    menu = api.pages.get(path).text.partition("<main")[0]

    assert re.findall(r'aria-current="page">([^<]+)', menu) == entries
