"""Every route against every role, an outsider and a stranger."""

import re
from collections import defaultdict

import pytest
from django.urls import URLResolver, get_resolver, resolve
from django.utils import timezone

from apps.evals.models import DraftAuthor, Release, Report
from apps.observe.models import Erasure
from apps.outbox.models import Delivery
from apps.workflows.models import Workflow
from tests.architecture.routes import (
    ACCOUNT,
    API,
    BASE_GRANTS,
    GIVEN_TO_USERS,
    GRANTS,
    OF_THE_BASE,
    OF_THE_WORKFLOW,
    OPERATORS,
    PUBLIC,
    ROLES,
    SCOPES,
    TABLE,
    TENANT_ADMINS,
    TENANT_READERS,
    USERS,
    WORKFLOW_GRANTS,
    about_its_run,
    about_the_agent,
)
from tests.support.api import Api, Pages
from tests.support.files import attachment
from tests.support.graphs import BROKEN
from tests.support.knowledge import Base
from tests.support.openai import calls
from tests.support.plugins import files_of, zip_of
from tests.support.scim import provisioned
from tests.support.slack import linked_to_slack
from tests.support.storage import everything_stored
from tests.support.workspaces import Workspace

GUARDED = {route: who for route, who in TABLE.items() if who not in (PUBLIC, ACCOUNT)}
#: Names in routes that are the same in every workspace.
NOBODYS = {"export": "costs", "schema": "event.v1.json", "pack": "payments", "month": "2020-01"}


def lengthy(*values):
    return [pytest.param(value, marks=pytest.mark.lengthy) for value in values]


def views_of(patterns):
    for pattern in patterns:
        yield from views_of(pattern.url_patterns) if isinstance(pattern, URLResolver) else [pattern]


def methods_of(view):
    if hasattr(view, "actions"):
        return {method.upper() for method in view.actions} - {"HEAD"}
    return {
        method
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
        if hasattr(view.cls, method.lower()) and method.lower() in view.cls.http_method_names
    }


def test_the_table_has_every_route():
    listed = defaultdict(set)
    for route in TABLE:
        method, path = route.split()
        listed[resolve(path).func].add(method)

    for pattern in views_of(get_resolver().url_patterns):
        view = pattern.callback
        assert view in listed, f"{pattern} is not in the table."
        if hasattr(view, "cls"):
            assert listed[view] == methods_of(view), pattern


def test_the_openapi_description_has_every_route_of_the_api(server):
    def anonymous(route):
        return re.sub(r"\{\w+\}", "{}", route)

    paths = Api(server).get("/openapi.json")["paths"]

    described = {
        f"{method.upper()} {path.removeprefix('/api/v1')}" for path in paths for method in paths[path]
    }
    assert set(map(anonymous, described)) == set(map(anonymous, API)) - {"GET /openapi.json"}


