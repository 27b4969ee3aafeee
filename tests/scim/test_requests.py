"""Filters, large groups and bad input."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.accounts.models import User
from apps.audit.services import SYSTEM
from apps.core.scope import in_workspace
from apps.scim import collection, filters, schemas
from apps.scim.users import Users
from apps.tenancy.directory import groups
from apps.tenancy.directory.changes import changing
from apps.tenancy.models import DirectoryGroup, DirectoryUser, Membership
from tests.support.scim import ENTERPRISE, GROUP, USER, address, patch_of, path_of

TESTS = [
    *(f'userName {op} "{text}"' for op in ("eq", "ne", "co", "sw", "ew") for text in ("ÄDA", "a", "%", "_")),
    *(f'externalId {op} "{text}"' for op in ("eq", "ne", "sw", "gt") for text in ("X1", "x1", "")),
    *(f'emails.value {op} "ada@example.com"' for op in ("eq", "ne", "ew")),
    *(f"{name} pr" for name in ("userName", "externalId", "emails", "title", "groups", "active")),
    'emails[type eq "home" and value sw "ada"]',
    'emails[not (value co "ada")]',
    'userName gt "b"',
    'userName le "a_b"',
    "active eq false",
    "active ne true",
    "externalId eq null",
    'title eq "boss"',
    'meta.lastModified gt "2020-01-01T00:00:00Z"',
    f'{ENTERPRISE}:department eq "Engines"',
    f'{USER}:userName eq "bob"',
]


def test_the_database_finds_what_the_librarys_own_evaluator_does(empty, idp):
    idp.add_user("Äda", "ada@example.com", externalId="X1", title="Boss")
    idp.add_user("bob", "xada@example.com", externalId="x1", active=False)
    idp.add_user(
        "a_b",
        emails=[{"value": "ada@example.com", "type": "home"}],
        **{ENTERPRISE: {"department": "Engines"}},
    )
    idp.add_group("Staff", idp.add_user("a-z"))
    pairs = list(zip(TESTS, TESTS[7:] + TESTS[:7], strict=True))
    combined = [form.format(*pair) for pair in pairs for form in ("{} and {}", "not ({}) or {}")]

    with in_workspace(empty.tenant.management_id):
        users = Users(empty.tenant, SYSTEM)
        everyone = users.resources(list(users.matching("")))
        for text in TESTS + combined:
            parsed = filters.parse(schemas.User, text)
            assert [row.id for row in users.matching(text)] == [
                one.id for one in everyone if parsed.match(one)
            ], text


def test_a_filter_that_would_test_too_many_says_how_to_narrow_it(idp, monkeypatch):
    monkeypatch.setattr(collection, "MAX_TESTED", 1)
    ada = idp.add_user("ada", title="Boss")

    assert idp.refused("GET", "/Users", filter='title eq "Boss"') == (400, "tooMany")
    assert idp.find('title eq "Boss" and userName eq "ada"') == [ada]


def entries_for(workspace, count):
    """Members of the workspace, each with an entry."""
    users = User.objects.bulk_create(User(email=address(f"u{number}")) for number in range(count))
    entries = [DirectoryUser() for _ in users]
    for entry, user in zip(entries, users, strict=True):
        entry.describe_as({"userName": user.email})
    with workspace.scope():
        Membership.objects.bulk_create(Membership(user=user, role="viewer") for user in users)
    with in_workspace(workspace.tenant.management_id):
        return [{"id": entry.id} for entry in DirectoryUser.objects.bulk_create(entries)]


@pytest.mark.lengthy
def test_a_large_group_is_sent_whole_and_a_change_costs_no_more_queries(empty, idp):
    users, (small, large) = entries_for(empty, 1200), (idp.add_group(name) for name in ("Small", "Large"))
    mappings = [{"group": name, "role": "none", "member_of": [name.lower()]} for name in ("Small", "Large")]
    empty.owner.apply(groups=[{"name": "small"}, {"name": "large"}], sign_in_policy={"sso_groups": mappings})

    idp.join(small, *users[:2])
    idp.join(large, *users)

    assert len(idp.members(large)) == len(empty.owner.get("/groups/large")["mapped_members"]) == 1200
    assert idp.ok("GET", "/Users", count=9999)["itemsPerPage"] == schemas.MAX_PAGE_SIZE
    counts = []
    for group in (small, large):
        with changing(empty.tenant), CaptureQueriesContext(connection) as queries:
            row = DirectoryGroup.objects.get(id=group["id"])
            left = groups.member_ids(row) - {users[0]["id"]}
            groups.save(
                SYSTEM, empty.tenant, row, display_name=row.display_name, external_id="", members=left
            )
        counts.append(len(queries))
    assert counts[0] == counts[1]
    assert len(empty.owner.get("/groups/large")["mapped_members"]) == 1199


def test_bad_input_is_refused_in_scims_words_and_changes_nothing(idp):
    ada = idp.add_user("ada", "ada@example.com")
    group = idp.add_group("Staff", ada)
    before, user = (idp.read(ada), idp.read(group)), {"schemas": [USER], "userName": "new"}
    rename = {"op": "replace", "path": "displayName", "value": "Changed"}
    bodies = [
        *("", "[]", "{", "[" * 5000, {}, {**user, "schemas": 7}),
        *(
            {**user, "userName": name}
            for name in (" ", None, 7, ["a"], "a" * 256, "İ" * 200, "a\0", "\ud800")
        ),
        *({**user, name: value} for name in ("emails", "active") for value in ("maybe", [[7]])),
        {**user, "title": "x" * 40_000},
        {**user, "externalId": "x" * 256},
    ]
    operations = [
        *(
            7,
            {},
            {"op": "move", "path": "externalId", "value": "x"},
            {"op": "remove"},
            {"op": "add", "value": 7},
        ),
        *(
            {"op": "replace", "path": path, "value": "x"}
            for path in (7, "[", "id", "meta.created", "x" * 2000)
        ),
        {"op": "add", "path": "externalId"},
        {"op": "add", "path": "externalId", "value": {"a": 1}},
        {"op": "add", "path": f"emails[{'not (' * 150}type pr{')' * 150}].value", "value": [7]},
    ]
    of_a_user = [
        {"op": "remove", "path": "userName"},
        {"op": "replace", "path": "active", "value": "maybe"},
        {"op": "add", "path": "groups", "value": [{"value": group["id"]}]},
    ]
    of_a_group = [
        *(
            {"op": "add", "path": "members", "value": one}
            for one in ("x", [7], [{}], [{"value": group["id"]}])
        ),
        {"op": "remove", "path": 'members[display eq "ada"]'},
        {"op": "remove", "path": "members.value"},
    ]
    requests = [
        *(("POST", "/Users", body) for body in bodies),
        *(("PUT", path_of(ada), body) for body in bodies),
        *(("PATCH", path_of(ada), patch_of(rename, one)) for one in operations + of_a_user),
        *(("PATCH", path_of(group), patch_of(rename, one)) for one in operations[:-1] + of_a_group),
        ("PATCH", path_of(ada), patch_of()),
        ("POST", "/Groups", {"schemas": [GROUP], "displayName": "New", "members": [{"value": "nobody"}]}),
        *(("POST", "/.search", body) for body in ({"filter": 7}, {"count": "x"}, {"attributes": [7]})),
    ]
    texts = ["userName", 'nothing eq "x"', "active gt true", 'userName eq "\\u0000"', "(" * 900, "a" * 3000]

    assert [one for one in requests if idp.refused(*one)[0] != 400] == []
    assert {idp.refused("GET", "/Users", filter=text) for text in texts} == {(400, "invalidFilter")}
    assert idp.refused("PATCH", path_of(ada), patch_of(*[rename] * 201))[0] == 413
    assert idp.refused("POST", "/Users", " " * 9_000_000)[0] == 413
    assert idp.refused("POST", "/Bulk", {})[0] == 501
    assert idp.refused("DELETE", "/Users")[0] == 405
    assert (idp.read(ada), idp.read(group)) == before
    assert [idp.ok("GET", path)["totalResults"] for path in ("/Users", "/Groups")] == [3, 1]


def test_an_invalid_attribute_that_has_no_effect_is_left_out_and_named(idp):
    twice = [{"value": one, "primary": True} for one in "12"]
    wrong = {"profileUrl": "intranet/ada", "phoneNumbers": twice, "roles": twice, "name": "Ada"}
    sent = {"active": False, "title": "Gone", **wrong, ENTERPRISE: {"employeeNumber": 7, "division": "R"}}

    for method in ("PUT", "PATCH"):
        user = idp.add_user(method)
        flat = {**wrong, f"{ENTERPRISE}:employeeNumber": 7, **sent, ENTERPRISE: {"division": "R"}}
        body = {**user, **sent} if method == "PUT" else patch_of({"op": "replace", "value": flat})
        response = idp.send(method, path_of(user), body)

        left_out, stored = [*wrong, f"{ENTERPRISE}:employeeNumber"], idp.read(user)
        assert response.headers["X-Soit-Ignored"].split(", ") == left_out
        assert idp.events("scim_user.deactivated")[0]["details"]["ignored"] == left_out
        assert (stored["active"], stored["title"], stored[ENTERPRISE]) == (False, "Gone", {"division": "R"})
        assert not stored.keys() & wrong


def test_a_filters_value_may_lack_its_quotes(idp):
    for name in ("jyoung", "007", "trueman", "a eq b"):
        idp.add_user(name, externalId=name)

    for value in ("jyoung", "007", "trueman", '"a eq b"'):
        [found] = idp.find(f"(externalId eq {value}) and active eq true")
        assert found["userName"] == value.strip('"')
