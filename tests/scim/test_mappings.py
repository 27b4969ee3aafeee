"""One mapping serves a sign-in's claims and SCIM's groups."""

import pytest

from apps.tenancy.directory import lookup
from apps.tenancy.groups import groups_of
from apps.tenancy.models import Membership
from tests.support.api import Api, fields_in
from tests.support.scim import address, path_of, roles_in, sign_in
from tests.support.workspaces import PASSWORD


def map_groups(workspace, **roles):
    mappings = [{"group": group, "role": role} for group, role in roles.items()]
    workspace.owner.ok("PUT", "/sign-in-policy", {"sso_groups": mappings})


@pytest.fixture
def staff(empty):
    """A claim that marks the tenant's own people."""
    empty.allow_groups(name := f"{empty.name}_staff")
    return name


def test_groups_give_change_and_take_away_a_role_at_once(empty, idp):
    ada, sibling = empty.member("viewer"), empty.sibling()
    user = idp.user(ada.email)
    devs, admins = idp.add_group("Devs", user), idp.add_group("Admins", externalId="8aa1")
    assert sibling.owner.refused("PUT", "/sign-in-policy", {"sso_groups": [{"group": "No", "role": "dev"}]})

    for workspace in (empty, sibling):
        map_groups(workspace, **{"Devs": "dev", "8aa1": "admin"})
    assert roles_in(sibling) == {ada.email: "dev"}
    idp.join(admins, user)
    assert roles_in(sibling) == {ada.email: "admin"}
    idp.leave(admins, user)
    assert roles_in(sibling) == {ada.email: "dev"}
    idp.ok("DELETE", path_of(devs))
    assert (roles_in(sibling), roles_in(empty)) == ({}, {ada.email: "viewer"})

    map_groups(sibling, Devs="viewer")
    authors = [one["actor"] for one in sibling.owner.all("/audit-events?action=member.role_changed")]
    assert authors == ["scim:idp"] * 2
    for action in ("members_added", "members_removed"):
        assert [one["details"] for one in idp.events(f"scim_group.{action}")] == [
            {"members": [ada.email]}
        ] * 2


def test_a_newcomer_gets_their_roles_at_their_first_sign_in_and_again_when_reactivated(empty, idp, staff):
    idp.add_group("Devs", user := idp.add_user("E1", email := address()))
    map_groups(empty, Devs="dev")
    assert roles_in(empty) == {}

    sign_in(email, [staff])
    assert roles_in(empty) == {email: "dev"}
    idp.set(user, active=False)
    idp.set(user, active=True)
    assert roles_in(empty) == {email: "dev"}


@pytest.mark.parametrize("claims", [[], None])
def test_the_only_tenant_needs_no_claim(empty, idp, monkeypatch, claims):
    monkeypatch.setattr(lookup, "claimable_groups", lambda tenant_id: None)
    idp.add_group("Devs", idp.add_user(email := address()))
    map_groups(empty, Devs="dev")

    sign_in(email, claims)

    assert roles_in(empty) == {email: "dev"}


def test_accepting_an_invitation_brings_what_is_mapped_across_the_tenant(server, empty, idp):
    idp.add_group("Devs", idp.add_user(email := address()))
    map_groups(sibling := empty.sibling(), Devs="dev")
    invitation = empty.owner.post("/invitations", {"email": email, "role": "viewer"})

    Api(server).post("/invitations/accept", {"token": invitation["token"], "password": PASSWORD})

    assert roles_in(sibling) == {email: "dev"}


def test_scim_and_claims_do_not_undo_each_other(empty, idp, staff):
    map_groups(empty, **{staff: "dev"})
    sign_in(email := address(), [staff])
    [first] = [one["id"] for one in empty.owner.all("/members") if one["email"] == email]
    user = idp.user(email)

    # A provider creates a group empty, and fills it later.
    group = idp.add_group("Staff", externalId=staff)
    idp.set(user, title="Engineer")
    idp.join(group, user)
    for claims in ([], None):
        sign_in(email, claims)
    assert empty.owner.get(f"/members/{email}")["id"] == first

    sign_in(email, [staff])
    idp.leave(group, user)
    assert roles_in(empty) == {}
    sign_in(email, [staff])
    map_groups(empty, **{staff: "viewer"})
    assert roles_in(empty) == {}

    idp.join(group, user)
    idp.ok("DELETE", path_of(group))
    assert roles_in(empty) == {}
    sign_in(email, [staff])
    assert roles_in(empty) == {email: "viewer"}


def test_a_renamed_group_keeps_its_mapping_until_another_takes_the_name(empty, idp):
    ada, bob, sibling = empty.member("dev"), empty.member("dev"), empty.sibling()
    group = idp.add_group("Devs", idp.user(ada.email))
    map_groups(sibling, Devs="dev")

    idp.set(group, displayName="Engineers")
    idp.set(group, displayName="Builders")
    assert roles_in(sibling) == {ada.email: "dev"}
    [shown] = idp.admin.all(f"{idp.tenant}/provisioned-groups")
    assert (shown["former_names"], shown["size"]) == (["Devs"], 1)
    assert shown["mappings"] == [{"workspace": sibling.name, "group": "Devs", "role": "dev", "member_of": []}]

    idp.add_group("Devs", idp.user(bob.email))
    assert roles_in(sibling) == {bob.email: "dev"}


