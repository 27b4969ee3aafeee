"""For each route of the API, a request that succeeds. It is made afresh whenever one has been used."""

import itertools
import time
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any
from urllib.parse import parse_qsl

from schemathesis.core import NOT_SET

from apps.notifications.endpoints import signed_headers
from apps.outbox.models import Delivery
from tests.architecture.routes import ACCOUNT, API, OPERATORS, PUBLIC, TENANT_ADMINS, TENANT_READERS
from tests.support.api import Api
from tests.support.authenticator import Authenticator, code_at
from tests.support.furniture import SHOP_TOKEN, furnish
from tests.support.graphs import graph, lookup, question, value
from tests.support.knowledge import Base
from tests.support.mcp import install, tool
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.plugins import SKILL, files_of, zip_of
from tests.support.scim import provisioned
from tests.support.slack import CHANNEL, click_body, linked_to_slack, signed
from tests.support.upstream import DROP, Answer
from tests.support.workspaces import PASSWORD, Workspace

_HELLO = {"input": "Hello"}
_BODIES = {
    "POST /agents/{agent}/runs": _HELLO,
    "POST /agents/{agent}/rollback": {"version": 2},
    "POST /workflows/{workflow}/rollback": {"version": 1},
    "POST /api-keys": {"name": "key", "scopes": ["read"], "expires_in_days": 1},
    "POST /erasures": {"end_user": "nobody"},
    "POST /siem-streams/{siem_stream}/resend": {"since": "2026-01-01T00:00:00Z"},
    "POST /holds": {"agent": "idle"},
    "POST /knowledge-bases/{base}/query": {"query": "words"},
    "POST /models/{model}/invoke": {"arguments": {"messages": [{"role": "user", "content": "Hi"}]}},
    "POST /tools/{tool}/invoke": {"arguments": {"order": "7"}},
    "POST /tool-calls/authorize": {"tool": "search"},
    "POST /policy/backtest": {"rules": [{"name": "never", "tools": ["*"], "action": "deny"}]},
    "POST /runs/{run}/feedback": {"rating": 1},
    "POST /runs/{run}/replay": {"mode": "recorded"},
    "POST /schedules/preview": {"cron": "0 8 * * 1-5"},
    "POST /imports/skill": SKILL.replace("refunds", "uploaded").encode(),
    "POST /me/notes/erase": {"end_user": "nobody"},
    "PUT /tenants/{tenant}/limits": {"limits": [{"name": "daily", "per_day": 10}]},
    "PATCH /members/{member}": {"role": "dev"},
}
#: Each replaces what governs a whole workspace, so it gets one that has nothing to call.
_SETTINGS = (
    "/egress",
    "/limits",
    "/safety",
    "/retention",
    "/sign-in-policy",
    "/release-policy",
    "/sso-groups",
    "/tenant-access",
)


@dataclass
class Example:
    caller: Api
    body: Any = NOT_SET
    #: What stands for the route's `{x}`, in place of the workspace's usual objects.
    objects: dict = field(default_factory=dict)
    query: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    #: It can be sent again after a success.
    lasts: bool = False
    #: For a body that is neither JSON nor bytes.
    media_type: str | None = None


