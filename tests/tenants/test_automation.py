"""A tenant's admins, and what its key can do."""

import pytest

from tests.support.api import Api
from tests.support.workspaces import Workspace

KEY = {"name": "deploy", "scopes": ["admin"], "expires_in_days": 30}


@pytest.fixture
def robot(server, admin):
    admin.apply(service_accounts=[{"name": "terraform", "role": "admin"}])
    return Api(server, admin.post("/api-keys", {**KEY, "service_account": "terraform"})["key"])


def test_a_tenants_key_sets_up_a_workspace_from_nothing(server, api, admin, robot):
    place = f"{admin.route}/workspaces/staging"
    entry = {"name": "staging", "owners": [api.email], "service_accounts": [{"name": "ci", "role": "admin"}]}
    manifest = {"soit": 1, "workspaces": [entry], "rules": [{"name": "none", "action": "deny"}]}

    first, again = (robot.post(f"{admin.route}/apply", manifest)["changes"] for _ in range(2))
    key = robot.post(f"{place}/api-keys", {**KEY, "service_account": "ci"})

    assert [(one["name"], one["action"]) for one in first] == [
        (name, "created") for name in ("staging", "staging/ci", "none")
    ]
    assert {one["action"] for one in again} == {"unchanged"}
    assert entry["owners"] in [one["owners"] for one in robot.get(f"{admin.route}/export")["workspaces"]]
    program = Api(server, key["key"])
    program.apply(groups=[{"name": "finance"}])
    [made] = api.in_workspace("staging").all("/audit-events?action=api_key.created")
    assert made["actor"].startswith("terraform@")
    assert [one["id"] for one in robot.all(f"{place}/api-keys")] == [key["id"]]
    robot.ok("DELETE", f"{place}/api-keys/{key['id']}")
    assert program.refused("GET", "/groups")["status"] == 401
    robot.ok("DELETE", f"{place}/service-accounts/ci")
    assert robot.all(f"{place}/service-accounts") == []


def test_it_makes_no_key_for_a_person_or_for_the_tenant(workspace, api, admin, robot):
    own, place = api.with_key("read"), f"{admin.route}/workspaces/{workspace.name}/api-keys"
    api.apply(tenant_access={"service_accounts": True})
    its_own = {**KEY, "service_account": "terraform"}

    assert robot.refused("POST", place, KEY)["details"]["field"] == "service_account"
    assert robot.refused("POST", "/api-keys", its_own)["status"] == 403
    assert (
        robot.refused("POST", f"{admin.route}/workspaces/tenant:{workspace.name}/api-keys", its_own)["status"]
        == 404
    )
    assert robot.all(place) == []
    assert robot.refused("DELETE", f"{place}/{own.key_id}")["status"] == 404


def test_it_gets_no_key_to_a_workspace_that_has_not_allowed_that(workspace, api, admin, robot):
    api.apply(service_accounts=[{"name": "reader", "role": "auditor"}])
    place, key = f"{admin.route}/workspaces/{workspace.name}", {**KEY, "service_account": "reader"}
    entry = {"name": workspace.name, "service_accounts": [{"name": "spy", "role": "admin"}]}

    for path, body in (
        (f"{place}/api-keys", key),
        (f"{place}/service-accounts", entry["service_accounts"][0]),
        (f"{admin.route}/apply", {"soit": 1, "workspaces": [entry]}),
    ):
        assert "does not let its tenant" in robot.refused("POST", path, body)["message"]
    robot.post(f"{admin.route}/apply", robot.get(f"{admin.route}/export"))

    api.pages.post("/admin/policy/tenantpolicy/access/", allow="")
    assert robot.post(f"{place}/api-keys", key)["key"]


def test_nobody_from_outside_the_tenant_is_made_a_member(server, admin):
    stranger = Workspace(server).owner

    refusals = [
        admin.refused("POST", f"{admin.route}/{path}", body)["message"].replace(email, "")
        for email in (stranger.email, "nobody@example.com")
        for path, body in (("workspaces", {"name": "new", "owners": [email]}), ("admins", {"email": email}))
    ]

    assert refusals[:2] == refusals[2:]
    assert len(stranger.all("/workspaces")) == 1


def test_an_instance_admin_names_the_first_admin_who_keeps_their_workspace(workspace, api):
    route, operator = (
        f"/tenants/{workspace.name}",
        Workspace(workspace.url).member("viewer", is_instance_admin=True),
    )
    assert api.refused("POST", f"{route}/admins", {"email": api.email})["status"] == 403

    member = operator.post(f"{route}/admins", {"email": api.email})

    api.post(f"{route}/apply", {"soit": 1, "limits": [{"name": "pace", "per_day": 9}]})
    assert api.get("/me")["workspace"]["name"] == workspace.name
    assert [one["name"] for one in api.all("/workspaces")] == [workspace.name]
    assert api.with_key("admin").refused("GET", f"{route}/export")["status"] == 403
    api.in_workspace(f"tenant:{workspace.name}").ok("DELETE", f"/members/{member['id']}")
    assert api.refused("GET", f"{route}/export")["status"] == 403


def test_nothing_runs_with_a_tenants_key(server, robot):
    chat = robot.http.post(f"{server}/v1/chat/completions", json={"model": "fast", "messages": []})

    assert (chat.status_code, "nothing runs there" in chat.text) == (403, True)
    assert robot.refused("GET", "/runs")["status"] == 403


def test_each_kind_of_manifest_says_where_the_others_sections_belong(api, admin):
    assert "--tenant" in api.refused("POST", "/apply", {"soit": 1, "workspaces": []})["message"]
    refusal = admin.refused("POST", f"{admin.route}/apply", {"soit": 1, "agents": []})
    assert "a workspace's manifest" in refusal["message"]


def test_a_manifest_with_a_mistake_adds_no_workspace(api, admin):
    manifest = {"soit": 1, "workspaces": [{"name": "new", "owners": [api.email]}], "rules": [{"name": "x"}]}

    assert admin.refused("POST", f"{admin.route}/apply", manifest)["details"]["field"] == "rules[0].action"

    assert len(admin.all(f"{admin.route}/workspaces")) == 1
