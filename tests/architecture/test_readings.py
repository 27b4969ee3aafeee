"""Whichever route shows someone else's content, the audit says that it was read."""

import re
from collections import defaultdict
from datetime import timedelta
from io import BytesIO
from zipfile import ZipFile, is_zipfile

import pytest
from django.utils import timezone

from apps.audit.models import AuditEvent, ContentRead
from tests.architecture.routes import TABLE
from tests.support import markers
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.upstream import DROP

#: The labels that callers attach, which every reader of the workspace sees.
NOT_CONTENT = re.compile(rf"{markers.MARKER}-(user|key|value|talk|delivery)")
#: A host request shows only what its author has sent to the admins.
READS = [
    route.split()[1] for route in TABLE if route.startswith("GET") and not re.search("host-?request", route)
]


def reads_by(api, reader, more=""):
    return api.all(f"/audit-events?action=content.read&actor={reader.email}{more}")


def content_in(response):
    data = response.content
    if is_zipfile(BytesIO(data)):
        with ZipFile(BytesIO(data)) as archive:
            data = b" ".join(map(archive.read, archive.namelist()))
    return {found for found in markers.found_in(data) if not NOT_CONTENT.match(found)}


def objects_in(api, run):
    """For each name in the routes, the newest and the oldest of the list that the API has for it."""
    found = defaultdict(list)
    for path in READS:
        if (item := re.fullmatch(r"/api/v1([^{]+)/\{(\w+)\}", path)) and f"/api/v1{item[1]}" in READS:
            listed = api.send("GET", f"{item[1]}?limit=200").json().get("results", [])
            found[item[2]] += {one["id"] for one in listed[:1] + listed[-1:] if "id" in one}
    record = api.record(run)
    refused = [one["id"] for one in record["steps"] if "host" in one["decisions"].get("refusal", {})]
    return {
        **found,
        "run": [run["id"]],
        "flow_run": [api.all("/runs?workflow=flow")[0]["id"]],
        "artifact": [record["artifacts"][0]["id"]],
        "file": [record["run"]["attachments"][0]["file_id"]],
        "step": refused,
        "model_step": [record["steps"][0]["id"]],
        "export": ["runs", "steps", "costs", "audit"],
    }


def filled(path, objects):
    if (name := re.search(r"\{(\w+)\}", path)) is None:
        return [path]
    return [full for one in objects.get(name[1], ()) for full in filled(path.replace(name[0], one), objects)]


@pytest.mark.lengthy
def test_no_route_shows_someone_elses_content_without_auditing_it(workspace, api, shop, model):
    run, reader = markers.plant_in_runs(api, shop, model), workspace.member("admin")
    api.ok("DELETE", "/rules/ask")
    shop.will(DROP)
    api.invoke("refund", {"order": markers.said("doubt")})
    eventually(api.in_doubt)
    rule = {"name": "watch", "tools": ["lookup"], "action": "deny", "when": "args.order != ''"}
    api.apply(
        rules=[
            {**rule, "mode": "observe"},
            {"name": "ask", "tools": ["refund"], "action": "require_approval"},
        ]
    )
    model.will(
        calls(("lookup", {"order": markers.said("observed")}), ("refund", {"order": markers.said("waits")}))
    )
    api.run()
    objects, pages = objects_in(api, run), reader.pages
    asked = {path: lambda path=path: pages.http.get(path) for one in READS for path in filled(one, objects)}
    [case], steer = api.get("/suites/checks")["cases"], f"/runs/{run['id']}"
    changed = {"soit": 1, "suites": [{"name": "checks", "agent": "support", "cases": []}]}
    asked |= {
        "a case": lambda: pages.http.get("/console/suites/checks/case/", params={"name": case["name"]}),
        "a comparison": lambda: reader.send("GET", f"{steer}/compare?with={objects['flow_run'][0]}"),
        "a backtest": lambda: reader.send("POST", "/policy/backtest", {"rules": [rule]}),
        "a dry run": lambda: reader.send("POST", "/apply?dry_run=true", changed),
        "a dry run of a rule": lambda: reader.send(
            "POST", "/apply?dry_run=true", {"soit": 1, "rules": [rule]}
        ),
        "a trial": lambda: pages.post("/admin/policy/rule/try/", tools="tool:http:lookup", when=rule["when"]),
        "a replay": lambda: reader.send("POST", f"{steer}/replay?wait=50", {"mode": "recorded"}),
        "a new case": lambda: reader.send("POST", "/suites/checks/cases", {"run_id": run["id"]}),
    }
    showing, unaudited = set(), {}

    with workspace.scope():
        for name, ask in asked.items():
            if found := content_in(ask()):
                showing.add(name)
                if not ContentRead.objects.filter(actor_id=reader.user.id).exists():
                    unaudited[name] = found
            # This makes the next request a first reading too.
            ContentRead.objects.all().delete()

    assert unaudited == {}
    assert showing > {
        *(name for name in asked if not name.startswith("/")),
        *(
            f"/api/v1/{one}"
            for one in ("runs", "tool-calls", "approvals", "suites", "export", "exports/steps")
        ),
        *(
            f"/api/v1{steer}{one}"
            for one in ("", "/stream", "/evidence", f"/artifacts/{objects['artifact'][0]}")
        ),
        f"/api/v1{steer}/files/{objects['file'][0]}",
        *("/console/runs/", "/console/in-doubt/", "/admin/ledger/callindoubt/"),
    }


def test_a_page_that_is_refreshed_is_audited_once_an_hour(workspace, api):
    run, reader = api.run(), workspace.member("auditor")

    for _ in range(3):
        reader.pages.get(f"/console/runs/{run['id']}/")
        reader.get(f"/runs/{run['id']}")

    [event] = reads_by(api, reader)
    assert (event["run_id"], event["details"]) == (
        run["id"],
        {"via": "run", "run_ids": [run["id"]], "principals": [api.email]},
    )
    with workspace.scope():
        ContentRead.objects.update(created_at=timezone.now() - timedelta(minutes=61))
    reader.get(f"/runs/{run['id']}")
    assert len(reads_by(api, reader)) == 2


def test_a_list_is_one_event_which_a_search_for_any_of_its_runs_finds(workspace, api):
    runs, reader = [api.run()["id"] for _ in range(2)], workspace.member("admin")
    own = reader.run()["id"]

    reader.all("/runs")
    later = api.run()["id"]
    reader.all("/runs")

    assert [event["details"]["run_ids"] for event in reads_by(api, reader)] == [[later], runs]
    assert [len(reads_by(api, reader, f"&run_id={one}")) for one in (*runs, later, own)] == [1, 1, 1, 0]


def test_nothing_is_audited_where_no_content_of_someone_else_is_shown(workspace, api, model):
    api.apply(rules=[{"name": "ask", "tools": ["refund"], "action": "require_approval"}])
    model.will(calls(("refund", {"order": "7"})))
    run, viewer, admin = api.run(), workspace.member("viewer"), workspace.member("admin")

    for reader in (api, viewer):
        for path in ("runs", f"runs/{run['id']}", "approvals"):
            assert reader.pages.get(f"/console/{path}/").status_code == 200
    assert "Approvals" in admin.pages.get("/console/agents/").text

    with workspace.scope():
        assert not AuditEvent.objects.filter(action="content.read").exists()