class Examples:
    def __init__(self, workspace, objects, shop, model, crm, mailbox):
        self.workspace, self.api, self.objects = workspace, workspace.owner, dict(objects)
        self.shop, self.model, self.crm, self.mailbox = shop, model, crm, mailbox
        self.operator = workspace.member("owner", is_instance_admin=True)
        self._numbers, self._made = itertools.count(), []
        self.objects["mcp_server"] = install(self.api, crm, "served")["id"]
        self.api.patch("/webhooks/chat", {"url": f"{shop.url}/chat"})
        self.api.define({"ask": question(), "done": value()}, "ask>done", name="asking")
        self.api.apply(
            agents=[{"name": "idle", "model": "fast"}],
            tools=[
                {"name": "pay", "http": {"url": f"{shop.url}/pay"}},
                {"name": "stall", "effect": "read", "http": {"url": f"{shop.url}/stall"}},
            ],
            workflows=[{"name": "slow", **graph({"stall": lookup() | {"tool": "stall"}})}],
            suites=[{"name": "slow", "workflow": "slow", "cases": [{"name": "one"}]}],
        )
        shop.default = self._answer
        self._read, self._egress_may_differ = cache(self.api.get), False
        self._egress = self.api.get("/egress")

    def of(self, route, is_varied=True):
        method, path = route.split()
        if API[route] in (PUBLIC, ACCOUNT) or route == "POST /me/leave":
            return self._of_an_account(route)
        if method == "PUT" and path.endswith(_SETTINGS):
            bare = Workspace(self.workspace.url)
            owner = bare.member("owner", is_instance_admin=True) if "{tenant}" in path else bare.owner
            objects = {"tenant": bare.tenant.id}
            body = _BODIES.get(route) or owner.get(path.format(**objects))
            return Example(owner, body, objects, lasts=path != "/sign-in-policy")
        if method == "PATCH" and path.endswith(("/workspace", "/{workspace}")):
            # It may be archived by this.
            bare = Workspace(self.workspace.url)
            caller = bare.tenant_admin() if "{tenant}" in path else bare.owner
            return Example(
                caller, {"display_name": "Support"}, {"tenant": bare.tenant.id, "workspace": bare.id}
            )
        if found := self._of_its_own(route) or self._of_a_collection(method, path, is_varied):
            return found
        caller = self.operator if API[route] in (OPERATORS, TENANT_ADMINS, TENANT_READERS) else self.api
        return Example(caller, _BODIES.get(route, NOT_SET))

    def note(self, route, reply):
        """Remembers what a request has created."""
        method, path = route.split()
        if method == "POST" and "{" not in path and self._item_of(path) and "id" in reply:
            self._made.append(f"{path}/{reply['id']}")

    def tidy(self):
        """No generated rule, hold or schedule, and no granted host, outlasts its operation."""
        while self._made:
            self.api.send("DELETE", self._made.pop())
        if self._egress_may_differ:
            self.api.ok("PUT", "/egress", self._egress)
        self._egress_may_differ = False

    def _answer(self, request):
        if request.path == "/stall":
            self.shop.release.wait(60)
        return DROP if request.path == "/pay" else Answer({"ok": True})

    @cached_property
    def _reviewing(self):
        """An author and a reviewer, in a workspace where each new agent needs both."""
        furnish((other := Workspace(self.api.url)).owner, self.shop, self.model)
        other.owner.ok("PUT", "/release-policy", {"require_review": True})
        return other.owner, other.member("owner")

    def _name(self):
        return f"example-{next(self._numbers)}"

    def _item_of(self, path):
        """`x`, if there is a route `DELETE path/{x}`."""
        start = f"DELETE {path}/{{"
        found = (route.removeprefix(start)[:-1] for route in API if route.startswith(start))
        return next((item for item in found if item.isidentifier()), None)

    def _of_a_collection(self, method, path, is_varied):
        """Changes and removals are made to a copy, so that the usual objects stay as they are."""
        parent = path if method == "POST" else path.rpartition("/")[0]
        if method == "GET" or f"POST {parent}" not in API or not (item := self._item_of(parent)):
            return None
        parent, creation = parent.format(**self.objects), f"POST {parent}"
        if method in ("PUT", "PATCH") and not is_varied:
            return Example(self.api, self._read(f"{parent}/{self.objects[item]}"))
        if own := self._of_its_own(creation):
            body = own.body
        else:
            body = _BODIES.get(creation) or {
                **self._read(f"{parent}/{self.objects[item]}"),
                "name": self._name(),
            }
        if method == "POST":
            return Example(self.api, body)
        copy = self.api.post(parent, body)
        if method != "DELETE":
            self.note(creation, copy)
        if isinstance(body, bytes):
            body = self.api.get(f"{parent}/{copy['id']}")
        if method == "DELETE":
            return Example(self.api, objects={item: copy["id"]})
        return Example(self.api, body, {item: copy["id"]}, lasts=True)

    def _of_its_own(self, route):
        api, shop, name = self.api, self.shop, self._name()
        match route.split()[0], *route.split("/")[1:]:
            case "POST", "tenants":
                return Example(self.operator, {"name": f"{self.workspace.name}-{name}"})
            case "POST", "tenants", _, "apply":
                return Example(
                    self.operator, {"soit": 1, "service_accounts": [{"name": name, "role": "viewer"}]}
                )
            case "POST", "tenants", _, "admins":
                return Example(self.operator, {"email": self.workspace.member("viewer").email})
            case "POST", "tenants", _, "workspaces":
                return Example(self.operator, {"name": name, "owners": [api.email]})
            case method, "tenants", _, "workspaces", _, ("service-accounts" | "api-keys") as kind, *_ if (
                method != "GET"
            ):
                body = {"name": name, "role": "viewer"}
                if kind == "api-keys":
                    body = {**_BODIES["POST /api-keys"], "service_account": "robot"}
                if method == "POST":
                    return Example(self.operator, body)
                made = api.post(f"/{kind}", body)["id"]
                return Example(self.operator, objects={"tenants_account": made, "tenants_key": made})
            case "POST", "tenants", _, "scim-tokens":
                return Example(self.operator, {"name": name})
            case "DELETE", "tenants", _, "scim-tokens" | "provisioned-users", _:
                return Example(self.operator, objects=provisioned(self.workspace))
            case "POST", "tenants", _, "ownerless-workspaces":
                ownerless = self.workspace.tenant.workspaces.create(name=name)
                return Example(
                    self.operator,
                    {"workspace": ownerless.name, "email": self.workspace.sibling().owner.email},
                )
            case "POST", "responses":
                return Example(api, _HELLO, query={"agent": "support"})
            case "DELETE", "me", "notes", _:
                self.model.will(calls(("remember", {"text": name})))
                api.run()
                return Example(api, objects={"note": api.all("/me/notes")[0]["id"]})
            case "POST", "workspaces":
                return Example(api, {"name": name})
            case "POST", "apply":
                return Example(Workspace(api.url).owner, {"soit": 1, "groups": [{"name": name}]})
            case "POST", "secrets":
                return Example(api, {"name": name, "value": "a value to keep", "hosts": [shop.host]})
            case "PATCH", "secrets", _:
                self.note("POST /secrets", made := api.post("/secrets", self.of("POST /secrets").body))
                return Example(api, {"value": "another value"}, {"secret": made["id"]})
            case "POST", "invitations":
                return Example(api, {"email": f"{self.workspace.name}-{name}@example.com", "role": "dev"})
            case "POST", "grants":
                return Example(api, {"agent": "idle", "group": "finance", "permission": "run"})
            case "POST", "plugins":
                return Example(api, self._plugin(name))
            case "POST", "plugins", _, "rollback":
                self.note("POST /plugins", made := api.post("/plugins", self._plugin(name)))
                api.post("/plugins", self._plugin(name, "2.0.0"))
                return Example(api, {}, {"plugin": made["id"]})
            case "POST", "imports", "openapi":
                paths = {"/stock": {"get": {"operationId": "count"}}}
                document = {"openapi": "3.1.0", "servers": [{"url": shop.url}], "paths": paths}
                return Example(api, {"document": document, "operations": ["count"], "replace": True})
            case "POST", "knowledge-bases", _, "documents":
                return Example(api, {"url": f"{shop.url}/{name}.json"})
            case "PATCH", "knowledge-bases", _, "documents", _:
                settings = {"metadata": {"year": 2026}, "readers": {"members": [api.email]}}
                return Example(api, settings, {"document": Base(api).upload(f"{name}.txt", "Words.")["id"]})
            case "POST", "knowledge-bases", _, "documents", _, "retry":
                return Example(api, objects={"document": Base(api).add(f"{name}.pdf", b"%PDF-")["id"]})
            case "POST", "mcp-servers", _, "accept":
                self.crm.tools[0] = tool("look", description=name)
                api.post("/mcp-servers/served/sync")
                return Example(api, {"tools": ["look"]})
            case "PATCH", "api-keys", _:
                return Example(api, {"cost_center": "CC-1"}, lasts=True)
            case "POST", "api-keys", _, "rotate":
                return Example(api, {}, {"key": api.with_key("read").key_id})
            case "POST", "approvals", _, _:
                asked = self.operator.invoke("refund", {"order": name}).json()
                return Example(api, {}, {"approval": asked["approval_id"]})
            case "POST", "host-requests":
                return Example(api, {"step_id": self._refused_step(name)})
            case "POST", "host-requests", _, _:
                self._egress_may_differ = True
                asked = api.post("/host-requests", {"step_id": self._refused_step(name)})
                return Example(api, {}, {"host_request": asked["id"]})
            case _, "policy", "findings", _, *action:
                # A finding's id changes with what the other examples do to the usual workspace.
                (owner := Workspace(api.url).owner).post("/tool-calls/authorize", {"tool": "deploy"})
                return Example(
                    owner, {} if action else NOT_SET, {"finding": owner.all("/policy/findings")[0]["id"]}
                )
            case "POST", "policy", "revisions", _, "restore":
                return Example(api, objects={"revision": api.all("/policy/revisions?limit=1")[0]["id"]})
            case "POST", "runs", _, ("cancel" | "pause" | "resume") as action:
                body = {"input": {"colour": "red"}} if action == "resume" else NOT_SET
                return Example(api, body, {"run": api.flow(name="asking")["id"]})
            case ("POST", "runs", _, "retry") | ("POST", "workflows", _, "runs", _, "retry"):
                failed = api.flow()["id"]
                return Example(api, {}, {"run": failed, "flow_run": failed})
            case "POST", "runs", _, "regenerate":
                return Example(api, {}, {"run": api.run()["id"]})
            case "POST", "agents", _, "test":
                return Example(api, _HELLO)
            case method, "chats", _:
                body = {"title": name} if method == "PATCH" else NOT_SET
                return Example(api, body, {"chat": api.run()["thread_id"]}, lasts=method != "DELETE")
            case "GET", "runs", _, "compare":
                return Example(api, query={"with": self.objects["flow_run"]})
            case "POST", "tool-calls", _, "report":
                allowed = api.post("/tool-calls/authorize", {"tool": "search"})
                return Example(api, {"status": "succeeded"}, {"tool_call": allowed["tool_call_id"]})
            case "POST", "tool-calls", _, "resolve":
                api.invoke("pay", {"order": name})
                return Example(api, {"outcome": "happened"}, {"tool_call": api.in_doubt()[0]["id"]})
            case "POST", "suites", _, ("cases" | "import") as action:
                self.note("POST /suites", made := api.post("/suites", {"name": name, "agent": "support"}))
                body = {"name": "one", **_HELLO} if action == "cases" else b"name,input\none,Hello"
                return Example(api, body, {"suite": made["id"]}, lasts=True)
            case "POST", "reports", _, "cancel":
                return Example(api, objects={"report": api.post("/suites/slow/runs")["id"]})
            case "POST", "releases", _, action:
                author, reviewer = self._reviewing
                [change] = author.apply(agents=[{"name": name, "model": "fast"}])["changes"]
                body = {"reason": "It is urgent."} if action == "override" else NOT_SET
                return Example(reviewer, body, {"release": change["release_id"]})
            case "POST", "deliveries", _, "resend":
                with self.workspace.scope():
                    dead = Delivery.objects.create(
                        event_id=name, type="t", data={}, consumer="c", status="dead"
                    )
                return Example(api, objects={"delivery": dead.id})
            case "DELETE", "members" | "sessions", _:
                member = self.workspace.member("viewer")
                session = member.all("/me/sessions")[0]["id"]
                return Example(api, objects={"member": member.member_id, "session": session})
            case "DELETE", "slack", "links", _:
                return Example(api, objects=linked_to_slack(self.workspace, api))
            case "PUT", "me", "notifications":
                return Example(api, api.get("/me/notifications"))
        return None

    def _of_an_account(self, route):
        """Each has a member of its own to sign out, lock out or close."""
        method, path = route.split()
        stranger = Api(self.api.url)
        if method == "GET":
            return Example(stranger if API[route] == PUBLIC else self.api)
        member = self.workspace.member("viewer")
        login = {"email": member.email, "password": PASSWORD}
        match path:
            case "/login":
                return Example(stranger, login)
            case "/login/mfa":
                code = Authenticator(member).code()
                return Example(
                    stranger, {"mfa_token": stranger.post("/login", login)["mfa_token"], "code": code}
                )
            case "/refresh":
                return Example(stranger, {"refresh_token": member.tokens["refresh_token"]})
            case "/invitations/accept":
                invited = self.api.post("/invitations", self.of("POST /invitations").body)
                return Example(stranger, {"token": invited["token"], "password": PASSWORD})
            case "/password-reset":
                return Example(stranger, {"email": member.email})
            case "/password-reset/confirm":
                stranger.post("/password-reset", {"email": member.email})
                return Example(stranger, {"token": self._mailed(member), "password": f"new {PASSWORD}"})
            case "/me/verification/confirm":
                member.post("/me/verification")
                return Example(member, {"token": self._mailed(member), "set_up_by_me": True})
            case "/me/password":
                return Example(member, {"current_password": PASSWORD, "new_password": f"new {PASSWORD}"})
            case "/me/mfa/confirm":
                return Example(member, {"code": code_at(member.post("/me/mfa")["secret"], time.time())})
            case "/me/mfa/disable" | "/me/mfa/recovery-codes":
                return Example(member, {"code": Authenticator(member).code()})
            case "/me/sessions/{session}":
                return Example(member, objects={"session": member.all("/me/sessions")[0]["id"]})
            case "/me/closure" if method == "DELETE":
                member.post("/me/closure")
                return Example(Api.signed_in(member.url, **login))
            case "/slack/actions":
                secrets = dict.fromkeys(["token_secret_id", "signing_secret_id"], "shop-token")
                app = {"name": self._name(), "url": self.shop.url, "format": "slack_app", "topics": []}
                webhook = self.api.post("/webhooks", {**app, **secrets, "channel": CHANNEL})
                button = {"action_id": "reject", "value": f"{webhook['id']} {self.objects['approval']}"}
                headers = signed(body := click_body(button, "UNOBODY"), SHOP_TOKEN)
                return Example(
                    stranger, dict(parse_qsl(body)), headers=headers, media_type=headers.pop("Content-Type")
                )
            case "/hooks/{trigger}":
                return Example(
                    stranger, {}, headers=signed_headers(SHOP_TOKEN, self._name(), int(time.time()), b"{}")
                )
        return Example(member)

    def _mailed(self, member):
        return eventually(lambda: self.mailbox.links_for(member.email))[0].rpartition("/")[2]

    def _plugin(self, name, version="1.0.0"):
        return zip_of({"plugin.yaml": files_of(self.shop, version, name=name, tools=[])["plugin.yaml"]})

    def _refused_step(self, name):
        refusal = self.api.invoke("lookup", {"order": f"https://{name}.invalid"}).json()
        return self.api.record(refusal["details"])["steps"][0]["id"]
