"""Plants a marker in every kind of input, through the API alone, and looks for it again."""

import json
import re
import time
from collections import deque

from apps.core.crypto import signatures
from tests.support import graphs
from tests.support.api import Api, links_in
from tests.support.files import attachment
from tests.support.knowledge import Base
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.upstream import DROP, Answer

MARKER = "zq7marker"
END_USER = f"{MARKER}-user"
_SIGNING = "whsec_c2lnbmluZy1zZWNyZXQtZm9yLXRlc3Rz"


def said(kind):
    """The marker, with the kind of input that it was put in, so that a failure names the leak."""
    return f"{MARKER}-{kind}"


def found_in(data):
    text = data.decode(errors="replace") if isinstance(data, bytes) else data
    return set(re.findall(rf"{MARKER}[\w-]{{0,12}}", text))


def plant_in_runs(api, shop, model, *, attaches=True):
    """Has the workspace's owner say the marker in all that an erasure must reach. Returns the main run."""
    api.post("/secrets", {"name": "signing", "value": _SIGNING, "hosts": [shop.host]})
    closed = {"type": "object", "properties": {"url": {"type": "string"}}, "additionalProperties": False}
    api.apply(
        tools=[{"name": "visit", "effect": "read", "http": {"url": f"{shop.url}/v"}, "input_schema": closed}],
        skills=[{"name": "tone", "description": "How to write.", "instructions": "Kindly."}],
        rules=[
            {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}
        ],
        webhooks=[
            {
                "name": "hook",
                "url": f"{shop.url}/hook",
                "signing_secret_id": "signing",
                "topics": ["failed_runs", "in_doubt"],
            }
        ],
    )
    tools = [f"tool:http:{name}" for name in ("lookup", "refund", "visit")]
    api.patch("/agents/support", {"memory": True, "tools": tools, "skills": ["tone"]})
    api.post("/agents/support/publish")
    labels = {"end_user": END_USER, "metadata": {said("key"): said("value")}}

    files = (
        {"attachments": [attachment(said("filename"), "text/plain", said("attached"))]} if attaches else {}
    )

    def shop_answer(request):
        if request.path.endswith("/refunds"):
            return DROP
        if "broken" in request.path:
            return Answer(said("failure"), status=400)
        return Answer(said("result") * 9000)  # Large enough to be stored as a file.

    shop.default = shop_answer
    model.will(
        calls(("lookup", {"order": said("argument")}), ("lookup", {"order": said("broken")})),
        calls(("remember", {"text": said("note")}), (said("invented"), {})),
        calls(("visit", {said("name"): 1}), ("visit", {"url": f"https://{said('host')}.example.com/"})),
        calls(("load_skill", {"name": said("skill")})),
        calls(("refund", {"order": said("write")})),
        says(said("answer")),
    )
    run = api.post(
        "/agents/support/runs?wait=50",
        {"input": said("message"), "thread_id": said("thread"), **files, **labels},
        headers={"Idempotency-Key": said("once"), "X-Soit-Thread": said("talk")},
    )
    api.decide(note=said("vote"))
    eventually(api.in_doubt)
    api.resolve("happened", note=said("resolution"), result=said("found"))
    run = api.ended(run)
    assert run["output"] == said("answer")
    api.post(f"/runs/{run['id']}/feedback", {"rating": -1, "comment": said("comment")})
    [refused] = (one for one in api.record(run)["steps"] if "host" in one["decisions"].get("refusal", {}))
    api.post("/host-requests", {"step_id": refused["id"], "reason": said("reason")})

    api.post("/suites", {"name": "checks", "agent": "support"})
    api.post("/suites/checks/cases", {"run_id": run["id"], "expect": [f"output != '{said('expected')}'"]})
    assert api.post("/suites/checks/runs?wait=50")["ended_at"]

    def invoke(tool, arguments, key):
        path = f"/tools/{tool}/invoke"
        return api.send("POST", path, {"arguments": arguments, **labels}, headers={"Idempotency-Key": key})

    assert invoke("tool:http:lookup", {"order": said("direct")}, said("forwarded")).is_success
    assert not invoke("tool:http:visit", {said("field"): 1}, said("refused")).is_success
    assert not invoke(f"tool:http:{said('missing')}", {}, said("nowhere")).is_success
    chat = {"model": "fast", "messages": [{"role": "user", "content": said("chat")}], "user": END_USER}
    model.will(Answer({"error": {"message": said("upstream")}}, status=400))
    assert not api.send("POST", f"{api.url}/v1/chat/completions", chat).is_success
    api.post("/rules", {"name": "not-there", "tools": ["tool:client:wipe"], "action": "deny"})
    model.will(calls(("wipe", {"path": said("wiped")}), ("edit", {"path": said("edited")})), says("Done."))
    answer = api.post(f"{api.url}/v1/chat/completions", chat)["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": "call_1", "content": said("edit")}
    api.post(f"{api.url}/v1/chat/completions", {**chat, "messages": [*chat["messages"], answer, result]})
    local = {"tool": "edit", "arguments": {"path": said("local")}, "call_id": said("id"), **labels}
    allowed = api.post("/tool-calls/authorize", local, headers={"Idempotency-Key": said("asked")})
    api.post(f"/tool-calls/{allowed['tool_call_id']}/report", {"status": "failed", "result": said("report")})

    api.define({"ask": graphs.question(), "go": graphs.value("{{ input[input.which] }}")}, "ask>go")
    flow = api.flow({"which": said("absent")}, **labels)
    assert api.steer(flow, "resume", input={"word": said("reply")})["status"] == "failed"

    url = api.post("/triggers", {"name": "inbox", "agent": "support", "secret_id": "signing"})["url"]
    api.ended({"id": deliver(api, url).json()["run_id"]})
    for query in (f"runs?end_user={END_USER}&metadata.{said('key')}={said('value')}", f"audit?q={MARKER}"):
        assert api.send("GET", f"/exports/{query}").is_success
    return run


