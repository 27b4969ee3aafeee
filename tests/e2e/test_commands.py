"""The `soit` command, as real processes."""

import json
import re
import socket
from pathlib import Path

import pytest

from tests.support.api import Api
from tests.support.furniture import furnish
from tests.support.instances import EMAIL, PASSWORD, Instance
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.providers import Turn
from tests.support.seal import index_all
from tests.support.upstream import DROP

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture
def instance(tmp_path):
    with Instance(tmp_path) as started:
        yield started


def test_the_tour_holds_and_leaves_nothing_behind(instance):
    instance.environment["TMPDIR"] = str(instance.folder)
    report = json.loads(
        instance.command("demo", "--json", SOIT_DATABASE_URL="postgresql://127.0.0.1:1/real").stdout
    )

    assert report["ok"] is True
    assert len(report["stops"]) == 15
    assert list(instance.folder.iterdir()) == []


def test_the_demo_from_first_start_to_a_real_provider(instance, model):
    del instance.environment["SOIT_ADMIN_PASSWORD"]
    server = instance.serve("--demo", migrates=True)
    password = re.search(r"password (\S+)", instance.log)[1]
    assert instance.url in instance.log
    assert (instance.folder / "data" / "keys" / "encryption").stat().st_mode & 0o077 == 0

    assert "soit login" in instance.command("runs", expect=1).stderr
    instance.command("login", "--email", EMAIL, stdin=f"{password}\n")
    assert (instance.folder / "config" / "soit" / "login.json").stat().st_mode & 0o077 == 0
    assert instance.command("run", "support", "How is ticket 101?").stdout.startswith(
        "(Scripted reply) Ticket 101"
    )
    article = ["run", "support", "Is there an article on damaged parcels?"]
    assert "Send a replacement" in instance.command(*article).stdout

    # It starts again while something else has taken the helpdesk's port.
    api = Api.signed_in(instance.url, EMAIL, password)
    port = int(api.get("/secrets/helpdesk-token")["hosts"][0].rpartition(":")[2])
    server.terminate()
    assert server.wait(30) == 0
    with socket.create_server(("127.0.0.1", port)):
        instance.serve("--demo")
    assert instance.log.count(password) == 1
    assert (
        "Ticket 102"
        in json.loads(instance.command("run", "support", "--json", stdin="And 102?").stdout)["output"]
    )
    runs = json.loads(instance.command("runs", "--json").stdout)["results"]
    assert [run["mode"] for run in runs] == ["agent"] * 3 + ["ingestion"]
    assert "Send a replacement" in instance.command(*article).stdout
    assert "tool:http:get_ticket" in instance.command("runs", "show", runs[2]["id"]).stdout

    instance.command("secrets", "set", "openai-key", "--host", "api.openai.com", stdin="sk-example\r\n")
    assert (
        json.loads(instance.command("apply", "-f", EXAMPLES / "openai.yaml", "--dry-run", "--json").stdout)[
            "warnings"
        ]
        == []
    )
    manifest = (EXAMPLES / "ollama.yaml").read_text().replace("127.0.0.1:11434", model.host)
    assert "version 2" in instance.command("apply", "-f", "-", stdin=manifest).stdout
    model.will(calls(("get_ticket", {"ticket": 101})), says("Open.\x1b[2J"))
    assert instance.command("run", "support", "Hi").stdout == "Open.\ufffd[2J\n"
    assert b"Parcel arrived damaged" in model.received[1].body
    exported = instance.command("export").stdout
    assert set(
        re.findall(r"^\w+", instance.command("apply", "-f", "-", stdin=exported).stdout, re.MULTILINE)
    ) == {"unchanged"}
    assert "Traceback" not in instance.log


def test_a_killed_server_finishes_its_run_after_a_restart_without_repeating_the_write(instance, model, shop):
    instance.environment["SOIT_LEASE_SECONDS"] = "2"
    server = instance.serve()
    furnish(api := instance.admin(), shop, model)
    model.will(calls(("refund", {"order": "7"})), model.hang)
    run = api.start()
    eventually(lambda: len(model.received) == 2)

    server.kill()
    server.wait()
    instance.serve()

    assert api.settled(run)["output"] == "Done."
    assert len(shop.received) == 1


