import re
import secrets

from tests.support.api import Api, Pages
from tests.support.workspaces import PASSWORD, Workspace


def invite(api, role="dev", email=None):
    return api.post("/invitations", {"email": email or f"{secrets.token_hex(4)}@example.com", "role": role})


def test_an_invitation_works_once_and_gives_its_role(server, empty):
    invitation = invite(empty.owner, "auditor")
    body = {"token": invitation["token"], "password": PASSWORD}

    Api(server).post("/invitations/accept", body)

    assert Api.signed_in(server, invitation["email"], PASSWORD).get("/me")["role"] == "auditor"
    assert Api(server).refused("POST", "/invitations/accept", body)["status"] == 404


def test_an_invitations_link_signs_the_new_member_in(server, empty):
    link, pages = invite(empty.owner)["url"], Pages(server)

    assert "too short" in pages.post(link, password="abc").text
    pages.post(link, password=PASSWORD)

    assert empty.name in pages.get("/console/").text


def test_an_invitation_cannot_take_over_an_account(server, empty):
    victim = Workspace(server).owner
    token = invite(empty.owner, email=victim.email)["token"]

    assert (
        Api(server).refused("POST", "/invitations/accept", {"token": token, "password": "my own password"})[
            "status"
        ]
        == 400
    )
    Api(server).post("/invitations/accept", {"token": token, "password": PASSWORD})
    assert Api(server, victim.token, empty.name).get("/me")["role"] == "dev"
    assert victim.get("/me")["role"] == "owner"


def test_an_admin_does_not_manage_owners(empty):
    admin = empty.member("admin")

    attempts = [
        ("POST", "/invitations", {"email": "a@example.com", "role": "owner"}),
        ("PATCH", f"/members/{admin.member_id}", {"role": "owner"}),
        ("PATCH", f"/members/{empty.owner.member_id}", {"role": "dev"}),
        ("DELETE", f"/members/{empty.owner.member_id}"),
    ]

    assert [admin.refused(*attempt)["status"] for attempt in attempts] == [403] * 4


def test_the_last_owner_stays(empty):
    path = f"/members/{empty.owner.member_id}"

    assert (
        empty.owner.refused("DELETE", path)["status"]
        == empty.owner.refused("PATCH", path, {"role": "dev"})["status"]
        == 409
    )


def test_an_instance_admin_creates_a_tenant_and_owns_its_workspace(server, empty):
    operator = empty.member("viewer", is_instance_admin=True)

    tenant = operator.post("/tenants", {"name": f"{empty.name}-2"})

    assert Api(server, operator.token, tenant["workspace"]["id"]).get("/me")["role"] == "owner"
    assert operator.refused("POST", "/tenants", {"name": tenant["name"]})["code"] == "CONFLICT"


def test_every_privileged_change_is_audited(workspace, api):
    member = workspace.member("dev")
    before = api.all("/audit-events")[0]["id"]

    api.ok("DELETE", f"/invitations/{invite(api)['id']}")
    api.patch(f"/members/{member.member_id}", {"role": "viewer"})
    api.ok("DELETE", f"/members/{member.member_id}")
    api.ok("DELETE", f"/api-keys/{api.with_key('run').key_id}")
    api.patch("/secrets/shop-token", {"value": "rotated"})
    api.ok("PUT", "/egress", {"allow": ["example.com"]})
    workspace.publish(tools=[])
    for path in (
        "/agents/support",
        "/tools/refund",
        "/models/fast",
        "/providers/local",
        "/secrets/model-key",
    ):
        api.ok("DELETE", path)

    events = [event for event in reversed(api.all("/audit-events")) if event["id"] > before]
    assert " ".join(event["action"] for event in events) == (
        "member.invited invitation.withdrawn member.role_changed member.removed api_key.created "
        "api_key.revoked "
        "secret.rotated egress.updated agent.updated agent.published agent.deleted tool.deleted "
        "model.deleted "
        "provider.deleted secret.deleted"
    )
    assert {event["actor"] for event in events} == {api.email}


def test_a_keys_invitation_ends_with_the_key(server, empty):
    key = empty.owner.with_key("admin")
    token = invite(key, "owner")["token"]

    empty.owner.ok("DELETE", f"/api-keys/{key.key_id}")

    assert (
        Api(server).refused("POST", "/invitations/accept", {"token": token, "password": PASSWORD})["status"]
        == 404
    )


def test_the_admin_invites_withdraws_and_removes(server, empty):
    pages, dev = empty.owner.pages, empty.member("dev")

    invited = pages.post("/admin/tenancy/invitation/add/", email="new@example.com", role="viewer").text
    link = re.search(r"/invitations/[\w-]+", invited)[0]
    assert Pages(server).get(link).status_code == 200
    pages.confirm(f"/admin/tenancy/invitation/{empty.owner.all('/invitations')[0]['id']}/delete/")
    pages.confirm(f"/admin/tenancy/membership/{dev.member_id}/delete/")

    assert Pages(server).get(link).status_code == 404
    assert dev.refused("GET", "/runs")["code"] == "FORBIDDEN"
