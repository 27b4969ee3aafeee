"""A workspace's display name and name, and all that refers to it by name."""

import pytest

from apps.observe.costs import statements
from apps.tenancy import models
from tests.observe.test_statements import csv_of, month
from tests.support.api import counts_in, fields_in, text_of
from tests.support.costs import costs_dated, months_ago, refund
from tests.support.workspaces import Workspace
from tests.tenants.test_offers import SHARED, ask
from tests.tenants.test_offers import cloud as cloud


def test_pages_show_the_display_name_as_text_and_programs_keep_the_name(workspace, api):
    shown = api.patch("/workspace", {"display_name": " Support <b>EMEA</b> "})

    assert (shown["name"], shown["display_name"]) == (workspace.name, "Support <b>EMEA</b>")
    assert api.get("/me")["workspace"]["display_name"] == "Support <b>EMEA</b>"
    for side in ("/console/", "/admin/"):
        assert "Support <b>EMEA</b>" in text_of(api.pages.get(side), ".switcher summary")
    [event] = api.all("/audit-events?action=workspace.updated")
    assert event["details"] == {"display_name": "Support <b>EMEA</b>", "before": {"display_name": ""}}


@pytest.mark.parametrize(
    "change",
    [
        {"display_name": "two\nlines"},
        {"display_name": "\u202ereversed"},
        {"display_name": "x" * 81},
        {"name": "tenant:other"},
        {"name": ""},
        {"tenant": "other"},
    ],
)
def test_a_bad_change_is_refused_whole(empty, change):
    before = empty.owner.get("/workspace")

    assert empty.owner.refused("PATCH", "/workspace", {"archived": True, **change})["status"] == 400
    assert empty.owner.get("/workspace") == before


def test_the_former_name_goes_on_working_and_nobody_else_can_take_it(workspace, api, admin):
    old, key, sibling = workspace.name, api.with_key("read"), workspace.sibling()
    refund(api)

    assert api.patch("/workspace", {"name": "renamed"})["former_names"] == [old]

    for caller in (api, key):
        for name in (old, "renamed", workspace.id):
            assert caller.in_workspace(name).get("/workspace")["name"] == "renamed"
        assert caller.in_workspace("never").refused("GET", "/workspace")["status"] == 404
    assert admin.get(f"{admin.route}/workspaces/{old}")["id"] == workspace.id
    assert admin.get(f"{admin.route}/costs?workspace={old}")["total"] == "0.002"
    [event] = admin.all(f"{admin.route}/audit-events?workspace={old}&action=workspace.renamed")
    assert event["workspace"] == "renamed"
    for name in (old, "renamed"):
        assert api.refused("POST", "/workspaces", {"name": name})["code"] == "CONFLICT"
        assert sibling.owner.refused("PATCH", "/workspace", {"name": name})["code"] == "CONFLICT"
    assert api.patch("/workspace", {"name": old})["former_names"] == ["renamed"]


def test_a_renaming_in_another_tenant_diverts_nobodys_requests(server, empty):
    person, theirs = empty.member("dev"), Workspace(server)
    with theirs.scope():
        models.Membership.objects.create(user=person.user, role="dev")

    empty.owner.patch("/workspace", {"name": theirs.name})
    assert person.in_workspace(theirs.name).get("/workspace")["id"] == theirs.id

    theirs.owner.patch("/workspace", {"name": "moved"})
    assert person.in_workspace(theirs.name).get("/workspace")["id"] == theirs.id


def test_offers_and_budgets_follow_and_only_the_tenant_renames_where_they_go_by_name(
    workspace, api, admin, cloud
):
    old = workspace.name
    offers = [{**SHARED, "offered_to": [old]}, {**SHARED, "name": "for-production", "offered_to": ["prod-*"]}]
    manifest = {"models": offers, "budgets": [{"name": "theirs", "amount": "50", "workspace": old}]}
    admin.apply(**manifest)
    assert "only its admins can rename" in api.refused("PATCH", "/workspace", {"name": "prod-1"})["message"]

    page = f"/admin/tenancy/workspace/{workspace.id}/change/"
    asked = admin.pages.post(page, name="prod-1")
    assert counts_in(asked) == {"Now offered by the tenant": "for-production"}
    assert api.get("/workspace")["name"] == old
    admin.pages.http.post(page, data=fields_in(asked.text))

    assert [ask(api, name).status_code for name in ("shared", "for-production")] == [200, 200]
    assert admin.get(f"{admin.route}/export")["budgets"][0]["workspace"] == "prod-1"
    assert {one["action"] for one in admin.apply(**manifest)["changes"]} <= {"unchanged"}


def test_a_tenants_manifest_names_renames_and_archives(workspace, api, admin):
    def apply(query="", **entry):
        return [(one["name"], one["action"]) for one in admin.apply(query, workspaces=[entry])["changes"]]

    entry = {"name": "support", "renamed_from": workspace.name, "display_name": "Support", "archived": True}
    assert apply("?dry_run=true", **entry) == [("support", "updated")]
    assert api.get("/workspace")["name"] == workspace.name

    assert (apply(**entry), apply(**entry)) == ([("support", "updated")], [("support", "unchanged")])
    # An older copy of the manifest neither adds a workspace nor undoes anything.
    assert apply(name=workspace.name, owners=[api.email]) == [("support", "unchanged")]
    [exported] = admin.get(f"{admin.route}/export")["workspaces"]
    assert (exported["name"], exported["display_name"], exported["archived"]) == ("support", "Support", True)
    typo = {"soit": 1, "workspaces": [{"name": "new", "renamed_from": "typo", "owners": [api.email]}]}
    assert "renamed_from" in admin.refused("POST", f"{admin.route}/apply", typo)["message"]


def test_a_late_cost_after_a_renaming_does_not_charge_its_month_again(workspace, api):
    with costs_dated(months_ago(3)):
        refund(api)
    closed = csv_of(api, 3)
    api.patch("/workspace", {"name": "renamed"})
    with costs_dated(months_ago(3)):
        refund(api)

    with workspace.scope():
        following = statements._draft(models.Workspace.objects.get(id=workspace.id), "2999-01")

    assert [(line["month"], line["workspace"], line["entries"]) for line in following.lines] == [
        (month(3), "renamed", 1)
    ]
    assert csv_of(api, 3) == closed


def test_no_save_undoes_someone_elses(empty):
    api, page = empty.owner, f"/admin/tenancy/workspace/{empty.id}/change/"
    opened, tag = fields_in(api.pages.get(page).text), api.send("GET", "/workspace").headers["ETag"]
    api.patch("/workspace", {"name": "theirs"})

    saved = api.pages.http.post(page, data={**opened, "display_name": "Mine"})

    assert "Nothing was saved" in text_of(saved)
    assert api.refused("PATCH", "/workspace", {"name": "mine"}, headers={"If-Match": tag})["status"] == 412
    assert api.get("/workspace")["name"] == "theirs"