@pytest.fixture
def objects(workspace, api, model, shop):
    """One of everything, none of it the caller's own."""
    colleague = workspace.member("dev")
    document = (base := Base.create(api)).upload("a.txt", "Words.")
    workspace.publish(memory=True)
    lookups = [("lookup", {"order": order}) for order in ("7", "https://unlisted.example.com")]
    model.will(calls(*lookups), calls(("remember", {"text": "Kind."})))
    record = colleague.record(colleague.run("long " * 3000, attachments=[attachment()]))
    invitation = api.post("/invitations", {"email": "new@example.com", "role": "dev"})
    with workspace.scope():
        letter = Delivery.objects.create(
            event_id=workspace.id, type="t", data={}, consumer="c", status="dead"
        )
        erasure = Erasure.objects.create(end_user="nobody", finished_at=timezone.now())
    api.define({"ask": BROKEN})
    flow_run = colleague.flow()
    api.apply(
        schedules=[{"name": "yearly", "cron": "@yearly", "workflow": "flow"}],
        triggers=[{"name": "hook", "workflow": "flow", "secret_id": "shop-token"}],
        suites=[{"name": "checks", "workflow": "flow", "cases": [{"name": "empty"}]}],
    )
    with workspace.scope():
        flow = Workflow.find("flow")
        flow.versions.update(published_by=colleague.email)
        asked = {"subject": flow, "version": flow.published, "principal_id": colleague.user.id}
        asked |= {"principal": colleague.email, "ended_at": timezone.now()}
        DraftAuthor.objects.filter(subject=flow).update(user_id=colleague.user.id)
        release = Release.objects.create(status="blocked", **asked)
        report = Report.objects.create(
            suite_name="gone",
            status="canceled",
            is_gating=False,
            concurrency=1,
            timeout_seconds=1,
            total=0,
            **asked,
        )
    colleague.post("/tools/lookup/invoke", {"arguments": {"order": "7"}}, headers={"X-Soit-Thread": "t"})
    api.post("/models", {"name": "spare", "provider": "local", "model": "m"})
    api.apply(
        tenant_access={"service_accounts": True},
        groups=[{"name": "finance"}],
        client_tools=[{"name": "search", "effect": "read"}],
        service_accounts=[{"name": "robot", "role": "dev"}],
        rules=[{"name": "ask", "tools": ["refund"], "action": "require_approval"}],
        limits=[{"name": "daily", "per_day": 1000}],
        budgets=[{"name": "monthly", "amount": 100}],
        webhooks=[{"name": "chat", "url": "https://receiver.example.com/", "format": "slack", "topics": []}],
        siem_streams=[{"name": "siem", "url": "https://receiver.example.com/", "topics": ["findings"]}],
    )
    api.post("/plugins", zip_of(files_of(shop)))
    personal = {"type": "oauth2", "flow": "authorization_code", "client_id": "soit"}
    endpoints = {"token_url": f"{shop.url}/token", "authorize_url": f"{shop.url}/authorize"}
    api.post("/mcp-servers", {"name": "crm", "url": f"{shop.url}/mcp", "auth": {**personal, **endpoints}})
    api.post("/skills", {"name": "tone", "description": "Tone.", "instructions": "Be kind."})
    api.post("/tool-calls/authorize", {"tool": f"deploy_{workspace.name}", "arguments": {}})
    names = {
        "plugin": "plugins/warehouse",
        "mcp_server": "mcp-servers/crm",
        "skill": "skills/tone",
        "client_tool": "client-tools/search",
        "group": "groups/finance",
        "service_account": "service-accounts/robot",
        "rule": "rules/ask",
        "limit": "limits/daily",
        "budget": "budgets/monthly",
        "webhook": "webhooks/chat",
        "siem_stream": "siem-streams/siem",
        "secret": "secrets/shop-token",
        "provider": "providers/local",
        "model": "models/fast",
        "tool": "tools/lookup",
        "agent": "agents/support",
        "workflow": "workflows/flow",
        "schedule": "schedules/yearly",
        "trigger": "triggers/hook",
        "suite": "suites/checks",
        "base": "knowledge-bases/handbook",
    }
    return {
        **{kind: api.get(f"/{path}")["id"] for kind, path in names.items()},
        "document": base.settled(document)["id"],
        "note": colleague.all("/me/notes")[0]["id"],
        "tenant": workspace.tenant.id,
        "workspace": workspace.id,
        "connection": api.all("/connections")[0]["id"],
        "account": colleague.user.id,
        "session": workspace.member("viewer").all("/me/sessions")[0]["id"],
        "grant": api.post("/grants", {"agent": "support", "group": "finance", "permission": "view"})["id"],
        "member": colleague.member_id,
        "invitation": invitation["id"],
        "key": colleague.with_key("read").key_id,
        "run": record["run"]["id"],
        "flow_run": flow_run["id"],
        "artifact": record["artifacts"][0]["id"],
        "file": record["run"]["attachments"][0]["file_id"],
        "tool_call": record["steps"][1]["tool_call"]["id"],
        "thread": api.all("/conversations")[0]["id"],
        "chat": record["run"]["thread_id"],
        "owners_chat": api.run()["thread_id"],
        "delivery": letter.id,
        "model_step": record["steps"][0]["id"],
        "step": record["steps"][2]["id"],
        "host_request": colleague.post("/host-requests", {"step_id": record["steps"][2]["id"]})["id"],
        "approval": colleague.invoke("refund", {"order": "7"}).json()["approval_id"],
        "hold": api.post("/holds", {"model": "spare"})["id"],
        "revision": api.all("/policy/revisions")[0]["id"],
        "cost": record["costs"][0]["id"],
        "event": api.all("/audit-events")[0]["id"],
        "erasure": erasure.id,
        "report": report.id,
        "release": release.id,
        "tenants_account": (spare := api.post("/service-accounts", {"name": "spare", "role": "dev"}))["id"],
        "tenants_key": api.with_key("read", service_account=spare["name"]).key_id,
        "finding": api.all("/policy/findings")[0]["id"],
        **linked_to_slack(workspace, colleague),
        **provisioned(workspace),
        **NOBODYS,
    }


