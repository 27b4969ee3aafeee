"""Requests in the forms that Microsoft's and Okta's provisioning references give."""

import pytest

from apps.accounts.models import User
from tests.support.scim import ENTERPRISE, GROUP, USER, address, patch_of, path_of


def entra(op, path, *value):
    return {"op": op, "path": path, **dict(zip(["value"], value, strict=False))}


def test_entra_creates_changes_disables_and_deletes_a_user(idp):
    sent = {
        "externalId": "ada",
        "userName": "AL_7@corp.onmicrosoft.com",
        "active": True,
        "emails": [{"primary": True, "type": "work", "value": "Ada.Lovelace@Corp.example"}],
        "name": {"formatted": "Ada Lovelace", "familyName": "Lovelace", "givenName": "Ada"},
        ENTERPRISE: {"department": "Engines"},
    }
    # Test Connection looks for someone who cannot exist.
    nobody = idp.ok("GET", "/Users", filter='userName eq "0b6a2c1e"', aadOptscim062020="")
    assert (nobody["totalResults"], nobody["Resources"]) == (0, [])

    body = {"schemas": [USER, ENTERPRISE], "meta": {"resourceType": "User"}, "roles": [], **sent}
    created = idp.send("POST", "/Users", body)
    ada = created.json()
    assert (created.status_code, created.headers["Location"]) == (201, ada["meta"]["location"])
    assert {name: ada[name] for name in sent} == sent
    assert idp.refused("POST", "/Users", {**body, "userName": "al_7@CORP.onmicrosoft.com"}) == (
        409,
        "uniqueness",
    )
    for text in (
        'userName eq "al_7@corp.onmicrosoft.com"',
        'externalId eq "ada"',
        'emails[type eq "work"].value eq "ada.lovelace@corp.example"',
    ):
        assert idp.find(text) == [ada]

    changed = idp.patch(
        ada,
        entra("Replace", 'emails[type eq "work"].value', "ada@corp.example"),
        entra("Replace", "name.familyName", "King"),
        entra("Replace", "userName", "ak@corp.example"),
        entra("Add", 'phoneNumbers[type eq "mobile"].value', "55555555555"),
        entra("Replace", 'addresses[type eq "work"].locality', "London"),
        entra("Add", 'roles[primary eq "True"].value', "Admin"),
        entra("Add", f"{ENTERPRISE}:manager", "babbage"),
        entra("Remove", f"{ENTERPRISE}:department", "Engines"),
        {"op": "replace", "value": {"name.givenName": "Augusta", f"{ENTERPRISE}:employeeNumber": "7"}},
    )
    assert changed == idp.read(ada)
    assert changed["userName"] == "ak@corp.example"
    assert changed["name"] == {"formatted": "Ada Lovelace", "familyName": "King", "givenName": "Augusta"}
    assert changed["emails"] == [{"primary": True, "type": "work", "value": "ada@corp.example"}]
    assert changed["phoneNumbers"] == [{"type": "mobile", "value": "55555555555"}]
    assert changed["addresses"] == [{"type": "work", "locality": "London"}]
    assert changed[ENTERPRISE] == {"manager": {"value": "babbage"}, "employeeNumber": "7"}

    idp.patch(ada, entra("Add", "manager", [{"$ref": "https://example.com/Users/x", "value": "menabrea"}]))
    for manager, count in [("menabrea", 1), ("babbage", 0)]:
        assert len(idp.find(f'id eq "{ada["id"]}" and manager eq "{manager}"', attributes="id")) == count
    assert idp.patch(ada, entra("Remove", "manager"))[ENTERPRISE] == {"employeeNumber": "7"}

    assert idp.patch(ada, entra("Replace", "active", "False"))["active"] is False
    assert idp.user("ak@corp.example")["active"] is False
    assert idp.patch(ada, entra("Replace", "active", "True"))["active"] is True
    assert idp.send("DELETE", path_of(ada)).status_code == 204
    assert idp.refused("GET", path_of(ada)) == idp.refused("DELETE", path_of(ada)) == (404, None)
    assert idp.add_user("ak@corp.example")["id"] != ada["id"]


def test_entra_fills_renames_and_deletes_a_group(idp):
    ada, bob, eve = (idp.add_user(name)["id"] for name in ("ada", "bob", "eve"))
    schemas = [GROUP, "http://schemas.microsoft.com/2006/11/ResourceManagement/ADSCIM/2.0/Group"]
    body = {
        "schemas": schemas,
        "externalId": "8aa1",
        "displayName": "Staff",
        "meta": {"resourceType": "Group"},
    }
    group = idp.ok("POST", "/Groups", body)
    assert group["members"] == []
    assert idp.refused("POST", "/Groups", {**body, "displayName": "staff"}) == (409, "uniqueness")

    everyone = entra("Add", "members", [{"$ref": None, "value": one} for one in (ada, bob, eve)])
    assert idp.send("PATCH", path_of(group), patch_of(everyone, everyone)).status_code == 204
    idp.patch(group, entra("Remove", "members", [{"$ref": None, "value": ada}]))
    idp.patch(group, entra("Remove", "members", []))
    assert idp.members(group) == {bob, eve}
    idp.patch(group, entra("remove", f'members[value eq "{bob}"]'), entra("Replace", "displayName", "Crew"))

    [found] = idp.find('displayName eq "crew"', "Groups", excludedAttributes="members")
    assert found == idp.read(group, excludedAttributes="members")
    assert set(found) == {"schemas", "id", "externalId", "displayName", "meta"}
    assert idp.read(group, attributes="members.value")["members"] == [{"value": eve}]
    for test in ('members eq "{}"', 'members[value eq "{}"]'):
        found = [idp.find(f'id eq "{group["id"]}" and {test.format(one)}', "Groups") for one in (bob, eve)]
        assert list(map(len, found)) == [0, 1]
    idp.ok("DELETE", path_of(group))
    assert idp.refused("GET", path_of(group)) == (404, None)