def deliver(api, url):
    body = json.dumps({"text": said("payload")}).encode()
    signed = (said("delivery"), str(int(time.time())))
    headers = dict(zip(signatures.HEADERS, (*signed, signatures.sign(_SIGNING, *signed, body)), strict=True))
    return Api(api.url).send("POST", url, body, headers=headers)


def plant_elsewhere(api):
    """Says the marker in what belongs to the workspace, and to no person's run."""
    (base := Base.create(api)).add("notes.md", f"# Returns\n\nReturns need {said('passage')}.")
    assert base.found(f"returns {said('query')}")
    case = {"name": said("case"), "input": said("input"), "rubric": said("rubric")}
    api.apply(
        suites=[{"name": "written", "agent": "support", "cases": [case]}],
        schedules=[{"name": "yearly", "cron": "@yearly", "agent": "support", "input": said("scheduled")}],
    )
    assert api.post("/suites/written/runs?wait=50", {"end_user": said("tester")})["ended_at"]
    api.post("/erasures", {"end_user": said("nobody")})


def found_by(member, pages=("/console/", "/admin/")):
    """Where a member comes across the marker: in the pages that links lead to, and in the API's lists."""
    found, queue, seen = {}, deque(pages), set(pages)
    while queue:
        page = member.pages.get(path := queue.popleft())
        assert page.status_code < 500, path
        found[path] = found_in(page.content)
        for link in sorted(links_in(page.text) - seen):
            is_a_page = link.startswith(("/console/", "/admin/")) and "/add/" not in link
            if is_a_page and ("?" not in link or "?name=" in link or "?thread=" in link):
                seen.add(link)
                queue.append(link)
    paths = [f"/{name}" for name in _LISTS]
    for run in member.all("/runs"):
        paths += [f"/observe/runs/{run['id']}/replay", f"/runs/{run['id']}/stream"]
    paths += [f"/reports/{report['id']}" for report in member.all("/reports")]
    found |= {path: found_in(member.send("GET", path).content) for path in paths}
    return {path: markers for path, markers in found.items() if markers}


_LISTS = (
    *("runs", "tool-calls", "approvals", "conversations", "suites", "suites/checks", "export", "erasures"),
    *("audit-events?limit=200", "host-requests", "me/notes", "triggers/inbox/deliveries", "deliveries"),
    *(f"exports/{name}" for name in ("runs", "steps", "costs", "audit")),
)