def status_of(route, objects, api, pages):
    method, path = route.format(**objects).split()
    if path.startswith("/api/v1"):
        arguments = (
            {"messages": [{"role": "user", "content": "Hi"}]} if "/models/" in path else {"order": "7"}
        )
        bodies = {"invoke": {"arguments": arguments}, "replay": {"mode": "recorded"}}
        bodies["authorize"] = {"tool": "search"}
        is_bare = re.search("/runs/.*/(cancel|pause|resume|retry|regenerate)$|/workflows/.*/replay$", path)
        body = {} if is_bare else bodies.get(path.rpartition("/")[2], {"unknown": 1})
        return api.send(method, path.removeprefix("/api/v1"), None if method == "GET" else body).status_code
    forms = {
        "/steer/$": {"action": "cancel"},
        "approval": {"decision": "reject"},
        "/packs/": {"pack": "payments"},
    }
    fields = next((form for pattern, form in forms.items() if re.search(pattern, path)), {})
    return (pages.http.get(path) if method == "GET" else pages.post(path, **fields)).status_code


def removals_last(route):
    removes = (
        route.startswith("DELETE")
        or route.endswith(("/delete/", "/revoke/", "/packs/"))
        or "POST /admin/accounts/signin" in route
    )
    return removes, not re.search("{grant}|{document}", route), "{member}" in route, "{group}" in route, route


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("door", ["api", "pages"])
def test_each_role_gets_what_the_table_says(workspace, objects, role, door):
    member, wrong = workspace.member(role), {}

    for route in sorted(
        (route for route in GUARDED if ("/api/v1/" in route) == (door == "api")), key=removals_last
    ):
        status = status_of(route, objects, member, member.pages)
        # Someone else's key is not even visible to those who may not list it.
        refusals = (
            (403, 404) if re.search("{key}|{host_request}|{note}|{slack_link}|chat}", route) else (403,)
        )
        if (status in (200, 201, 202, 204, 302, 400, 409)) != (role in GUARDED[route]) or (
            role not in GUARDED[route] and status not in refusals
        ):
            wrong[route] = status

    assert wrong == {}


def opened_by(routes, objects, api, pages=None):
    """The routes that let the caller in. Every other must have refused."""
    statuses = {route: status_of(route, objects, api, pages) for route in sorted(routes, key=removals_last)}
    assert max(statuses.values()) < 500
    return {route for route, status in statuses.items() if status not in (403, 404)}