def test_a_stopped_server_lets_a_write_in_flight_settle(instance, model, shop):
    server = instance.serve()
    furnish(api := instance.admin(), shop, model)
    model.will(calls(("refund", {"order": "7"})))
    shop.will(shop.hang)
    events = api.events(run := api.start())
    next(events)
    eventually(lambda: shop.received)

    server.terminate()
    list(events)
    shop.release.set()
    assert server.wait(30) == 0
    instance.serve()

    assert api.settled(run)["status"] == "succeeded"
    assert (len(shop.received), len(model.received)) == (1, 2)
    assert [event["type"] for event in api.events(run)].count("run.running") == 2


def test_a_run_is_answered_for_stopped_retried_and_replayed(server, instance, api, model, shop):
    instance.environment |= {"SOIT_URL": server, "SOIT_API_KEY": api.with_key("admin").token}
    refund = calls(("refund", {"order": "7"}))
    model.will(refund, says("Refunded."), refund)
    shop.will(DROP)
    assert "soit calls" in instance.command("run", "support", "Refund 7", expect=1).stderr
    [call] = api.in_doubt()

    assert call["idempotency_key"] in instance.command("calls").stdout
    assert "paused" in instance.command("runs", "pause", call["run_id"]).stdout
    instance.command("runs", "resume", call["run_id"])
    assert "canceled" in instance.command("runs", "cancel", call["run_id"]).stdout
    assert "TOOL_CALL_IN_DOUBT" in instance.command("runs", "retry", call["run_id"], expect=1).stderr
    instance.command("calls", "resolve", call["id"], "happened", "--result", '{"refund": ', expect=2)
    instance.command("calls", "resolve", call["id"], "happened", "--result", '{"refund": 1}')
    retry = json.loads(instance.command("runs", "retry", call["run_id"], "--json").stdout)["id"]

    listing = instance.command("runs", "replay", retry, "--dry-run").stdout
    assert listing == 'These writes would repeat:\n  turn-1/tool-1  tool:http:refund  {"order": "7"}\n'
    assert instance.command("runs", "replay", retry, "--mode", "recorded").stdout == "Refunded.\n"
    assert listing in instance.command("runs", "replay", retry, "--mode", "live", expect=1).stderr
    assert len(shop.received) == 1
    instance.command("runs", "replay", retry, "--mode", "live", stdin="y\n")
    assert len(shop.received) == 2
    api.post("/models", {"name": "other", "provider": "local", "model": "other-1"})
    api.patch("/agents/support", {"instructions": "Be kind."})
    tried = instance.command("runs", "replay", retry, "--version", "draft", "--model", "other")
    asked = model.received[-1].json
    assert (asked["model"], asked["messages"][0]["content"]) == ("other-1", "Be kind.")
    assert "/compare/" in tried.stderr


def test_runs_are_searched_and_sorted(server, instance, workspace, api, model):
    instance.environment |= {"SOIT_URL": server, "SOIT_API_KEY": api.with_key("read").token}
    model.will(*(says("Done.", usage={"prompt_tokens": n, "completion_tokens": 1}) for n in (50, 5, 500)))
    larger, smaller, _ = (api.run(text)["id"] for text in ("Refund it", "Two refunds", "Hello"))
    index_all(workspace)

    listed = instance.command("runs", "--search", "refund", "--sort", "tokens").stdout

    assert [line.split()[0] for line in listed.splitlines()[1:]] == [larger, smaller]
    assert "sort" in instance.command("runs", "list", "--sort", "name", expect=1).stderr


def test_a_rule_is_backtested_and_its_approvals_are_decided(server, instance, workspace, api, shop):
    instance.environment |= {"SOIT_URL": server, "SOIT_API_KEY": api.with_key("admin").token}
    dev, manifest = workspace.member("dev"), "soit: 1\nrules: [{name: ask, action: require_approval}]\n"
    run_id = dev.invoke("refund", {"order": "1"}).json()["run_id"]
    tried = instance.command("apply", "-f", "-", "--dry-run", stdin=manifest).stdout
    assert ("1 would have needed approval" in tried, run_id in tried) == (True, True)
    instance.command("apply", "-f", "-", stdin=manifest)
    first, second = (
        dev.invoke("refund", {"order": order}).json()["approval_id"] for order in ("2\u202e", "3")
    )

    assert first in instance.command("approvals").stdout
    assert '"order": "2\\u202e"' in instance.command("approvals", "show", first).stdout
    assert "approved" in instance.command("approvals", "approve", first).stdout
    assert "rejected" in instance.command("approvals", "reject", second, "--note", "No").stdout
    assert "CONFLICT" in instance.command("approvals", "approve", second, expect=1).stderr


