"""The search in the frame finds what its reader may open, and nothing else."""

import pytest
from django.apps import apps
from django.contrib import admin
from selectolax.lexbor import LexborHTMLParser

from apps.portal.menu import AREAS, OTHER_NAMES
from apps.tenancy.models import Scoped
from tests.architecture.test_routes import objects as objects
from tests.support.api import text_of


def hits(member, text, side="console"):
    """Each result's title, kind and address."""
    page = member.pages.http.get(f"/{side}/find/", params={"find": text}).raise_for_status()
    return [
        (
            link.css_first("b").text(),
            link.css_first("small").text().partition(" · ")[0],
            link.attributes["href"],
        )
        for link in LexborHTMLParser(page.text).css("[aria-label=Results] a")
    ]


def found(member, text, side="console"):
    return {(title, kind) for title, kind, _ in hits(member, text, side)}


def test_each_section_is_in_one_area_and_no_area_outgrows_the_window():
    listed = [model for area in AREAS for model in area.pages.values()]

    assert sorted(listed) == sorted(model._meta.label_lower for model in admin.site._registry)
    assert max(len(area.pages) for area in AREAS) <= 8
    assert OTHER_NAMES.keys() <= {title for area in AREAS for title in area.pages}


def test_each_kind_of_object_is_found_by_part_of_its_name(workspace, api, shop):
    member = workspace.member("dev")
    api.apply(
        agents=[{"name": "zebra-agent", "model": "fast"}],
        tools=[{"name": "zebra-tool", "http": {"url": f"{shop.url}/z"}}],
        rules=[{"name": "zebra-rule", "tools": ["refund"], "action": "deny"}],
        budgets=[{"name": "zebra-budget", "amount": "5"}],
        groups=[{"name": "zebra-group"}],
        schedules=[{"name": "zebra-schedule", "cron": "@yearly", "agent": "support", "input": "Hi"}],
    )
    api.post("/secrets", {"name": "zebra-secret", "value": "hidden-words", "hosts": [shop.host]})
    member.with_key("read", name="zebra-key")

    assert {kind for _, kind in found(api, "EBRA")} == {
        *("Agent", "Tool", "Rule", "Budget", "Group", "Schedule", "Secret", "API key")
    }
    assert found(api, "zebra budget") == {("zebra-budget", "Budget")}
    assert (member.email, "Member") in found(api, member.email[:10])
    assert hits(api, "fast", "admin")[0][:2] == ("fast", "Model")
    assert [hits(api, text)[0][0] for text in ("MFA", "audit log")] == ["Sign-in policy", "Audit"]
    assert hits(api, "rules")[0] == ("Rules", "Page", "/admin/policy/rule/")
    assert [hits(api, "runs", side)[0][2] for side in ("console", "admin")] == [
        "/console/runs/",
        "/admin/ledger/run/",
    ]
    assert found(api, "hidden-words") == set()
    assert {kind for _, kind in found(member, "zebra")} == {"Agent", "Tool", "Schedule", "API key"}


@pytest.mark.lengthy
def test_every_result_opens_for_whoever_was_shown_it_and_for_no_other_workspace(
    workspace, api, objects, empty
):
    with workspace.scope():
        models = [one for one in apps.get_models() if issubclass(one, Scoped)]
        ids = {row_id for model in models for row_id in model.objects.values_list("id", flat=True)[:1]}

    for member in (api, *map(workspace.member, ("auditor", "viewer", "user")), workspace.tenant_admin()):
        links = {link for text in (*ids, *"aeos") for _, _, link in hits(member, text)}
        assert links
        assert [link for link in links if member.pages.get(link).status_code != 200] == []
    assert {hit for row_id in ids for hit in hits(empty.owner, row_id)} == set()


def test_a_restricted_agent_and_its_runs_are_found_only_with_a_grant(workspace, api):
    dev, user, run = workspace.member("dev"), workspace.member("user"), api.run()
    api.patch("/agents/support", {"restricted": True})
    api.apply(schedules=[{"name": "support-daily", "cron": "@yearly", "agent": "support", "input": "Hi"}])
    assert (run["id"], "Run") in found(api, f" {run['id']} ")
    assert [found(member, text) for member in (dev, user) for text in ("support", run["id"])] == [set()] * 4

    for member in (dev, user):
        api.post("/grants", {"agent": "support", "member": member.email, "permission": "run"})

    assert found(dev, "support") == {("support", "Agent"), ("support-daily", "Schedule")}
    assert hits(user, "support") == [("support", "Agent", "/console/chat/support/")]
    assert found(user, run["id"]) == found(user, "refund") == set()


def test_pages_follow_the_level_and_the_role(workspace, api):
    tenant_admin, operator = workspace.tenant_admin(), workspace.member("owner", is_instance_admin=True)

    def finds(member, title):
        return (title, "Page") in found(member, title)

    assert [finds(one, "SCIM tokens") for one in (api, tenant_admin)] == [False, True]
    assert [finds(one, "Tools") for one in (api, tenant_admin)] == [True, False]
    assert [finds(one, "Accounts") for one in (api, operator)] == [False, True]
    assert not finds(workspace.member("dev"), "Rules")
    assert found(tenant_admin, "support") == set()


def test_odd_text_stays_text_and_the_very_name_is_never_cut_off(api):
    api.apply(groups=[{"name": name} for name in ("z", *(f"a-z-{number}" for number in range(25)))])

    assert hits(api, "z")[0][:2] == ("z", "Group")
    assert "At most 20 of each kind" in text_of(api.pages.get("/admin/find/?find=z"))
    for text in ("%", '"', "\\", "<script>", "((", ""):
        assert found(api, text) == set()
    assert "“<b>x”" in text_of(api.pages.get("/admin/find/?find=<b>x"))
    assert api.pages.get(f"/admin/find/?find={'x' * 201}").status_code == 400