def test_a_user_gets_what_the_table_says(workspace, api, objects):
    user = workspace.member("user")
    assert opened_by(GIVEN_TO_USERS, objects, user, user.pages) == set()
    given = {"agent": "support", "workflow": "flow", "knowledge_base": "handbook", "model": "*", "tool": "*"}
    api.apply(
        grants=[{kind: name, "member": user.email, "permission": "run"} for kind, name in given.items()]
    )

    assert opened_by(GUARDED, objects, user, user.pages) == USERS | GIVEN_TO_USERS


@pytest.mark.parametrize(
    ("role", "permission"),
    [*(("viewer", one) for one in GRANTS), *(("dev", one) for one in (None, "run", "debug"))],
)
def test_each_grant_opens_what_the_table_says_of_a_restricted_agent(workspace, objects, role, permission):
    member, owner = workspace.member(role), workspace.owner
    owner.patch("/agents/support", {"restricted": True})
    if permission:
        owner.post("/grants", {"agent": "support", "member": member.email, "permission": permission})
    routes = [route for route in GUARDED if about_the_agent(route) or about_its_run(route)]
    # No grant bears on it: only a call's own caller reports on it.
    routes.remove("POST /api/v1/tool-calls/{tool_call}/report")
    # The API's removal comes first, and leaves the page nothing to remove.
    removal = {"GET /console/agents/{agent}/delete/", "POST /console/agents/{agent}/delete/"}

    assert (
        opened_by(removal - {max(removal)}, objects, member, member.pages)
        == (removal - {max(removal)}) & GRANTS[permission]
    )
    assert opened_by(set(routes) - removal, objects, member, member.pages) == GRANTS[permission] - removal


@pytest.mark.parametrize("permission", WORKFLOW_GRANTS)
def test_each_grant_opens_what_the_table_says_of_a_restricted_workflow(workspace, api, objects, permission):
    member = workspace.member("viewer" if permission else "dev")
    api.patch("/workflows/flow", {"restricted": True})
    if permission:
        api.post("/grants", {"workflow": "flow", "member": member.email, "permission": permission})

    assert opened_by(OF_THE_WORKFLOW, objects, member, member.pages) == WORKFLOW_GRANTS[permission]


@pytest.mark.parametrize("permission", BASE_GRANTS)
def test_each_grant_opens_what_the_table_says_of_a_restricted_base(workspace, api, permission):
    member, base = workspace.member("viewer" if permission else "dev"), Base.create(api, restricted=True)
    if permission:
        api.post("/grants", {"knowledge_base": base.name, "member": member.email, "permission": permission})
    objects = {"base": base.name, "document": base.add()["id"]}

    assert opened_by(OF_THE_BASE, objects, member, member.pages) == BASE_GRANTS[permission]


@pytest.mark.parametrize("scope", SCOPES)
def test_each_scope_opens_what_the_table_says(api, objects, scope):
    routes = [f"{route.replace(' ', ' /api/v1')}" for route, who in API.items() if who != PUBLIC]

    opened = opened_by(routes, objects, api.with_key(scope))

    assert {route.replace("/api/v1", "") for route in opened} == SCOPES[scope]


@pytest.mark.lengthy
def test_no_route_of_a_workspace_opens_without_the_second_factor_that_it_requires(workspace, api, objects):
    key, pages = api.with_key("admin"), api.pages
    api.ok("PUT", "/sign-in-policy", {"require_mfa": True})

    for route in GUARDED.keys() - {"GET /api/v1/me"}:
        method, path = route.format(**objects).split()
        if path.startswith("/api/"):
            codes = {caller.refused(method, path.removeprefix("/api/v1"))["code"] for caller in (api, key)}
            assert codes == {"MFA_REQUIRED"}, route
        else:
            response = pages.http.get(path) if method == "GET" else pages.post(path)
            assert response.headers["Location"] == "/accounts/security/", route


@pytest.mark.lengthy
def test_every_page_has_a_content_security_policy(api, objects):
    paths = [route.format(**objects, token="x").split()[1] for route in TABLE if route.startswith("GET")]

    for path in [*paths, "/nothing"]:
        policy = api.pages.http.get(path).headers["Content-Security-Policy"]
        scripts = "script-src 'self' 'unsafe-eval';" if path.startswith("/admin/") else "script-src 'self';"
        assert ("default-src 'none';" in policy, scripts in policy) == (True, True), path


