"""No page has a serious fault of accessibility, logs an error, overflows or requests another origin."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict

import pytest
from django.conf import settings
from django.db import connection
from django.urls import URLResolver, get_resolver

from apps.accounts import tickets
from apps.accounts.cookies import SessionStore
from apps.accounts.models import User
from apps.authserver.discovery import DEVICE_GRANT
from apps.console import identity_provider
from apps.tenancy.sso_claims import Claims
from tests.architecture.routes import PAGES, TENANT_ADMINS, TENANT_READERS
from tests.architecture.test_routes import objects as objects
from tests.support import mcp
from tests.support.apps import App
from tests.support.authenticator import code_at
from tests.support.browser import fill, signed_in_page
from tests.support.inspection import LOOKS, Inspector, route_of
from tests.support.knowledge import Base
from tests.support.openai import calls, says
from tests.support.upstream import DROP, Upstream
from tests.support.workspaces import PASSWORD

pytestmark = pytest.mark.browser

SIDES = ("console", "admin")
#: Routes that answer a GET with something else than a page of their own.
NOT_PAGES = re.compile(
    "|".join(
        [
            # Redirects
            *("", "admin", "console", "admin/login/", r"admin/\(\?P<app_label>.*", "oauth/callback"),
            *("accounts/<provider_id>/.*", "admin/ledger/(run|toolcall|costentry)/<object_id>/change/"),
            "admin/tenancy/membership/add/",
            # Parts of a page
            *("console/schedule-preview/", "console/runs/<run_id>/exchange/"),
            # For programs
            *("api/.*", "admin/jsi18n/", "health/.*", "metrics", r"client-metadata\.json"),
            *(r"\\?\.well-known/.*", "scim/.*"),
        ]
    )
)
ANSWER = """## Order 7
It is **late**, by the [carrier's page](https://example.com/7). ![The route](https://example.com/7.png)

| Item | Sent | Price |
|---|---|--:|
| Lamp | 3 May | 19.00 |

1. Apologise.
2. Offer `FREE-POST`:
   - by mail

> Parcels are insured.

```json
{"order": "7", "tracking": "%s"}
```""" % ("0123456789" * 12)


def routes_of(patterns, prefix=""):
    for pattern in patterns:
        route = prefix + str(pattern.pattern).removeprefix("^")
        yield from routes_of(pattern.url_patterns, route) if isinstance(pattern, URLResolver) else [route]


def listed(method):
    return [route.split()[1] for route in PAGES if route.startswith(method)]


def routes_with_pages(part):
    only_posted = {*map(route_of, listed("POST"))} - {*map(route_of, listed("GET"))}
    routes = {*routes_of(get_resolver().url_patterns)} - only_posted
    return {route for route in routes if part_of(route) == part and not NOT_PAGES.fullmatch(route)}


def part_of(route):
    return next((side for side in SIDES if route.startswith(f"{side}/")), "account")


def paths_of(side, *, of_the_tenant=False):
    """With the names of `objects` in braces. A tenant's pages open only in its management workspace."""
    routes = routes_with_pages(side)
    # The table gives that one a workspace's event. A link leads to one of an account.
    paths = [path for path in listed("GET") if route_of(path) in routes and "/accountevent/{" not in path]
    return [
        path for path in paths if (PAGES[f"GET {path}"] in (TENANT_ADMINS, TENANT_READERS)) == of_the_tenant
    ]


def enter_the_tenant(inspector):
    inspector.page.goto("/admin/policy/tenantpolicy/")
    press(inspector, "Become an admin of the tenant", "the tenant's overview")


@contextmanager
def inspecting(member, label):
    with signed_in_page(member.url, member.email, PASSWORD) as page:
        inspector = Inspector(page, label)
        try:
            yield inspector
        finally:
            for fault, places in inspector.faults.items():
                print(f"{fault}\n    {len(places)} times, as at {places[0]}")
    assert list(inspector.faults) == []


def make_operator(member):
    User.objects.filter(id=member.user.id).update(is_instance_admin=True)


def chat(workspace, model):
    """The address of one with a search, its sources and an answer in Markdown."""
    api = workspace.owner
    Base.create(api, "terms").add()
    workspace.publish(knowledge=["terms"])
    model.will(calls(("search_terms", {"query": "trains"})), says(ANSWER))
    return f"/console/chat/support/?thread={api.run('Where is order 7?')['thread_id']}"


def waiting_runs(workspace, model, shop, crm):
    """One waits for an approval, one for an answer, and one for a write that is in doubt."""
    api = workspace.owner
    mcp.install(api, crm, "paints")
    api.post("/tools", {"name": "ship", "http": {"url": f"{shop.url}/parcels"}})
    workspace.publish(tools=["tool:http:refund", "tool:http:ship", "mcp_tool:paints:*"])
    crm.results.append(mcp.asks())
    shop.will(DROP)
    for call in (("refund", {"order": "7" * 120, "amount": 150}), ("paints__change", {}), ("ship", {})):
        model.will(calls(call))
        yield api.run(f"Please {call[0]}.")


def blocked_release(workspace, model):
    """The addresses of a suite, of the report of a change that breaks its case, and of that release."""
    api = workspace.owner
    about = {"name": "a-second-agent-with-a-long-name", "model": "fast", "description": "Sorts mail. " * 9}
    case = {
        "name": "policy",
        "input": "How long do I have?",
        "expect": ["output.contains('Done')", "cost < 0.01"],
    }
    api.apply(agents=[about])
    api.apply(suites=[{"name": "returns", "agent": about["name"], "gate": True, "cases": [case]}])
    model.default = lambda request: says("No." if "Refuse." in str(request.json) else "Done.")
    api.post("/suites/returns/runs?wait=50")
    api.patch(f"/agents/{about['name']}", {"instructions": "Refuse.", "tools": ["tool:http:refund"]})
    release = api.post(f"/agents/{about['name']}/publish?wait=50")["release_id"]
    report = api.all("/reports?suite=returns")[0]["id"]
    pages = ("suites/returns", f"reports/{report}", f"releases/{release}", f"agents/{about['name']}")
    return [f"/console/{page}/" for page in pages]


def open_the_menus(inspector):
    page = inspector.page
    for size, looks in (("wide", LOOKS[:2]), ("narrow", LOOKS[2:])):
        inspector.look("closed", looks[:1])
        if size == "narrow":
            page.get_by_role("button", name="Menu").click()
            inspector.look("menu open", looks)
        for menu in ("account", "switcher"):
            page.locator(f".{menu} summary").click()
            inspector.look(f"{menu} open", looks)
        page.keyboard.press("Escape")


def press(inspector, name, state):
    with inspector.page.expect_navigation():
        inspector.page.get_by_role("button", name=name, exact=True).click()
    inspector.look(state)


def await_single_sign_on(cookie, email):
    """Leaves a session as that does when it meets an account that has a password."""
    session = SessionStore(cookie)
    claims = Claims("https://id.example.com", "1", email, is_verified=True, groups=[])
    session[identity_provider._WAITING_KEY] = (asdict(claims), time.time() + 600)
    session.save()
    connection.close()


def let_apps_in(inspector, url):
    website = App(url, client_name="A long name " * 8, redirect_uris=["https://app.example.com/callback"])
    inspector.visit(website.address(code_challenge=None), 400)
    inspector.visit(website.address())
    asked = (command := App(url, "soit-cli")).post("device-authorization").json()
    inspector.visit("/device")
    fill(inspector.page, {"Code": asked["user_code"]})
    press(inspector, "Continue", "asked")
    press(inspector, "Allow", "allowed")
    assert command.post("token", grant_type=DEVICE_GRANT, device_code=asked["device_code"]).is_success


def go_through_the_account(inspector, member, links):
    """It ends signed out."""
    page = inspector.page
    inspector.visit("/accounts/second-factor/")
    press(inspector, "Begin", "begun")
    fill(page, {"Code": code_at(page.get_by_label("Key").input_value(), time.time())})
    press(inspector, "Turn on", "recovery codes")
    let_apps_in(inspector, member.url)
    for path in ("/accounts/security/", "/accounts/verify/x", "/accounts/close/", "/accounts/logout/"):
        inspector.visit(path)

    [cookie] = [one for one in page.context.cookies() if one["name"] == settings.SESSION_COOKIE_NAME]
    # Playwright's event loop runs in this thread, so Django would refuse to query here.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(await_single_sign_on, cookie["value"], member.email).result()
    inspector.visit("/accounts/connect/")
    inspector.visit("/accounts/take-over/")

    page.context.clear_cookies()
    for path in (*links, "/accounts/forgot/", "/accounts/inactive/", "/accounts/login/"):
        inspector.visit(path)
    fill(page, {"Email": member.email, "Password": "not the password"})
    press(inspector, "Sign in", "refused")
    fill(page, {"Password": PASSWORD})
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()
    inspector.visit("/accounts/code/")


@pytest.mark.sweep
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("side", SIDES)
def test_every_page_of_a_full_workspace(workspace, api, objects, model, shop, mailbox, side):
    make_operator(api)
    routes = routes_with_pages(side)
    with mcp.Scripted() as crm, inspecting(api, "full") as inspector:
        states = [
            chat(workspace, model),
            f"/console/runs/{objects['run']}/compare/?with={objects['flow_run']}",
        ]
        for run in waiting_runs(workspace, model, shop, crm):
            states += [f"/console/chat/support/?thread={run['thread_id']}", f"/console/runs/{run['id']}/"]
        model.will(calls(("remember", {"text": "Prefers short answers."})))
        api.run()
        states = [*blocked_release(workspace, model), *states]
        names = {**objects, "tool_call": api.in_doubt()[0]["id"]}

        for path in [*(path.format(**names) for path in paths_of(side)), *states]:
            if route_of(path) in routes:
                inspector.visit(path)
        while link := next(
            (link for link in inspector.links if route_of(link) in routes - inspector.routes), None
        ):
            inspector.visit(link)
            inspector.links.remove(link)
        if side == "admin":
            enter_the_tenant(inspector)
            for path in [*paths_of(side, of_the_tenant=True), "/admin/tenancy/workspace/{workspace}/change/"]:
                inspector.visit(path.format(**names))

        assert routes - inspector.routes == set()


@pytest.mark.sweep
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("side", SIDES)
def test_every_page_of_an_empty_workspace(empty, side):
    make_operator(empty.owner)
    with inspecting(empty.owner, "empty") as inspector:
        for path in paths_of(side):
            if "{" not in path:
                inspector.visit(path)
        if side == "admin":
            enter_the_tenant(inspector)
            for path in (path for path in paths_of(side, of_the_tenant=True) if "{" not in path):
                inspector.visit(path)


@pytest.mark.sweep
@pytest.mark.timeout(900)
def test_every_page_of_an_account_and_of_signing_in(empty, mailbox):
    invitation = empty.owner.post("/invitations", {"email": "guest@example.com", "role": "dev"})
    reset = tickets.issue(empty.owner.user, tickets.Purpose.RESET)
    with inspecting(empty.owner, "owner") as inspector:
        go_through_the_account(inspector, empty.owner, [invitation["url"], f"/accounts/reset/{reset}"])

        assert routes_with_pages("account") - inspector.routes == set()


@pytest.mark.sweep
@pytest.mark.timeout(900)
def test_menus_refusals_and_forms_that_were_sent(workspace, api):
    api.pages.post("/console/workspaces/", name="a-second-workspace-with-a-long-name")
    with inspecting(api, "states") as inspector:
        page = inspector.page
        for path in ("/console/agents/", "/admin/tenancy/membership/"):
            inspector.visit(path)
            open_the_menus(inspector)
        page.get_by_role("main").locator("summary", has_text="Role").click()
        inspector.look("filter open")
        inspector.visit("/admin/tenancy/membership/?q=nobody")
        inspector.visit("/admin/tools/tool/add/")
        fill(page, {"Name": "Not a name!", "URL": "nowhere"})
        press(inspector, "Save", "refused")
        inspector.visit("/admin/tenancy/invitation/add/")
        fill(page, {"Email": "guest@example.com"})
        press(inspector, "Save", "saved")
        inspector.visit("/admin/policy/rule/add/")
        fill(page, {"Name": "large", "When": "has(args.amount) && args.amount > 100"})
        press(inspector, "Backtest", "backtested")
        press(inspector, "Save", "saved")
        inspector.visit("/nothing", 404)
        inspector.visit("/admin/accounts/user/", 403)
        inspector.visit("/console/?token=x", 400)
        api.ok("PUT", "/sign-in-policy", {"require_mfa": True})
        inspector.visit("/accounts/security/")


def test_the_table_that_leads_the_sweep_has_every_page():
    for side in SIDES:
        assert routes_with_pages(side) - {*map(route_of, listed("GET"))} == set()


def test_a_page_of_each_kind(workspace, api, model):
    paths = [chat(workspace, model), "/console/", "/admin/tools/tool/", "/admin/tools/tool/add/"]
    with inspecting(api, "some") as inspector:
        for path in paths:
            inspector.visit(path, looks=LOOKS[::2])


def test_the_inspector_finds_each_kind_of_fault(server, api):
    with Upstream() as elsewhere, signed_in_page(server, api.email, PASSWORD, bypass_csp=True) as page:
        inspector = Inspector(page, "broken")
        page.goto("/nothing")
        inspector.faults.clear()
        page.evaluate(
            """(url) => {
              console.error("Broken");
              document.body.innerHTML += `<img src="${url}" width="900" height="9">`;
            }""",
            elsewhere.url,
        )
        inspector.look(looks=LOOKS[-1:])

    assert {" ".join(fault.split()[:2]) for fault in inspector.faults} == {
        "image-alt: <img",
        "It is",
        "It requests",
        "The browser's",
    }
