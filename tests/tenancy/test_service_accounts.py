import pytest

from tests.support.api import Api


@pytest.fixture
def robot(api):
    api.apply(service_accounts=[{"name": "robot", "role": "dev"}])
    return api.with_key("admin", service_account="robot")


def test_it_acts_as_itself_with_its_own_role_and_outlasts_its_maker(workspace, api):
    admin = workspace.member("admin")
    account = admin.post("/service-accounts", {"name": "robot", "role": "dev"})
    robot = admin.with_key("admin", service_account="robot")
    api.ok("DELETE", f"/members/{admin.email}")

    run = robot.run()

    assert (run["status"], robot.get("/me")["email"]) == ("succeeded", account["principal"])
    assert robot.refused("PUT", "/egress", {})["status"] == 403
    api.patch("/service-accounts/robot", {"role": "viewer"})
    assert robot.refused("POST", "/agents/support/runs", {"input": "Hi"})["status"] == 403
    api.ok("DELETE", "/service-accounts/robot")
    assert robot.refused("GET", "/me")["status"] == 401
    assert api.failed_evidence(run) == []


def test_it_is_no_person(server, api, robot):
    principal = api.patch("/service-accounts/robot", {"role": "admin"})["principal"]
    api.apply(rules=[{"name": "ask", "tools": ["refund"], "action": "require_approval"}])
    approval = api.invoke("refund", {"order": "7"}).json()["approval_id"]

    assert robot.refused("POST", f"/approvals/{approval}/approve")["status"] == 403
    assert api.refused("PATCH", "/service-accounts/robot", {"role": "owner"})["status"] == 400
    assert api.refused("PATCH", f"/members/{principal}", {"role": "owner"})["status"] == 404
    assert api.refused("POST", "/invitations", {"email": principal, "role": "dev"})["status"] == 400
    assert Api(server).refused("POST", "/login", {"email": principal, "password": "!"})["status"] == 401
    assert len(api.all("/members")) == 1


def test_only_admins_make_and_rotate_its_keys(workspace, robot):
    dev, admin = workspace.member("dev"), workspace.member("admin")
    body = {"name": "x", "scopes": ["run"], "expires_in_days": 1, "service_account": "robot"}
    assert [who.refused("POST", "/api-keys", body)["status"] for who in (dev, robot)] == [403, 403]

    new = admin.post(f"/api-keys/{robot.key_id}/rotate", {"overlap_seconds": 60})

    assert new["service_account"] == "robot"
    assert Api(robot.url, new["key"]).get("/me")["id"] == robot.get("/me")["id"]


def test_a_key_shows_its_last_use(api, robot):
    assert api.get(f"/api-keys/{robot.key_id}")["last_used_at"] is None

    robot.get("/agents")

    key = api.get(f"/api-keys/{robot.key_id}")
    assert (key["last_used_at"] > key["created_at"], key["last_used_from"]) == (True, "127.0.0.1")
    assert api.get("/service-accounts/robot")["last_active_at"]


def test_a_budget_can_cover_it_alone(api, robot):
    api.apply(budgets=[{"name": "robots", "amount": "0.002", "service_account": "robot"}])

    statuses = [who.invoke("refund", {"order": "7"}).status_code for who in (robot, robot, api)]

    assert statuses == [200, 402, 200]
    assert "budget robots" in api.refused("DELETE", "/service-accounts/robot")["message"]


def test_the_admin_adds_one_and_its_key(empty):
    pages = empty.owner.pages

    pages.post("/admin/tenancy/serviceaccount/add/", name="robot", role="viewer")
    page = pages.post(
        "/admin/tenancy/apikey/add/", name="ci", scopes="read", expires_in_days=1, service_account="robot"
    )

    key = "soit_" + page.text.partition('value="soit_')[2].partition('"')[0]
    assert Api(empty.url, key).get("/me")["email"].startswith("robot@")