def test_mappings_fill_our_groups_and_a_manifest_does_not_empty_them(empty, idp):
    ada, bob, owner = empty.member("dev"), empty.member("dev"), empty.owner
    users = [idp.user(one.email) for one in (ada, bob, empty.sibling().owner)]
    group = idp.add_group("Finance", *users)
    manifest = {
        "groups": [{"name": "approvers", "members": [bob.email]}],
        "sign_in_policy": {"sso_groups": [{"group": "Finance", "role": "none", "member_of": ["approvers"]}]},
    }

    owner.apply(**manifest)
    assert {one["action"] for one in owner.apply(**manifest)["changes"]} <= {"unchanged"}
    ours = owner.get("/groups/approvers")
    assert (ours["members"], ours["mapped_members"]) == ([bob.email], sorted([ada.email, bob.email]))
    assert owner.ok("PUT", "/groups/approvers", ours) == ours
    assert ada.email not in owner.send("GET", "/export").text
    assert len(roles_in(empty)) == 2
    assert "mapping of Finance" in owner.refused("DELETE", "/groups/approvers")["message"]

    for user in users:
        idp.leave(group, user)
    assert owner.get("/groups/approvers")["members"] == [bob.email]
    assert owner.all("/audit-events?action=group.synced")[0]["details"] == {
        "added": [],
        "removed": [ada.email],
    }
    for wrong in ({"role": "none"}, {"role": "dev", "member_of": ["nothing"]}):
        assert owner.refused("PUT", "/sign-in-policy", {"sso_groups": [{"group": "Finance", **wrong}]})


def test_a_place_by_hand_and_one_by_a_mapping_each_outlast_the_other(empty, idp):
    ada, owner = empty.member("dev"), empty.owner
    group = idp.add_group("Finance", user := idp.user(ada.email))
    policy = {"sso_groups": [{"group": "Finance", "role": "none", "member_of": ["approvers"]}]}

    def list_by_hand(*members):
        applied = owner.apply(groups=[{"name": "approvers", "members": members}], sign_in_policy=policy)
        return next(one["action"] for one in applied["changes"] if one["name"] == "approvers")

    def is_in():
        with empty.scope():
            return groups_of(ada.email) == ["approvers"]

    list_by_hand()
    assert [list_by_hand(ada.email) for _ in range(2)] == ["updated", "unchanged"]
    idp.leave(group, user)
    assert is_in()
    idp.join(group, user)
    assert (list_by_hand(), is_in()) == ("updated", True)
    idp.leave(group, user)
    assert not is_in()


@pytest.mark.parametrize("how", ["deactivated", "deleted", "forgotten"])
def test_claims_from_before_someone_left_give_them_nothing_when_they_return(empty, idp, staff, how):
    email, admins = address(), f"{empty.name} admins"
    empty.allow_groups(staff, admins)
    map_groups(empty, **{admins: "admin", staff: "user"})
    sign_in(email, [admins, staff])
    user, group = idp.user(email), idp.add_group(staff)

    idp.ok("DELETE", path_of(user)) if how == "deleted" else idp.set(user, active=False)
    if how == "forgotten":
        idp.admin.ok("DELETE", f"{idp.tenant}/provisioned-users/{user['id']}")
    idp.join(group, idp.set(user, active=True) if how == "deactivated" else idp.add_user(email))

    assert roles_in(empty) == {email: "user"}
    sign_in(email, None)
    assert roles_in(empty) == {email: "user"}
    for claims in ([admins, staff], None):
        sign_in(email, claims)
        assert roles_in(empty) == {email: "admin"}


def test_someone_who_is_created_again_stays_out_of_the_groups_that_they_had_left(empty, idp, staff):
    map_groups(empty, **{staff: "admin"})
    sign_in(email := address(), [staff])
    user = idp.user(email)
    idp.leave(idp.add_group(staff, user), user)

    idp.ok("DELETE", path_of(user))
    idp.add_user(email)
    sign_in(email, [staff])

    assert roles_in(empty) == {}


def test_claims_fill_our_groups_too_and_the_forms_keep_that(empty, staff):
    owner, page = empty.owner, "/admin/tenancy/signinpolicy/"
    group = owner.post("/groups", {"name": "crew"})
    row = {"sso_groups-group": staff, "sso_groups-role": "dev", "sso_groups-member_of": "crew,"}
    assert owner.pages.post(page, **{**fields_in(owner.pages.get(page).text), **row}).status_code == 302

    sign_in(email := address(), [staff])
    for form in (page, f"/admin/tenancy/group/{group['id']}/change/"):
        assert owner.pages.post(form, **fields_in(owner.pages.get(form).text)).status_code == 302
    assert owner.get("/groups/crew")["mapped_members"] == [email]

    sign_in(email, [])
    assert [owner.get("/groups/crew")[name] for name in ("members", "mapped_members")] == [[], []]


def test_one_of_a_groups_owners_stays_when_all_leave_and_goes_when_others_come(empty, idp):
    people, sibling = [empty.member("dev") for _ in range(3)], empty.sibling()
    *first, later = (idp.user(one.email) for one in people)
    group = idp.add_group("Owners", *first)
    map_groups(sibling, Owners="owner")
    idp.set(idp.user(sibling.owner.email), active=False)

    def owners():
        with sibling.scope():
            return [one.user.email for one in Membership.objects.filter(role="owner")]

    idp.set(group, members=[])
    [last] = owners()
    idp.join(group, idp.user(last))
    idp.set(group, members=[{"value": later["id"]}])
    assert owners() == [people[2].email]
