"""The MCP project's own reference server, in TypeScript."""

import os
from types import SimpleNamespace

import pytest

from tests.support import programs
from tests.support.mcp import WITH_SESSIONS, call, install
from tests.support.network import eventually, free_port, is_listening
from tests.support.openai import calls

pytestmark = pytest.mark.node


@pytest.fixture(scope="module")
def everything():
    command, port = [*programs.mcp_program("mcp-server-everything"), "streamableHttp"], free_port()
    with programs.running(command, env={"PATH": os.environ["PATH"], "PORT": str(port)}):
        eventually(lambda: is_listening(port))
        yield SimpleNamespace(host=f"127.0.0.1:{port}", endpoint=f"http://127.0.0.1:{port}/mcp")


def test_its_tools_are_pinned_and_give_every_kind_of_result(api, everything):
    server = install(api, everything)

    def kinds(name, **arguments):
        return {block["type"] for block in call(api, name, **arguments)["result"]["mcp_content"]}

    assert (server["protocol"], server["unusable"]) == (WITH_SESSIONS, {})
    assert call(api, "echo", message="é ✓")["result"] == "Echo: é ✓"
    assert "temperature" in call(api, "get-structured-content", location="Chicago")["result"]
    assert "image" in kinds("get-tiny-image")
    assert "resource" in kinds("get-resource-reference")
    assert "resource_link" in kinds("get-resource-links", count=2)
    assert "completed" in call(api, "trigger-long-running-operation", duration=0.2, steps=2)["result"]
    assert api.post("/mcp-servers/crm/sync")["drift"] == []


def test_its_question_parks_the_run(workspace, api, model, everything):
    install(api, everything)
    workspace.publish(tools=["mcp_tool:crm:trigger-elicitation-request"])
    model.will(calls(("crm__trigger-elicitation-request", {})))

    run = api.run()

    assert run["status"] == "waiting_input"
    assert "asks for input" in api.pages.get(f"/console/runs/{run['id']}/").text
    assert api.steer(run, "resume", input={"name": "Tester"})["status"] == "succeeded"
    assert "Name: Tester" in model.received[-1].json["messages"][-1]["content"]
