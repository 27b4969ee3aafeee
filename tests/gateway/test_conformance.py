"""The official suite's server scenarios. The tools that they name are those of an upstream server."""

import json
import re
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support import mcp, programs
from tests.support.network import eventually, free_port, is_listening

pytestmark = [pytest.mark.node, pytest.mark.timeout(400)]

#: Scenarios and single checks. docs/guides/connect/mcp-server.md gives the reason for each.
LEFT_OUT = re.compile(
    r".*(prompts|resource-not|resources|completion|logging|non-tool-request|sampling|list-roots|multiple-input-requests).*"
    r"|.*(capability-check|undeclared-capability|missing-capability-http-400|ignore-extra-params)"
    r"|tools-call-elicitation|elicitation-sep.*|server-session-lifecycle|server-sse-polling"
)
#: In the older revisions, this needs a session too.
OF_SESSIONS = "server-sse-multiple-streams"
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
RESOURCE = {"type": "resource", "resource": {"uri": "test://a", "mimeType": "text/plain", "text": "A"}}
RESULTS = {
    "test_simple_text": mcp.text("Fine."),
    "test_logging_tool": mcp.text("Fine."),
    "test_tool_with_progress": mcp.text("Fine."),
    "test_image_content": {"content": [IMAGE]},
    "test_audio_content": {"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}]},
    "test_embedded_resource": {"content": [RESOURCE]},
    "test_multiple_content_types": {"content": [*mcp.text("All:")["content"], IMAGE, RESOURCE]},
    "test_error_handling": mcp.text("Broken.", isError=True),
}
NAME = mcp.form(name={"type": "string"})
#: What each asks for, in turn.
ROUNDS = {
    "test_input_required_result_elicitation": [{"user_name": NAME}],
    "test_streaming_elicitation": [{"user_name": NAME}],
    "test_input_required_result_request_state": [{"confirm": mcp.form(ok={"type": "boolean"})}],
    "test_input_required_result_tampered_state": [{"confirm": mcp.form(ok={"type": "boolean"})}],
    "test_input_required_result_multi_round": [
        {"step1": NAME},
        {"step2": mcp.form(color={"type": "string"})},
    ],
}
SCHEMAS = {
    "test_custom_header": {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}},
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
        "properties": {
            "address": {"$ref": "#/$defs/address"},
            "phone": {"type": "string"},
            "email": {"type": "string"},
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"required": ["address"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
}


class Fixtures(mcp.Scripted):
    def __init__(self):
        super().__init__()
        self.tools = [
            mcp.tool(name, inputSchema={"type": "object", **SCHEMAS.get(name, {})})
            for name in (*RESULTS, *ROUNDS, *SCHEMAS)
        ]

    def serve(self, request):
        if request.headers["Mcp-Method"] == "tools/call":
            name, turn = request.json["params"]["name"], int(request.json["params"].get("requestState", 0))
            time.sleep(3.5 * (name == "test_tool_with_progress"))
            left = ROUNDS.get(name, [])[turn:]
            self.results.append(
                mcp.asks(str(turn + 1), **left[0]) if left else RESULTS.get(name, mcp.text("Hello. state-ok"))
            )
        return super().serve(request)


@pytest.mark.parametrize(("version", "count"), [(mcp.MODERN, 23), (mcp.WITH_SESSIONS, 12)])
def test_the_server_scenarios_for_tools_and_transport_pass(api, key, tmp_path, version, count):
    port = free_port()
    proxy = [
        programs.find("node"),
        Path(__file__).with_name("bearer_proxy.cjs"),
        port,
        urlsplit(api.url).port,
        key.token,
    ]
    with Fixtures() as upstream, programs.running(proxy):
        mcp.install(api, upstream)
        eventually(lambda: is_listening(port))
        options = ["--url", f"http://127.0.0.1:{port}/mcp/crm", "--suite", "all", "--spec-version", version]
        subprocess.run(
            [*programs.mcp_program("conformance"), "server", *options, "--output-dir", tmp_path],
            check=False,
            capture_output=True,
        )

    checks = {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", file.parent.name): json.loads(file.read_text())
        for file in tmp_path.rglob("checks.json")
    }
    played = {
        name: found
        for name, found in checks.items()
        if not (LEFT_OUT.fullmatch(name) or (name, version) == (OF_SESSIONS, mcp.WITH_SESSIONS))
    }
    problems = {
        name: [
            one["id"]
            for one in found
            if one["status"] in ("FAILURE", "WARNING") and not LEFT_OUT.fullmatch(one["id"])
        ]
        or (not any(one["status"] == "SUCCESS" for one in found) and "Nothing was checked.")
        for name, found in played.items()
    }
    assert {name: found for name, found in problems.items() if found} == {}
    assert len(played) == count
