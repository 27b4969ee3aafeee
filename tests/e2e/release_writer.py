"""Writes the data set that later versions must open. Run it on a clean checkout, before a release."""

import base64
import gzip
import json
import secrets
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

from tests.support import programs
from tests.support.api import Api, Pages
from tests.support.doors import Doors
from tests.support.files import attachment, png
from tests.support.furniture import MODEL_KEY, furnish
from tests.support.graphs import foreach, graph, lookup, question, value
from tests.support.instances import EMAIL, PASSWORD, Instance
from tests.support.knowledge import Base
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.outside_agents import Chat
from tests.support.upstream import DROP, Answer, Upstream

FOLDER = Path(__file__).parent / "releases"
PICTURE = png()
LARGE = {"text": "é" * 10_000}

_SHOP, _MODEL = (
    SimpleNamespace(host=host, url=f"http://{host}") for host in ("shop.test:81", "model.test:81")
)
_ASK_FIRST = {"name": "ask", "tools": ["*refund"], "when": "args.order == 'asked'"}
_FLOW = graph(
    {
        "each": foreach("{{ ['7', '8'] }}", {"look": lookup("{{ item }}")}),
        "ask": question(),
        "done": value({"said": "{{ nodes.ask.output.word }}", "orders": "{{ size(nodes.each.output) }}"}),
    },
    "each>ask ask>done",
)


def outside(request):
    """The shop and the model, behind a proxy, so that a later version finds them under the same names."""
    if request.path.startswith(_SHOP.url):
        order = request.path.split("/")[4]
        return {"dropped": DROP, "large": Answer(LARGE)}.get(order, Answer({"order": order}))
    last = request.json["messages"][-1]
    if "response_format" in request.json:
        return says('{"team": "billing"}')
    if last["role"] != "user" or not isinstance(last["content"], str):
        return says("Done.")
    if last["content"] == "refused":
        return Answer({"error": {"message": "No."}}, 400)
    return calls(("refund", {"order": last["content"]}))


def _furnish(api):
    furnish(api, _SHOP, _MODEL)
    Base.create(api).add()
    api.apply(
        egress={"allow": [_SHOP.host, _MODEL.host]},
        groups=[{"name": "team", "members": [EMAIL]}],
        service_accounts=[{"name": "robot", "role": "dev"}],
        rules=[{**_ASK_FIRST, "action": "require_approval", "allow_self_approval": True}],
        budgets=[{"name": "monthly", "amount": "100", "period": "month"}],
        workflows=[
            {"name": "flow", **_FLOW, "output": "{{ nodes.done.output }}"},
            {"name": "plain", **graph({"one": value()})},
        ],
        schedules=[
            {"name": "yearly", "workflow": "plain", "run_as": "robot", "cron": "@yearly", "enabled": False}
        ],
    )


def _share_a_model(admin):
    admin.post("/tenants/default/admins", {"email": EMAIL})
    tenant = admin.in_workspace("tenant:default")
    tenant.post("/secrets", {"name": "model-key", "value": MODEL_KEY, "hosts": [_MODEL.host]})
    provider = {"base_url": f"{_MODEL.url}/v1", "credential": {"secret_id": "model-key"}}
    pool = [{"provider": "shared", "model": name} for name in ("east", "west")]
    tenant.apply(
        egress={"allow": [_MODEL.host]},
        providers=[{"name": "shared", "kind": "openai_compatible", **provider}],
        models=[
            {"name": "pool", "deployments": pool, "price": {"input": 1, "output": 2}, "offered_to": ["*"]}
        ],
        rules=[{"name": "few", "tools": ["*refund"], "when": "size(history) > 5", "action": "deny"}],
        budgets=[{"name": "company", "amount": "1000"}],
    )


def _work_with_files_and_outside_agents(api):
    """Returns the id of a run that has a picture, and the messages of a client that owes a tool's result."""
    schema = {"type": "object", "properties": {"team": {"type": "string"}}}
    api.apply(agents=[{"name": "triage", "model": "pool", "output_schema": schema}])
    given = {"input": "Look.", "attachments": [attachment("shot.png", "image/png", PICTURE)]}
    run = api.post("/agents/triage/runs?wait=50", given)
    assert run["output"] == {"team": "billing"}
    Base.create(api, "pay").add(readers={"groups": ["team"]}, metadata={"year": 2026})
    with Doors(api) as doors:
        client = Chat(doors)
        assert client.say("outside").wants_results
    return {"picture_run_id": run["id"], "messages": client.history}


