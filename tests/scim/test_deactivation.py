"""What a deactivation ends, what it leaves, and what one tenant's token can do to another's people."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.core.errors import SoitError
from apps.core.scope import in_workspace, unscoped
from apps.ops.backup import post_restore
from apps.tenancy.models import Membership
from tests.support.api import Api
from tests.support.apps import App
from tests.support.scim import USER, Provider, address, path_of, roles_in, sign_in
from tests.support.workspaces import PASSWORD, Workspace


def add(workspace, member, role="dev"):
    with workspace.scope():
        Membership.objects.create(user=member.user, role=role)
    return Api(workspace.url, member.token, workspace.id)


def invite(workspace, email):
    return {
        "token": workspace.owner.post("/invitations", {"email": email, "role": "dev"})["token"],
        "password": PASSWORD,
    }


def test_a_deactivation_ends_every_membership_key_and_session_in_the_tenant(server, empty, idp):
    ada, sibling = empty.member("dev"), empty.sibling()
    callers = [ada, ada.with_key("read"), add(sibling, ada).with_key("read")]

    idp.set(idp.user(ada.email), active=False)

    assert [one.refused("GET", "/me")["status"] for one in callers] == [401] * 3
    assert (
        Api(server).refused("POST", "/refresh", {"refresh_token": ada.tokens["refresh_token"]})["status"]
        == 401
    )
    assert roles_in(empty) == roles_in(sibling) == {}
    [event] = idp.events("scim_user.deactivated")
    assert (event["actor"], event["details"]["removed_from"]) == ("scim:idp", [empty.name, sibling.name])
    assert sibling.owner.all("/audit-events?action=member.removed")[0]["actor"] == "scim:idp"


def test_their_account_sessions_and_keys_in_another_tenant_go_on(server, empty, idp):
    ada, other = empty.member("dev"), Workspace(server)
    there = add(other, ada)
    key_here, key_there = ada.with_key("read"), there.with_key("read")
    app_here, app_there = (App(server).sign_in(ada.pages, workspace=one.id) for one in (empty, other))

    idp.set(idp.user(ada.email), active=False, userName=address(), password="taken over, or not")

    assert key_here.refused("GET", "/me")["status"] == 401
    assert [(app.rpc().status_code, app.refresh().status_code) for app in (app_here, app_there)] == [
        (401, 400),
        (200, 200),
    ]
    assert Api(server, ada.token, empty.id).refused("GET", "/members")["status"] == 404
    for caller in (there, key_there, Api.signed_in(server, ada.email, PASSWORD)):
        assert (caller.get("/me")["email"], caller.get("/me")["workspace"]["id"]) == (ada.email, other.id)


def test_a_token_can_neither_see_nor_enrol_nor_shut_out_another_tenants_person(server, empty, idp):
    other = Workspace(server)
    theirs, victim, nobody = Provider(other), other.member("dev"), address()
    User.objects.filter(id=victim.user.id).update(email_verified_at=victim.user.created_at)
    other.allow_groups("their staff")
    their_user, their_group = theirs.user(victim.email), theirs.add_group("Theirs")
    assert idp.find(f'userName eq "{victim.email}"') == idp.find('displayName eq "Theirs"', "Groups") == []
    for resource in (their_user, their_group):
        for method in ("GET", "PUT", "PATCH", "DELETE"):
            assert idp.refused(method, path_of(resource), resource) == (404, None)

    users = [idp.add_user(email) for email in (victim.email, nobody)]
    group = idp.add_group("their staff", *users)
    empty.owner.apply(sign_in_policy={"sso_groups": [{"group": "their staff", "role": "dev"}]})
    sign_in(victim.email, ["their staff"])
    with pytest.raises(SoitError, match="None of your groups"):
        sign_in(nobody, ["their staff"])

    assert roles_in(empty) == {}
    adding = {"Operations": [{"op": "add", "path": "members", "value": [{"value": their_user["id"]}]}]}
    assert idp.refused("PATCH", path_of(group), adding) == (400, "invalidValue")
    for user in users:
        idp.set(user, active=False)
    # Nothing tells the address that has an account from the one that has none.
    first, second = idp.events("scim_user.deactivated")
    assert first["details"] == second["details"]
    assert [one["memberships"] for one in idp.admin.all(f"{idp.tenant}/provisioned-users?limit=2")] == [
        [],
        [],
    ]
    assert victim.get("/me")["role"] == "dev"
    assert theirs.read(their_user)["active"] is True


def test_a_name_in_one_tenants_directory_is_no_claim_in_another(server, empty, idp):
    other, eve = Workspace(server), empty.member("dev")
    User.objects.filter(id=eve.user.id).update(email_verified_at=eve.user.created_at)
    other.allow_groups("their admins")
    Provider(other).add_user(eve.email)
    idp.add_group("their admins", idp.user(eve.email))
    for workspace in (empty.sibling(), other):
        workspace.owner.apply(sign_in_policy={"sso_groups": [{"group": "their admins", "role": "admin"}]})

    user = sign_in(eve.email, None)

    assert (user.sso_identities.get().groups, roles_in(other)) == ([], {})


@pytest.mark.parametrize("is_deleted", [False, True])
def test_they_cannot_come_back_until_the_provider_says_so(server, empty, idp, is_deleted):
    email, sibling, staff = address(), empty.sibling(), f"{empty.name} staff"
    empty.allow_groups(staff)
    empty.owner.apply(sign_in_policy={"sso_groups": [{"group": staff, "role": "dev"}]})
    sign_in(email, [staff])
    old, user = invite(sibling, email), idp.user(email)

    if is_deleted:
        idp.ok("DELETE", path_of(user))
    else:
        # Entra ID also changes the name of someone whom it has soft-deleted.
        idp.set(user, active=False, userName=f"0b6a2c1e{email}", emails=[])
    sign_in(email, [staff])

    assert roles_in(empty) == {}
    assert Api(server).refused("POST", "/invitations/accept", old)["status"] == 404
    assert (
        "deactivated"
        in sibling.owner.refused("POST", "/invitations", {"email": email, "role": "dev"})["message"]
    )

    idp.add_user(email) if is_deleted else idp.set(user, active=True)
    sign_in(email, [staff])
    assert roles_in(empty) == {email: "dev"}
    assert invite(sibling, email)


def test_a_sign_in_shows_whose_account_has_an_address_from_before_a_rename(empty, idp):
    old, new, staff = address("old"), address("new"), f"{empty.name} staff"
    empty.allow_groups(staff)
    empty.owner.apply(sign_in_policy={"sso_groups": [{"group": staff, "role": "dev"}]})
    sign_in(old, [staff])
    user = idp.add_user(new)

    sign_in(new, [staff], subject=old)
    assert idp.find(f'userName eq "{old}"') == []
    idp.set(user, active=False)

    assert roles_in(empty) == {}


def test_of_two_users_with_one_address_the_account_is_the_one_named_by_it(empty, idp):
    ada = empty.member("dev")
    second = idp.add_user("admin-ada", ada.email)
    own = idp.add_user(ada.email, ada.email)

    idp.set(second, active=False)
    assert roles_in(empty) == {ada.email: "dev"}
    assert idp.events("scim_user.deactivated")[0]["details"]["still_active_as"] == [ada.email]
    page = idp.admin.pages.get(f"/admin/tenancy/directoryuser/{second['id']}/change/")
    assert f"still active as {ada.email}" in page.text
    idp.set(second, active=True)
    idp.set(own, active=False)
    assert roles_in(empty) == {}


def test_whoever_accepts_an_invitation_as_they_are_deactivated_is_out(server, empty, idp):
    emails = [address() for _ in range(6)]
    pairs = [(invite(empty, email), idp.add_user(email)) for email in emails]

    with ThreadPoolExecutor(4) as pool:
        started = [
            future
            for joining, user in pairs
            for future in (
                pool.submit(Api(server).send, "POST", "/invitations/accept", joining),
                pool.submit(idp.set, user, active=False),
            )
        ]

    assert max(one.result().status_code for one in started[::2]) < 500
    assert [one.result()["active"] for one in started[1::2]] == [False] * 6
    assert roles_in(empty) == {}


def test_two_users_cannot_share_an_address_that_is_the_name_of_neither(empty, idp):
    ada = empty.member("dev")
    first, second = idp.add_user("admin-ada", ada.email), idp.add_user("ada")
    emails = {"emails": [{"value": ada.email}]}

    assert idp.refused("POST", "/Users", {"schemas": [USER], "userName": "x", **emails})[0] == 409
    assert idp.refused("PUT", path_of(second), {**second, **emails})[0] == 409
    idp.set(first, active=False)
    assert roles_in(empty) == {}
    idp.set(second, **emails)
    assert idp.refused("PUT", path_of(first), {**first, "active": True})[0] == 409


def test_a_last_owner_goes_too_and_a_tenant_admin_promotes_only_an_invited_admin(server, empty, idp):
    dev, admin, mapped = (empty.member(role) for role in ("dev", "admin", "admin"))
    alone, trusting, path = empty.sibling(), empty.sibling(), f"{idp.tenant}/ownerless-workspaces"
    trusting.owner.apply(tenant_access={"service_accounts": True})
    with empty.scope():
        Membership.objects.filter(user=mapped.user).update(sso_group="Admins")

    def name(caller, workspace, email):
        return caller.send("POST", path, {"workspace": workspace.name, "email": email}).status_code

    assert name(idp.admin, empty, admin.email) == 400
    for workspace in (empty, trusting, alone):
        idp.set(idp.user(workspace.owner.email), active=False)

    assert empty.owner.refused("GET", "/me")["status"] == 401
    assert idp.events("scim_user.deactivated")[0]["details"]["left_without_an_owner"] == [alone.name]
    assert {one["id"] for one in idp.admin.all(path)} == {alone.id, empty.id, trusting.id}
    for workspace in (empty, alone):
        assert [name(idp.admin, workspace, one.email) for one in (idp.admin, dev, mapped)] == [403] * 3
    assert (name(idp.admin, empty, admin.email), name(idp.admin, trusting, dev.email)) == (200, 200)
    operator = Workspace(server).member("dev", is_instance_admin=True)
    assert [name(operator, alone, email) for email in (address(), dev.email)] == [400, 200]
    assert (idp.admin.all(path), admin.get("/me")["role"]) == ([], "owner")


def test_a_token_cannot_bring_back_its_own_maker(empty, idp):
    successor, email = Provider(empty), idp.admin.email
    user, other, group = idp.user(email), idp.add_user("other"), idp.add_group("Admins")
    again = {"schemas": [USER], "userName": email}

    idp.set(user, active=False)
    requests = [
        ("PUT", path_of(user), {**user, "active": True}),
        ("PUT", path_of(other), {**other, "emails": [{"value": email}]}),
        ("PUT", path_of(group), {**group, "members": [{"value": user["id"]}]}),
    ]
    assert [idp.refused(*one)[0] for one in requests] == [403] * 3
    idp.join(group, other)
    idp.ok("DELETE", path_of(user))
    assert idp.refused("POST", "/Users", again)[0] == 403

    assert successor.ok("POST", "/Users", again)["active"] is True


def test_the_service_accounts_keys_that_they_made_go_on_and_are_named(empty, idp):
    ada = empty.member("admin")
    ada.post("/service-accounts", {"name": "robot", "role": "dev"})
    key = ada.with_key("read", service_account="robot")

    idp.set(user := idp.user(ada.email), active=False)

    assert key.get("/me")["role"] == "dev"
    [named] = idp.events("scim_user.deactivated")[0]["details"]["to_rotate"]
    assert key.key_id in named
    assert named in idp.admin.pages.get(f"/admin/tenancy/directoryuser/{user['id']}/change/").text


def test_an_instance_admin_loses_the_workspaces_and_can_still_run_the_instance(empty, idp):
    operator = empty.member("admin", is_instance_admin=True)

    idp.set(user := idp.user(operator.email), active=False)
    idp.set(user, title="Gone")

    with unscoped():
        held = list(Membership.objects.filter(user=operator.user).values_list("workspace_id", "role"))
    assert held == [(empty.tenant.management_id, "viewer")]
    assert operator.all("/accounts")


def test_a_tenant_admin_can_forget_only_someone_who_is_deactivated(empty, idp):
    user = idp.add_user(email := address())
    path = f"{idp.tenant}/provisioned-users/{user['id']}"
    assert idp.admin.refused("DELETE", path)["status"] == 409

    idp.set(user, active=False)
    idp.admin.ok("DELETE", path)

    assert invite(empty, email)
    assert len(idp.events("scim_user.forgotten")) == 1


def test_a_member_who_leaves_is_listed_only_if_the_provider_has_sent_them(empty, idp):
    sent, unsent = empty.member("dev"), empty.member("dev")
    idp.set(idp.user(sent.email), title="Engineer")

    for member in (sent, unsent):
        member.post("/me/leave")

    assert [len(idp.find(f'userName eq "{one.email}"')) for one in (sent, unsent)] == [1, 0]


def test_a_restore_revokes_every_token(empty, idp):
    with in_workspace(empty.tenant.management_id), transaction.atomic():
        post_restore.hold_workspace(
            empty.tenant.management, timezone.now().isoformat(), 0, post_restore.HoldSummary()
        )

    assert idp.refused("GET", "/Users") == (401, None)
