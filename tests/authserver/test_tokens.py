"""What an app's token may do, and what ends it."""

from datetime import timedelta
from functools import partial

import pytest
from django.utils import timezone
from selectolax.lexbor import LexborHTMLParser

from apps.accounts import services
from apps.accounts.models import AccessToken, SignIn
from apps.ledger.access.runs import visible_runs
from apps.tenancy.identity import from_authorization
from apps.tenancy.models import Membership
from tests.gateway.test_streams import a_hundred_words
from tests.support.api import Api, text_of
from tests.support.apps import App, answer
from tests.support.openai import says
from tests.support.queries import statements_of
from tests.support.workspaces import PASSWORD


def agent_of(api):
    return Api(api.url, api.post("/me/tokens")["access_token"])


def test_a_token_works_only_where_it_was_meant_for(server, workspace):
    owner = workspace.member("owner", is_instance_admin=True)
    tokens = {
        "mcp": App(server).sign_in(owner.pages).token,
        "crm": App(server).sign_in(owner.pages, resource=f"{server}/mcp/crm").token,
        "run": agent_of(owner).token,
    }
    paths = ["/mcp", "/mcp/crm", "/mcp/crm2", "/v1/models", "/api/v1/responses"]
    paths += [f"/api/v1/{one}" for one in ("me", "me/sessions", "me/tokens", "api-keys", "runs", "accounts")]

    def accepts(path, token):
        return owner.http.get(server + path, headers={"Authorization": f"Bearer {token}"}).status_code != 401

    assert {name: [path for path in paths if accepts(path, token)] for name, token in tokens.items()} == {
        "mcp": paths[:3],
        "crm": ["/mcp/crm"],
        "run": [*paths[:4], "/api/v1/me"],
    }
    me = Api(server, tokens["run"]).get("/me")
    assert (me["email"], me["scopes"], me["is_instance_admin"]) == (owner.email, ["run"], False)


def test_an_app_reaches_no_run_of_anyone_else(server, workspace, app):
    workspace.member("dev").invoke("lookup", {"order": "7"})
    app.sign_in(workspace.owner.pages)
    own = app.rpc("tools/call", name="lookup", arguments={"order": "7"}).json()["result"]["_meta"]

    actor = from_authorization(f"Bearer {app.token}", path="/mcp").require_actor()
    with workspace.scope():
        assert [run.id for run in visible_runs(actor)] == [own["soit/run_id"]]


def test_coding_agents_share_one_session_and_each_token_lasts_by_itself(workspace, doors_for, model):
    member = workspace.member("dev")
    first, second = agent_of(member), agent_of(member)
    model.will(says("A"), says("B"))

    assert doors_for(first).post("chat/completions").status_code == 200
    beside_another = {"X-Api-Key": second.token, "Authorization": "Bearer unrelated"}
    assert doors_for(second).post("messages", beside_another).status_code == 200
    assert [one["scope"] for one in member.all("/me/sessions")] == ["run", "account"]
    assert member.with_key("admin").refused("POST", "/me/tokens")["status"] == 403

    AccessToken.objects.filter(sign_in__user=member.user).update(expires_at=timezone.now())
    assert "expired" in first.refused("GET", "/me")["message"]


def test_a_user_calls_what_they_were_given_and_no_more(server, workspace, app, doors_for):
    user = workspace.member("user")
    app.sign_in(user.pages)
    agent = doors_for(agent_of(user))

    def listed():
        replies = (app.rpc("tools/list"), agent.rpc("tools/list"))
        return ["support" in [tool["name"] for tool in one.json()["result"]["tools"]] for one in replies]

    assert listed() == [False, False]
    workspace.owner.post("/grants", {"agent": "support", "member": user.email, "permission": "run"})
    assert listed() == [True, True]
    assert "Done." in app.rpc("tools/call", name="support", arguments={"input": "Hi"}).text
    assert "Notebook" in user.pages.get("/accounts/security/").text
    assert "soit token" in user.pages.get("/console/connect/").text


def test_a_call_costs_a_token_the_same_queries_as_a_key(workspace, app, key, doors_for):
    def queries_for(caller):
        call = partial(doors_for(caller).tool, "lookup", order="7")
        call()
        with statements_of("counted") as statements:
            assert not call({"X-Request-Id": "counted"}).get("isError")
        return statements

    credential, *rest = queries_for(key)

    assert credential == "SELECT tenancy_apikey"
    for caller in (app.sign_in(workspace.owner.pages), agent_of(workspace.owner)):
        assert queries_for(caller) == ["SELECT tenancy_membership", *rest]


def rejoin(workspace, member):
    workspace.owner.ok("DELETE", f"/members/{member.email}")
    with workspace.scope():
        Membership.objects.create(user=member.user, role="dev")


