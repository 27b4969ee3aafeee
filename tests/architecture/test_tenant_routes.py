"""Every route against a tenant's admin and auditor, and against another tenant's admin."""

import re

import pytest

from tests.architecture.routes import TENANT_ADMINS, TENANT_READERS
from tests.architecture.test_routes import GUARDED, NOBODYS, objects, removals_last, status_of  # noqa: F401
from tests.support.api import links_in
from tests.support.storage import everything_stored
from tests.support.workspaces import Workspace

OF_THE_TENANT = {route: who for route, who in GUARDED.items() if who in (TENANT_ADMINS, TENANT_READERS)}
#: The objects of a workspace that its tenant's admins may name.
SHARED = {"tenant", "workspace", "event", "tenants_account", "tenants_key", *NOBODYS}


def naming_a_workspaces_object(routes):
    return [route for route in routes if set(re.findall(r"\{(\w+)\}", route)) - SHARED]


def test_each_of_the_tenants_roles_gets_what_the_table_says(workspace, objects):  # noqa: F811
    routes = sorted(
        (route for route in OF_THE_TENANT if "/api/v1/" in route), key=lambda one: "{tenants_key}" not in one
    )
    wrong = {}

    for role in ("auditor", "admin"):
        member = workspace.tenant_admin(role)
        for route in sorted(routes, key=lambda one: removals_last(one)[0]):
            status = status_of(route, objects, member, None)
            allowed = (200, 201, 204, 400) if f"tenant {role}" in OF_THE_TENANT[route] else (403,)
            wrong |= {} if status in allowed else {f"{role}: {route}": status}

    assert wrong == {}


def test_the_tenants_own_pages_open_as_the_table_says_and_not_to_another_tenant(server, workspace, objects):  # noqa: F811
    routes = sorted((route for route in OF_THE_TENANT if "/admin/" in route), key=removals_last)
    outsider = Workspace(server).tenant_admin("owner")

    assert {status_of(route, objects, outsider, outsider.pages) for route in routes if "{" in route} == {404}
    for role in ("auditor", "admin"):
        member = workspace.tenant_admin(role)
        assert {route: status_of(route, objects, member, member.pages) for route in routes} == {
            route: 200 if f"tenant {role}" in OF_THE_TENANT[route] else 403 for route in routes
        }


@pytest.mark.lengthy
def test_a_tenants_admin_reaches_no_workspaces_objects_and_no_content(workspace, api, objects):  # noqa: F811
    api.run("Words of a customer.", end_user="customer-7")
    admin, before = workspace.tenant_admin("owner"), everything_stored(workspace)

    by_id = {
        route: status_of(route, objects, admin, admin.pages)
        for route in naming_a_workspaces_object(GUARDED.keys() - OF_THE_TENANT.keys())
    }
    readable = [
        admin.pages.get(route.format(**objects).split()[1])
        for route in GUARDED
        if route.startswith("GET") and not naming_a_workspaces_object([route])
    ]

    # The console sends them to the admin.
    assert {
        route: status
        for route, status in by_id.items()
        if status not in (403, 404) and (status != 302 or "/console/" not in route)
    } == {}
    assert admin.in_workspace(workspace.id).refused("GET", "/runs")["status"] == 404
    assert {str(one.url): one.status_code for one in readable if one.status_code >= 500} == {}
    links = {
        link
        for one in readable
        if "/admin/" in one.url.path
        for link in links_in(one.text)
        if link.startswith("/admin/")
    }
    assert {link for link in links if not admin.pages.get(link).is_success} == set()
    content = ("Words of a customer.", "customer-7", "long long", "unlisted.example.com", "Be brief.")
    assert {(str(one.url), text) for one in readable for text in content if text in one.text} == set()
    assert everything_stored(workspace) == before


@pytest.mark.lengthy
def test_another_tenants_admin_finds_nothing_and_changes_nothing(server, workspace, objects):  # noqa: F811
    outsider, before = Workspace(server).tenant_admin("owner"), everything_stored(workspace)
    by_id = [route for route, who in GUARDED.items() if "{tenant}" in route or "{workspace}" in route]

    statuses = {route: status_of(route, objects, outsider, outsider.pages) for route in by_id}
    lists = [route.split()[1] for route in GUARDED if route.startswith("GET") and "{" not in route]
    shown = "".join(outsider.pages.get(path).text for path in lists)

    assert {route: status for route, status in statuses.items() if status != 404} == {}
    assert outsider.in_workspace(workspace.tenant.management_id).refused("GET", "/rules")["status"] == 404
    assert [
        found for found in {*objects.values(), workspace.name} - {*NOBODYS.values()} if found in shown
    ] == []
    assert everything_stored(workspace) == before
