"""A client of the HTTP API, as a program would use it."""

import json
import re
import ssl

import httpx
from selectolax.lexbor import LexborHTMLParser

from tests.support.graphs import graph
from tests.support.network import eventually

_TLS = ssl.create_default_context()


def http_client(url, **options):
    return httpx.Client(base_url=url, timeout=60, trust_env=False, verify=_TLS, **options)


class Api:
    #: By a server's URL, a list that gathers its replies.
    gathering = {}

    def __init__(self, url, token=None, workspace=None):
        self.url, self.token = url, token
        headers = {"Authorization": token and f"Bearer {token}", "X-Workspace": workspace}
        # No connection is kept, so that a test has nothing to close.
        self.http = http_client(
            f"{url}/api/v1",
            headers={name: value for name, value in headers.items() if value},
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    @classmethod
    def signed_in(cls, url, email, password):
        return cls(url, cls(url).post("/login", {"email": email, "password": password})["access_token"])

    def send(self, method, path, body=None, **options):
        if body is not None:
            options["content"] = body if isinstance(body, str | bytes) else json.dumps(body)
        response = self.http.request(method, path, **options)
        self.gathering.get(self.url, []).append(response)
        return response

    def ok(self, method, path, body=None, **options):
        response = self.send(method, path, body, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def get(self, path, **options):
        return self.ok("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.ok("POST", path, body, **options)

    def patch(self, path, body):
        return self.ok("PATCH", path, body)

    def all(self, path):
        return self.get(path)["results"]

    def refused(self, method, path, body=None, **options):
        """The error, checked against the shape that every error has, with its `status` added."""
        response = self.send(method, path, body, **options)
        assert 400 <= response.status_code < 500, response.text
        error = response.json()
        assert set(error) == {"success", "code", "message", "details", "request_id"}
        assert error["success"] is False
        assert error["request_id"]
        return {**error, "status": response.status_code}

    def apply(self, **sections):
        return self.post("/apply", {"soit": 1, **sections})

    def invoke(self, tool, arguments=None, key=None):
        headers = {"Idempotency-Key": key} if key else {}
        return self.send(
            "POST", f"/tools/tool:http:{tool}/invoke", {"arguments": arguments or {}}, headers=headers
        )

    def ask(self, model, **arguments):
        return self.post(f"/models/{model}/invoke", {"arguments": arguments})

    def steps(self, run):
        return [(step["key"], step["target"], step["status"]) for step in self.record(run)["steps"]]

    def start(self, text="Hello", agent="support", **fields):
        return self.post(f"/agents/{agent}/runs", {"input": text, **fields})

    def run(self, text="Hello", agent="support", **fields):
        return self.post(f"/agents/{agent}/runs?wait=50", {"input": text, **fields})

    def define(self, nodes, edges="", name="flow", **fields):
        """Publishes a workflow. `edges` is in the short form that `graphs.graph` reads."""
        return self.apply(workflows=[{"name": name, **graph(nodes, edges), **fields}])

    def flow(self, run_input=None, name="flow", wait=50, **fields):
        return self.post(f"/workflows/{name}/runs?wait={wait}", {"input": run_input or {}, **fields})

    def nodes(self, run):
        return {key: status for key, _, status in self.steps(run)}

    def pending(self):
        return self.all("/approvals?status=pending")

    def decide(self, decision="approve", **body):
        """On the one request that is pending."""
        [approval] = self.pending()
        return self.post(f"/approvals/{approval['id']}/{decision}", body)

    def ended(self, run):
        """Unlike `settled`, it does not return while the run only waits for a person."""
        return eventually(lambda: (found := self.settled(run))["ended_at"] and found)

    def settled(self, run):
        return self.get(f"/runs/{run['id']}?wait=50")

    def steer(self, run, action, **body):
        """Cancels, pauses, resumes, retries or replays it, and returns the run once it has come to rest."""
        return self.post(f"/runs/{run.get('run_id') or run['id']}/{action}?wait=50", body)

    def in_doubt(self):
        return self.all("/tool-calls?status=in_doubt")

    def resolve(self, outcome, **body):
        """Answers for the one call that is in doubt."""
        [call] = self.in_doubt()
        return self.post(f"/tool-calls/{call['id']}/resolve", {"outcome": outcome, **body})

    def failed_evidence(self, run):
        return [item for item in self.get(f"/runs/{run['id']}")["evidence"] if item["status"] == "fail"]

    def record(self, run):
        return self.get(f"/observe/runs/{run.get('run_id') or run['id']}/replay")

    def events(self, run, **options):
        with self.http.stream("GET", f"/runs/{run['id']}/stream", **options) as response:
            assert response.headers["Content-Type"] == "text/event-stream"
            yield from (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))

    def in_workspace(self, name):
        return Api(self.url, self.token, name)

    def with_key(self, *scopes, **limits):
        key = self.post("/api-keys", {"name": "test", "scopes": scopes, "expires_in_days": 1, **limits})
        api = Api(self.url, key["key"])
        api.key_id = key["id"]
        return api


class Pages:
    """A browser with no scripts: it keeps cookies and posts forms."""

    def __init__(self, url):
        self.http = http_client(url, limits=httpx.Limits(max_keepalive_connections=0))

    @classmethod
    def signed_in(cls, url, email, password):
        pages = cls(url)
        assert pages.post("/accounts/login/", login=email, password=password).status_code == 302
        return pages

    def get(self, path):
        return self.http.get(path, follow_redirects=True)

    def post(self, path, /, **fields):
        if "soit_csrf" not in self.http.cookies:
            self.get("/accounts/login/")
        return self.http.post(path, data={"csrfmiddlewaretoken": self.http.cookies["soit_csrf"], **fields})

    def confirm(self, path, /, **fields):
        """Posts a form whose page asks first, and answers yes."""
        asked = self.post(path, **fields)
        assert 'name="confirmed"' in asked.text, asked.text[-3000:]
        return self.http.post(path, data=fields_in(asked.text))

    def form(self, page, action=None):
        """Opens a page, and returns a function that submits its form, with that page's one-time token."""
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', self.get(page).text)[1]
        return lambda **fields: self.http.post(action or page, data={"csrfmiddlewaretoken": token, **fields})


def fields_in(html):
    """What a browser would post for the last form that posts, if nobody touched it."""
    return fields_of(LexborHTMLParser(html).css("form[method=post]")[-1])


def fields_of(form):
    fields = {}
    for control in form.css("[name]:not([disabled], button)"):
        given = control.attributes
        if control.tag == "select":
            option = control.css_first("[selected]") or control.css_first("option")
            value = option and (option.attributes.get("value") or "")
        elif given.get("type") in ("checkbox", "radio"):
            value = given.get("value", "on") if "checked" in given else None
        else:
            value = control.text() if control.tag == "textarea" else given.get("value") or ""
        if value is not None:
            fields.setdefault(given["name"], []).append(value)
    return fields


def text_of(response, selector="main"):
    """What a reader sees in the first element that matches."""
    return " ".join(LexborHTMLParser(response.text).css_first(selector).text().split())


def counts_in(response):
    """What a confirmation says that it will affect."""
    rows = LexborHTMLParser(response.text).css("table.affected tr")
    return {row.css_first("th").text(): row.css_first("td").text() for row in rows}


def links_in(html):
    return {link.replace("&amp;", "&") for link in re.findall(r'(?:href|src)="([/?][^"#]*)"', html)}


def form_with(api, url, field):
    """The fields of the page's form that has this one."""
    forms = map(fields_of, LexborHTMLParser(api.pages.get(url).text).css("form[method=post]"))
    return next(fields for fields in forms if field in fields)