ENDINGS = {
    "sign out": lambda w, member: member.pages.post("/accounts/logout/"),
    "sessions by owner": lambda w, member: w.owner.post(f"/members/{member.email}/sessions/revoke-all"),
    "password": lambda w, member: member.post(
        "/me/password", {"current_password": PASSWORD, "new_password": "another long phrase"}
    ),
    "expiry": lambda w, member: SignIn.objects.filter(user=member.user).update(expires_at=timezone.now()),
    "second factor required": lambda w, member: w.owner.ok("PUT", "/sign-in-policy", {"require_mfa": True}),
    "membership, though they join again": rejoin,
    "account": lambda w, member: member.post("/me/closure"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_tokens_stop_and_streams_close_with_what_is_behind_them(server, workspace, model, doors_for, ending):
    member = workspace.member("dev")
    app, command = App(server).sign_in(member.pages), App(server, "soit-cli").sign_in(member.pages)
    agent = doors_for(agent_of(Api(server, command.token)))
    model.will(model.hang)
    call = {"name": "support", "arguments": {"input": "Hi"}, "_meta": {"progressToken": 1}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    headers = {"Authorization": f"Bearer {app.token}", "Accept": "application/json, text/event-stream"}

    with app.http.stream("POST", "/mcp", json=message, headers=headers) as stream:
        assert agent.rpc("ping").status_code == 200
        ENDINGS[ending](workspace, member)

        assert {app.rpc().status_code, agent.rpc("ping").status_code} <= {401, 403}
        assert app.refresh().json()["error"] == "invalid_grant"
        assert "has ended" in stream.read().decode()


def test_a_models_stream_closes_when_the_command_signs_out(workspace, model, doors_for):
    member = workspace.member("dev")
    agent = doors_for(agent_of(member))
    model.will(a_hundred_words())

    with agent.stream("chat/completions") as stream:
        member.post("/logout")
        assert "UNAUTHORIZED" in stream.read().decode()


def test_an_app_has_its_own_idle_time_and_cannot_stretch_the_sign_in(server, empty):
    member = empty.member("dev")
    pages, own = member.pages, SignIn.objects.filter(user=member.user)
    own.update(created_at=timezone.now() - timedelta(hours=3))
    empty.owner.ok("PUT", "/sign-in-policy", {"idle_minutes": 30})
    app = App(server).sign_in(pages)
    held = own.get(app="Notebook")
    browser = own.get(id=held.parent_id)
    assert (held.expires_at, held.idle_minutes, services.is_fresh(held.id)) == (browser.expires_at, 30, False)

    own.update(last_active_at=timezone.now() - timedelta(minutes=5))
    assert app.rpc().status_code == 200
    assert own.get(id=held.id).idle_until > held.idle_until
    assert own.get(id=browser.id).idle_until == browser.idle_until

    empty.owner.ok("PUT", "/sign-in-policy", {"session_hours": 2})
    assert app.rpc().status_code == 401


def test_consent_and_tokens_obey_the_sign_in_policy(server, empty, app):
    member = empty.member("dev")
    app.sign_in(member.pages)
    with empty.scope():
        Membership.objects.filter(user=member.user).update(sso_group="engineering")

    assert "single sign-on" in app.rpc().json()["error"]["message"]
    refused = answer(member.pages, app.address())
    assert (refused.status_code, "single sign-on" in text_of(refused)) == (403, True)


def test_a_person_and_an_owner_see_an_app_and_end_it(server, empty):
    member, owner = empty.member("dev"), empty.owner
    apps = [App(server, client_name=name).sign_in(member.pages) for name in ("One", "Two", "Three")]
    ids = {one["app"]: one["id"] for one in owner.all("/sessions")}
    assert f"One 127.0.0.1 Call tools and agents over MCP In {empty.name}" in spaced(
        member, "/accounts/security/"
    )
    assert "App: Two" in owner.pages.get("/admin/accounts/signin/?scope__exact=mcp").text
    [allowed, *_] = owner.all("/audit-events?action=session.app_allowed")
    assert (allowed["actor"], allowed["details"]["app"]) == (member.email, "Three")

    member.pages.confirm("/accounts/security/", end=ids["One"])
    owner.pages.confirm(f"/admin/accounts/signin/{ids['Two']}/change/")

    assert [app.rpc().status_code for app in apps] == [401, 401, 200]
    owner.ok("DELETE", f"/members/{member.email}")
    assert [one["app"] for one in member.all("/me/sessions")] == [None, None]


def spaced(member, path):
    return " ".join(LexborHTMLParser(member.pages.get(path).text).body.text(separator=" ").split())