def test_an_outsider_finds_nothing_and_changes_nothing(server, workspace, objects):
    outsider, before = Workspace(server).owner, everything_stored(workspace)
    naming_the_workspace = Api(server, outsider.token, workspace.id)

    # Those of the instance answer 403, whether or not the object exists.
    of_the_instance = [
        route
        for route in GUARDED
        if "{account}" in route or re.search("instancesignin|accountevent|/accounts(/user/)?$", route)
    ]
    # So do a tenant's own pages, in an ordinary workspace.
    closed = of_the_instance + [
        route
        for route, who in GUARDED.items()
        if "/admin/" in route and who in (TENANT_ADMINS, TENANT_READERS)
    ]
    assert {status_of(route, objects, outsider, outsider.pages) for route in closed} == {403}
    by_id = {
        route: status_of(route, objects, outsider, outsider.pages)
        for route in GUARDED
        if "{" in route
        and not re.search("{export}|{pack}|observe/statements?/{month}", route)
        and route not in closed
    }
    by_header = {
        route: status_of(route, objects, naming_the_workspace, None)
        for route in GUARDED
        if "/api/v1/" in route
    }
    lists = [
        route.split()[1]
        for route, who in GUARDED.items()
        if route.startswith("GET") and "{" not in route and who != OPERATORS and route not in closed
    ] + [f"/api/v1/exports/{name}" for name in ("runs", "steps", "costs", "audit")]
    shown = "".join(outsider.pages.get(path).raise_for_status().text for path in lists)

    assert {route: status for route, status in [*by_id.items(), *by_header.items()] if status != 404} == {}
    theirs = {*objects.values(), "shop-token", workspace.name} - {*NOBODYS.values()}
    assert [found for found in theirs if found in shown] == []
    assert everything_stored(workspace) == before


def test_a_stranger_must_sign_in(server, objects):
    api, pages = Api(server), Pages(server)

    statuses = {route: status_of(route, objects, api, pages) for route, who in TABLE.items() if who != PUBLIC}

    assert statuses == {route: 401 if "/api/v1/" in route else 302 for route in statuses}


@pytest.mark.parametrize(
    "body",
    [
        "[]",
        '{"\\u0000": "\\ud800"}',
        *lengthy('"text"', "null", "{", '{"name": NaN}', b"\xff\xfe\xfd", "[" * 100_000),
    ],
    ids=lambda body: repr(body[:12]),
)
def test_no_body_breaks_a_route(api, objects, body):
    routes = [
        route.format(**objects).split()
        for route in API
        if route.split()[0] in ("POST", "PUT", "PATCH") and route not in ("POST /logout", "POST /me/closure")
    ]

    statuses = {f"{method} {path}": api.send(method, path, body).status_code for method, path in routes}

    assert {route: status for route, status in statuses.items() if status >= 500} == {}


@pytest.mark.parametrize(
    "odd", ["%00", "9" * 30, *lengthy("%ED%A0%80", "%0A", "x" * 3000)], ids=lambda odd: odd[:9]
)
def test_no_name_or_query_breaks_a_route(api, odd):
    query = "&".join(
        f"{name}={odd}"
        for name in ("limit", "before", "wait", "from", "q", "p", "o", "thread", f"metadata.{odd}")
    )
    paths = [re.sub(r"\{\w+\}", odd, route.split()[1]) for route in TABLE if route.startswith("GET")]
    asked = [path for path in paths if odd in path] + [f"{path}?{query}" for path in paths if odd not in path]

    statuses = {path: api.pages.http.get(path).status_code for path in asked}

    assert {path[:80]: status for path, status in statuses.items() if status >= 500} == {}
