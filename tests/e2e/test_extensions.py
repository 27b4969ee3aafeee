"""What a real process loads: function packages through entry points, and LiteLLM only when it is needed."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.dialects import use_current
from tests.support.furniture import furnish
from tests.support.instances import Instance, install_package
from tests.support.network import eventually
from tests.support.openai import calls

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "function-package"

UNRULY = """
import time
from soit_site.functions import Function

def crash(arguments, context):
    raise KeyError(arguments["private"])

async def stray(arguments, context):
    return (await context.client.get(arguments["to"])).text

CRASH = Function("A write that breaks.", crash)
HANG = Function("A write that hangs.", lambda arguments, context: time.sleep(2))
ODD = Function("Returns no JSON.", lambda arguments, context: {1, 2}, effect="read")
STRAY = Function("Makes a request that it did not declare.", stray, effect="read")
"""
UNRULY_ENTRIES = """[soit.functions]
crash = extra:CRASH
hang = extra:HANG
odd = extra:ODD
stray = extra:STRAY
time = extra:ODD
broken = no_such_module:THING
"""


@pytest.fixture
def packages(tmp_path):
    (folder := tmp_path / "packages").mkdir()
    return folder


def invoke(api, name, **arguments):
    return api.send("POST", f"/tools/{name}/invoke", {"arguments": arguments}).json()


def test_the_example_package_adds_a_tool(tmp_path, packages):
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", packages, EXAMPLE],
        check=True,
    )

    with Instance(tmp_path, PYTHONPATH=str(packages)) as instance:
        instance.serve()
        (api := instance.admin()).apply(tools=[{"name": "working_days", "kind": "function"}])

        assert invoke(api, "working_days", start="2026-01-02", days=1)["result"] == {"date": "2026-01-05"}
        assert (
            "YYYY-MM-DD" in invoke(api, "working_days", start="Friday", days=1)["error"]["details"]["reason"]
        )


def test_an_unruly_package_harms_nothing_else(tmp_path, shop):
    with Instance(tmp_path, PYTHONPATH=install_package(tmp_path, UNRULY, UNRULY_ENTRIES)) as instance:
        instance.serve()
        tools = [
            {"name": name, "kind": "function", "timeout_seconds": 1}
            for name in ("crash", "hang", "odd", "stray", "time")
        ]
        (api := instance.admin()).apply(tools=tools, egress={"allow_private": [shop.host]})

        assert (
            invoke(api, "crash", private="confidential")["code"]
            == invoke(api, "hang")["code"]
            == "TOOL_CALL_IN_DOUBT"
        )
        assert eventually(lambda: api.in_doubt()[0]["late_replies"])[0]["outcome"] == "succeeded"
        assert "not JSON" in invoke(api, "odd")["error"]["message"]
        assert invoke(api, "stray", to=shop.url)["status"] == "failed"
        assert "weekday" in invoke(api, "time")["result"]
        assert api.patch("/tools/time", {"function": "crash"})["effect"] == "write"
        assert api.refused("PATCH", "/tools/time", {"effect": "read"})["details"]["field"] == "effect"
        assert shop.received == []
        assert "The function broken" in instance.log
        assert "confidential" not in instance.log


def test_a_run_that_keeps_killing_its_worker_fails_saying_so(tmp_path, model, shop):
    source = """
import os
from soit_site.functions import Function
FATAL = Function("Ends the process.", lambda arguments, context: os._exit(9), effect="read")
"""
    path = install_package(tmp_path, source, "[soit.functions]\nfatal = extra:FATAL\n")
    with Instance(tmp_path, PYTHONPATH=path, SOIT_LEASE_SECONDS="2") as instance:
        server = instance.serve()
        furnish(api := instance.admin(), shop, model)
        api.apply(
            tools=[{"name": "fatal", "kind": "function"}],
            agents=[{"name": "support", "model": "fast", "tools": ["fatal"]}],
        )
        model.will(lambda request: (model.release.wait(30), calls(("fatal", {})))[1])
        run = api.start()
        model.release.set()

        for _ in range(4):
            assert server.wait(60) == 9
            server = instance.start("serve", "--port", instance.port)
        assert server.wait(60) == 9
        instance.serve()

        error = api.settled(run)["error"]
        assert (error["code"], "5 times in a row" in error["message"]) == ("WORKER_LOST", True)
        assert len(model.received) == 1


def test_a_package_gets_events_and_a_broken_one_keeps_its_own_waiting(tmp_path, model, shop):
    source = """
from pathlib import Path
from soit_site.consumers import Consumer

async def write_down(event):
    Path("event").write_text(f"{event.type} {event.data['run_id']}")

NOTES = Consumer(lambda event: write_down(event), types=["run.*"])
"""
    path = install_package(tmp_path, source, "[soit.consumers]\nnotes = extra:NOTES\nbroken = extra:ABSENT\n")
    with Instance(tmp_path, PYTHONPATH=path) as instance:
        instance.serve()
        furnish(api := instance.admin(), shop, model)

        run = api.run()

        eventually(lambda: api.all("/deliveries?consumer=notes&status=delivered"))
        assert (tmp_path / "event").read_text() == f"run.succeeded {run['id']}"
        assert "cannot be loaded" in eventually(
            lambda: api.all("/deliveries?consumer=broken")[0]["last_error"]
        )


def test_litellm_is_imported_only_for_a_provider_that_needs_it(tmp_path, model, shop):
    with Instance(tmp_path, PYTHONPROFILEIMPORTTIME="1") as instance:
        instance.serve()
        furnish(api := instance.admin(), shop, model)
        model.will(calls(("refund", {"order": "7"})))
        assert api.run()["status"] == "succeeded"
        for kind in ("openai", "azure", "anthropic", "deepseek", "qwen", "ollama"):
            use_current(api, model, kind)
            assert api.run()["status"] == "succeeded"
        use_current(api, model, "openai", model="gpt-5-mini", price=None)
        assert api.run()["cost"] == "0.000045"
        assert "litellm\n" not in instance.log

        use_current(api, model, "gemini")
        assert api.run()["status"] == "succeeded"
        assert "litellm\n" in instance.log