def test_okta_creates_replaces_and_deactivates_a_user_whose_password_is_not_kept(idp):
    name, password = "test.user@okta.local", "placeholder-from-okta"
    assert idp.find(f'userName eq "{name}"', startIndex=1, count=100) == []
    emails = [{"primary": True, "value": name, "type": "work"}]
    body = {"schemas": [USER], "userName": name, "emails": emails, "groups": [], "password": password}

    created = idp.send("POST", "/Users", {**body, "active": True, "locale": "en-US", "badge": 7})
    user = created.json()
    assert created.headers["X-Soit-Ignored"] == "badge, password"
    assert idp.events("scim_user.created")[0]["details"]["ignored"] == ["badge", "password"]
    assert password not in created.text + idp.everything_stored()
    assert not User.objects.filter(email=name).exists()

    group = idp.add_group("Staff", user)
    read = idp.read(user)
    del read["locale"]
    replaced = idp.ok("PUT", path_of(user), {**read, "name": {"givenName": "Test", "middleName": ""}})
    assert ("locale" in replaced, replaced["name"]["givenName"]) == (False, "Test")
    assert [(one["value"], one["display"]) for one in replaced["groups"]] == [(group["id"], "Staff")]

    assert idp.set(user, active=False, badge=8)["active"] is False
    assert idp.ok("PUT", path_of(user), body)["active"] is False
    assert idp.ok("PUT", path_of(user), {**body, "active": True})["active"] is True


def test_okta_pushes_a_group(idp):
    ada, bob, eve = ({"value": idp.add_user(name)["id"], "display": name} for name in ("ada", "bob", "eve"))
    group = idp.add_group("Staff")

    idp.set(group, id=group["id"], displayName="Crew")
    idp.patch(group, {"op": "replace", "path": "members", "value": [ada, bob]})
    idp.patch(
        group,
        {"op": "remove", "path": f'members[value eq "{ada["value"]}"]'},
        {"op": "add", "path": "members", "value": [eve]},
    )
    read = idp.read(group)
    assert (read["displayName"], [one["display"] for one in read["members"]]) == ("Crew", ["bob", "eve"])

    idp.ok("DELETE", f"/Users/{bob['value']}")
    idp.ok("PUT", path_of(group), {**read, "members": [ada, bob]})
    assert idp.members(group) == {ada["value"]}
    idp.patch(group, {"op": "remove", "path": "members"})
    assert idp.members(group) == set()


def test_pages_keep_their_order_while_people_are_added(empty, idp):
    added = [idp.add_user(f"user-{number}")["userName"] for number in range(3)]

    first = idp.ok("GET", "/Users", startIndex=1, count=3)
    added.append(idp.add_user("a-latecomer")["userName"])
    second = idp.ok("GET", "/Users/", startIndex=4, count=100)

    names = [one["userName"] for page in (first, second) for one in page["Resources"]]
    assert names == [empty.owner.email, idp.admin.email, *added]
    assert [second[name] for name in ("totalResults", "startIndex", "itemsPerPage")] == [6, 4, 3]
    for query in ({"count": 0}, {"count": -1, "startIndex": -5}, {"startIndex": 10**30}):
        page = idp.ok("GET", "/Users", **query)
        assert (page["totalResults"], page["Resources"]) == (6, [])
    idp.add_group("Staff")
    both = idp.ok("POST", "/.search", {"startIndex": 6, "count": 2})["Resources"]
    assert [one["meta"]["resourceType"] for one in both] == ["User", "Group"]


@pytest.mark.parametrize("form", ["patch", "put", "delete"])
def test_a_provider_finds_and_removes_a_member_whom_it_never_sent(empty, idp, form):
    member = empty.member("dev")
    [found] = idp.find(f'emails[type eq "work"].value eq "{member.email}"')
    assert (found["userName"], found["active"]) == (member.email, True)
    assert idp.refused("POST", "/Users", {"schemas": [USER], "userName": member.email}) == (409, "uniqueness")

    body = {"patch": patch_of(entra("Replace", "active", "False")), "put": {**found, "active": False}}
    idp.ok(form.upper(), path_of(found), body.get(form))

    assert member.refused("GET", "/me")["status"] == 401


def test_a_user_whose_name_is_not_their_address_is_matched_by_address_and_kept_through_a_rename(empty, idp):
    member = empty.member("dev")
    user = idp.add_user("E1234", member.email.upper())
    assert [one["id"] for one in idp.find(f'emails eq "{member.email}"')] == [user["id"]]

    idp.set(user, userName=address(), emails=[{"value": address(), "primary": True}])
    newcomer = idp.add_user(member.email)
    idp.set(newcomer, active=False)
    assert member.get("/me")["email"] == member.email

    idp.set(user, active=False)
    assert member.refused("GET", "/me")["status"] == 401
