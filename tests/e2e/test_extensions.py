"""What a real process loads: function packages through entry points, and LiteLLM only when it is needed."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.dialects import use
from tests.support.instances import Instance
from tests.support.openai import calls
from tests.support.workspaces import furnish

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
crash = unruly:CRASH
hang = unruly:HANG
odd = unruly:ODD
stray = unruly:STRAY
time = unruly:ODD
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


def test_an_unruly_package_harms_nothing_else(tmp_path, packages, shop):
    (packages / "unruly.py").write_text(UNRULY)
    (metadata := packages / "unruly-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: unruly\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(UNRULY_ENTRIES)

    with Instance(tmp_path, PYTHONPATH=str(packages)) as instance:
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
        assert "not JSON" in invoke(api, "odd")["error"]["message"]
        assert invoke(api, "stray", to=shop.url)["status"] == "failed"
        assert "weekday" in invoke(api, "time")["result"]
        assert api.patch("/tools/time", {"function": "crash"})["effect"] == "write"
        assert api.refused("PATCH", "/tools/time", {"effect": "read"})["details"]["field"] == "effect"
        assert shop.received == []
        assert "The function broken" in instance.log
        assert "confidential" not in instance.log


def test_litellm_is_imported_only_for_a_provider_that_needs_it(tmp_path, model, shop):
    with Instance(tmp_path, PYTHONPROFILEIMPORTTIME="1") as instance:
        instance.serve()
        furnish(api := instance.admin(), shop, model)
        model.will(calls(("refund", {"order": "7"})))
        for kind in ("openai_compatible", "openai", "deepseek", "qwen", "ollama"):
            use(api, model, kind)
            assert api.run()["status"] == "succeeded"
        use(api, model, "openai", model="gpt-5-mini", price=None)
        assert api.run()["cost"] == "0.000045"
        assert "litellm" not in instance.log

        use(api, model, "anthropic")
        assert api.run()["status"] == "succeeded"
        assert "litellm" in instance.log