def test_the_client_refreshes_its_token_and_takes_a_key(server, instance, empty):
    instance.environment["SOIT_URL"] = server
    instance.command("login", stdin=f"{empty.owner.email}\ncorrect horse battery\n")
    file = instance.folder / "config" / "soit" / "login.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "access_token": "stale"}))

    instance.command("secrets", "list")
    assert json.loads(instance.command("runs", "--json", "list").stdout)["results"] == []
    assert "no workspace" in instance.command("runs", "--workspace", "absent", "show", "x", expect=1).stderr
    token = json.loads(file.read_text())["access_token"]
    instance.command("logout", SOIT_API_KEY=empty.owner.with_key("read").token)
    assert Api(server, token).refused("GET", "/me")["status"] == 401

    instance.command("secrets", "list", expect=1)
    refusal = instance.command("export", "--json", SOIT_API_KEY=empty.owner.with_key("run").token, expect=1)
    assert json.loads(refusal.stdout)["code"] == "FORBIDDEN"


@pytest.mark.parametrize(
    ("arguments", "variables", "hint"),
    [
        (["runs"], {}, "did not answer"),
        (["apply", "-f", "absent.yaml"], {}, "absent.yaml cannot be read"),
        (["worker"], {}, "needs SOIT_REDIS_URL"),
        (["migrate"], {"SOIT_LEASE_SECONDS": "soon"}, "SOIT_LEASE_SECONDS must be"),
        (["migrate"], {"SOIT_CA_BUNDLE": "absent.pem"}, "SOIT_CA_BUNDLE must be"),
        (["migrate"], {"SOIT_NO_PROXY": "http://a"}, "SOIT_NO_PROXY must list"),
        (["serve", "--demo", "--port", "0"], {"SOIT_ENV": "production"}, "for development"),
    ],
)
def test_a_command_that_cannot_work_says_why(instance, arguments, variables, hint):
    assert hint in instance.command(*arguments, expect=1, **variables).stderr


def test_a_port_that_is_taken_is_reported(instance, shop):
    assert "Pick another" in instance.command("serve", "--port", shop.port, expect=1).stderr


def test_the_readmes_steps_give_the_sample_agent_a_current_model_that_uses_a_tool(instance, model):
    instance.serve("--demo")
    instance.command("login", "--email", EMAIL, stdin=f"{PASSWORD}\n")

    for kind, path in (("openai", "/v1"), ("anthropic", "")):
        model.kind = kind
        model.will(Turn("Looking.", ("list_tickets", {})), Turn("Two are open."))
        # Only the address differs from the example.
        manifest = (EXAMPLES / f"{kind}.yaml").read_text()
        manifest = manifest.replace(f"allow: [api.{kind}.com]", f"allow_private: ['{model.host}']")
        manifest = manifest.replace(f"kind: {kind}", f"kind: {kind}\n    base_url: {model.url}{path}")
        (instance.folder / "manifest.yaml").write_text(manifest)
        instance.command("secrets", "set", f"{kind}-key", "--host", model.host, stdin="sk-example\n")
        instance.command("apply", "-f", "manifest.yaml")

        assert instance.command("run", "support", "Which tickets are open?").stdout.startswith(
            "Two are open."
        )
        assert (b"101" in model.received[-1].body, model.refusals) == (True, [])

    assert [run["cost"] for run in instance.admin().all("/runs")[:2]] == ["0.0006", "0.0003"]


def test_a_tenants_manifest_is_applied_with_variables(instance):
    instance.serve()
    instance.command("login", "--email", EMAIL, stdin=f"{PASSWORD}\n")
    manifest = (
        "soit: 1\nvariables: {stage: , calls: 1}\nlimits:\n- name: ${var.stage}\n  per_day: ${var.calls}\n"
    )
    (instance.folder / "tenant.yaml").write_text(manifest)
    (instance.folder / "live.yaml").write_text("stage: live\ncalls: 5\n")
    apply = ("apply", "--tenant", "default", "-f", "tenant.yaml")

    assert "--var stage=VALUE" in instance.command(*apply, expect=1).stderr
    assert "Did you mean 'stage'" in instance.command(*apply, "--var", "stag=x", expect=1).stderr
    instance.command(*apply, "--var-file", "live.yaml", "--var", "calls=9")

    [limit] = json.loads(instance.command("export", "--tenant", "default", "--json").stdout)["limits"]
    assert (limit["name"], limit["per_day"]) == ("live", 9)