def _resting_runs(api):
    runs = [api.run(order) for order in ("large", "refused", "dropped", "asked")]
    runs += [api.flow(), api.steer(api.flow(), "cancel"), api.ended(api.flow(deadline_seconds=1))]
    return {run["status"]: run["id"] for run in runs}


def _credentials(instance, api):
    tokens = Api(instance.url).post("/login", {"email": EMAIL, "password": PASSWORD})
    invitation = api.post("/invitations", {"email": "colleague@example.com", "role": "dev"})
    return {
        "refresh_token": tokens["refresh_token"],
        "invitation": invitation["token"],
        "cookie": Pages.signed_in(instance.url, EMAIL, PASSWORD).http.cookies["soit_session"],
    }


def _answers(api, runs):
    [document] = api.all("/knowledge-bases/handbook/documents")
    paths = ["/export", "/agents", "/secrets", "/approvals", "/tool-calls?status=in_doubt"]
    paths += ["/knowledge-bases/pay/documents"]
    paths += [
        f"/knowledge-bases/handbook/documents/{document['id']}{part}" for part in ("", "/text", "/chunks")
    ]
    paths += [f"/observe/runs/{run}/replay" for run in runs.values()]
    return {path: api.get(path) for path in paths}


def _text(data):
    return base64.b64encode(data).decode()


def write(folder, proxy, redis):
    keys = {
        f"SOIT_{name}": secrets.token_hex(32) for name in ("SECRET_KEY", "ENCRYPTION_KEYS", "SIGNING_KEY")
    }
    data = folder / "data"
    with Instance(folder, SOIT_PROXY_URL=proxy.url, SOIT_LEASE_SECONDS="5", **keys) as instance:
        server = instance.serve()
        database = instance.enter_context(closing(sqlite3.connect(data / "soit.sqlite3", timeout=20)))
        _furnish(admin := instance.admin())
        api = admin.with_key("admin")
        _share_a_model(admin)
        work = _work_with_files_and_outside_agents(api)
        runs = _resting_runs(api)
        database.executescript("""
            UPDATE approvals_approval SET expires_at = '2999-01-01 00:00:00';
            UPDATE ledger_run SET due_at = '2999-01-01 00:00:00' WHERE status = 'waiting_approval';
        """)
        saved = {"keys": keys, "api_key": api.token, **work, **_credentials(instance, admin)}
        saved["bundle"] = _text(admin.send("GET", f"/runs/{runs['succeeded']}/evidence").content)
        eventually(lambda: not database.execute("SELECT 1 FROM observe_unsealed").fetchall())
        saved["checkpoint"] = admin.send("GET", "/audit/checkpoint").text
        saved["answers"] = _answers(api, {**runs, "picture": work["picture_run_id"]})

        asked = len(proxy.received)
        proxy.will(outside, outside, lambda request: proxy.hang(request)(request))
        runs["running"] = api.start("running")["id"]
        eventually(lambda: len(proxy.received) == asked + 3)
        server.kill()
        server.wait()
        # With Redis, and so with no worker of its own.
        instance.environment["SOIT_REDIS_URL"] = redis
        server = instance.serve()
        runs["queued"] = api.start("queued")["id"]
        assert {status: api.get(f"/runs/{run}")["status"] for status, run in runs.items()} == {
            status: status for status in runs
        }
        server.terminate()
        server.wait()
        instance.command("backup", "backup")
        files = (path for path in (data / "artifacts").rglob("*") if path.is_file())
        return saved | {
            "runs": runs,
            "run_id": runs["succeeded"],
            "waiting_run_id": runs["waiting_input"],
            "database": "\n".join(database.iterdump()),
            "files": {str(path.relative_to(data)): _text(path.read_bytes()) for path in files},
            "backup": _text((folder / "backup").read_bytes()),
        }


if __name__ == "__main__":
    commit = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], text=True).strip()
    with tempfile.TemporaryDirectory() as scratch, Upstream() as upstream, programs.redis() as redis_url:
        upstream.default = outside
        written = write(Path(scratch), upstream, redis_url)
    (file := FOLDER / f"{version('soit-site')}-{commit}.json.gz").write_bytes(
        gzip.compress(json.dumps(written).encode(), mtime=0)
    )
    print(file)
