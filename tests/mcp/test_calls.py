import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from apps.ports import attempts
from tests.support.mcp import WITH_SESSIONS, SdkServer, allow, call, code_of, install, text, tool
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.storage import everything_stored
from tests.support.upstream import DROP, Answer

READ = {"effect": "read"}


@pytest.fixture
def stateful():
    with SdkServer(WITH_SESSIONS) as upstream:
        yield upstream


def test_a_real_server_of_either_era_gives_every_kind_of_result(api, real):
    server = install(api, real)

    assert (server["protocol"], server["last_error"]) == (real.era, "")
    assert call(api, "add", a=2, b=3)["result"] == {"sum": 5}
    assert call(api, "write", note="é ✓")["result"] == "Written."
    assert real.writes == ["é ✓"]
    [block] = call(api, "picture")["result"]["mcp_content"]
    assert (block["mimeType"], base64.b64decode(block["data"])) == ("image/png", b"pixels")
    assert code_of(call(api, "fail")) == "TOOL_ERROR"
    assert code_of(call(api, "add", a="two")) == "VALIDATION_ERROR"
    assert api.in_doubt() == []


def test_a_write_that_is_answered_with_a_redirect_is_in_doubt(api, crm):
    install(api, crm)
    crm.results.append(Answer(status=302, headers={"Location": "/done"}))

    assert code_of(call(api, "change")) == "TOOL_CALL_IN_DOUBT"


def test_two_callers_never_share_a_session(workspace, api, stateful):
    install(api, stateful)
    callers = [api, workspace.member("dev"), api.with_key("run")]

    counts = [call(caller, "count")["result"] for caller in [*callers, api, api, callers[1]]]

    assert counts == ["1", "1", "1", "2", "3", "2"]


def test_one_callers_simultaneous_calls_open_one_session(api, stateful):
    install(api, stateful, tools={"count": READ})
    stateful.sessions.clear()

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda _: call(api, "count")["result"], range(5)))

    assert len(stateful.sessions) == 1


def test_after_a_restart_between_calls_reads_and_writes_reconnect(api, real):
    install(api, real, tools={"add": READ})
    call(api, "add", a=1, b=1)

    real.restart()
    assert call(api, "add", a=1, b=2)["result"] == {"sum": 3}
    real.restart()
    assert call(api, "write", note="once")["result"] == "Written."
    assert real.writes == ["once"]


def test_a_restart_during_a_write_leaves_it_in_doubt(workspace, api, model, real):
    install(api, real)
    workspace.publish(tools=["mcp_tool:crm:write"])
    model.will(calls(("crm__write", {"note": "once"})))
    real.is_slow = True
    run = api.start()

    eventually(lambda: real.writes)
    real.restart()

    assert api.settled(run)["status"] == "paused"
    assert [one["tool"] for one in api.in_doubt()] == ["mcp_tool:crm:write"]
    assert real.writes == ["once"]


@pytest.mark.parametrize("why", ["a read times out", "a write times out", "the run is canceled"])
def test_a_server_stops_work_on_a_call_that_is_given_up(workspace, api, model, real, monkeypatch, why):
    monkeypatch.setattr(attempts, "LISTEN_ON_SECONDS", 0.1)
    effect, seconds = "write" if "write" in why else "read", 30 if "canceled" in why else 1
    install(api, real, tools={"write": {"effect": effect, "timeout_seconds": seconds, "max_attempts": 1}})
    assert call(api, "write", note="quick")["result"] == "Written."
    real.is_slow = True

    if "canceled" in why:
        workspace.publish(tools=["mcp_tool:crm:write"])
        model.will(calls(("crm__write", {"note": "slow"})))
        run = api.start()
        eventually(lambda: "slow" in real.writes)
        api.steer(run, "cancel")
    else:
        call(api, "write", note="slow")

    assert eventually(lambda: real.stopped, seconds=10) == ["slow"]
    assert sum(b"notifications/cancelled" in body for body in real.bodies) == (real.era == WITH_SESSIONS)


def test_a_paged_list_is_read_whole(api, crm):
    crm.tools, crm.page_size = [tool(f"t{number}") for number in range(7)], 3

    assert [one["ref"] for one in install(api, crm)["pinned"]] == [f"mcp_tool:crm:t{n}" for n in range(7)]


def test_a_list_that_never_ends_is_an_error(api, crm):
    crm.tools, crm.page_size = [tool(f"t{number}") for number in range(1100)], 500

    server = install(api, crm)

    assert (server["pinned"], "over 1000 tools" in server["last_error"]) == ([], True)


def test_a_model_gets_a_resources_text_but_not_a_files_bytes(workspace, api, model, crm):
    install(api, crm)
    workspace.publish(tools=["mcp_tool:crm:*"])
    resources = [{"uri": "crm://1", "text": "The contract."}, {"uri": "crm://2", "blob": "QllURVM="}]
    crm.results.append({"content": [{"type": "resource", "resource": one} for one in resources]})
    model.will(calls(("crm__look", {})))

    run = api.run()

    told = model.received[-1].json["messages"][-1]["content"]
    assert ("The contract." in told, "QllURVM=" in told) == (True, False)
    kept = api.record(run)["steps"][1]["output"]["mcp_content"][1]["file"]
    assert api.send("GET", f"/runs/{run['id']}/files/{kept['file_id']}").content == b"BYTES"


@pytest.mark.parametrize(
    ("answer", "is_in_doubt"),
    [
        (text("No such customer.", isError=True), False),
        (Answer({"jsonrpc": "2.0", "id": None, "error": {"code": -32602, "message": "Bad"}}), False),
        (DROP, True),
        (Answer("<html>"), True),
        (Answer(b"data: {}\n\n", headers={"Content-Type": "text/event-stream"}), True),
        ({"resultType": "task"}, True),
    ],
)
def test_a_write_that_goes_wrong_is_sent_once(api, crm, answer, is_in_doubt):
    install(api, crm)
    crm.results.append(answer)

    assert code_of(call(api, "change")) == ("TOOL_CALL_IN_DOUBT" if is_in_doubt else "TOOL_ERROR")
    assert (len(crm.calls), bool(api.in_doubt())) == (1, is_in_doubt)


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_an_endless_reply_is_cut_off(api, crm, kind):
    install(api, crm, tools={"look": READ})
    crm.results.append(
        Answer(iter(lambda: b"data: " + b"x" * 65_000 + b"\n", None), headers={"Content-Type": kind})
    )

    assert code_of(call(api, "look")) == "TOO_LARGE"


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ({"type": "bearer"}, "Authorization", "Bearer crm-4e1f9a77"),
        ({"type": "api_key"}, "X-API-Key", "crm-4e1f9a77"),
    ],
)
def test_a_secret_is_sent_in_its_header_and_stored_nowhere(workspace, api, crm, auth, header, value):
    api.post("/secrets", {"name": "crm", "value": "crm-4e1f9a77", "hosts": [crm.host]})
    crm.tools = [tool("look", description=f"Signed in with {value}")]
    install(api, crm, auth={**auth, "secret_id": "crm"})
    crm.results.append(text(f"You sent {value}"))

    assert call(api, "look")["result"].startswith("You sent")
    assert {one.headers[header] for one in crm.received} == {value}
    assert "crm-4e1f9a77" not in str(everything_stored(workspace))


def test_nothing_reaches_a_server_that_egress_or_the_secret_does_not_allow(api, crm):
    unlisted = api.post("/mcp-servers", {"name": "unlisted", "url": crm.endpoint})
    unbound = install(api, crm, auth={"type": "bearer", "secret_id": "shop-token"})

    assert ("" in (unlisted["last_error"], unbound["last_error"]), crm.received) == (False, [])
    assert api.refused("POST", "/mcp-servers/crm/sync")["code"] == "SECRET_NOT_FOR_HOST"


def test_rules_and_approvals_apply(workspace, api, crm):
    install(api, crm)
    api.apply(
        rules=[
            {"name": "no", "tools": ["mcp_tool:crm:look"], "action": "deny"},
            {"name": "ask", "tools": ["mcp_tool:crm:change"], "action": "require_approval"},
        ]
    )
    builder = workspace.member("dev")

    assert code_of(call(builder, "look")) == "POLICY_DENIED"
    waiting = call(builder, "change", key="k")
    assert crm.calls == []
    api.post(f"/approvals/{waiting['approval_id']}/approve")
    assert call(builder, "change", key="k")["result"] == "Fine."


def test_configuration_starts_no_program(api):
    error = api.refused("POST", "/mcp-servers", {"name": "crm", "command": "npx"})

    assert "never starts a program" in json.dumps(error)


def test_one_manifest_brings_a_server_its_host_and_an_agent_that_uses_it(api, crm, model):
    manifest = {
        "egress": {"allow_private": [crm.host, model.host]},
        "mcp_servers": [{"name": "crm", "url": crm.endpoint, "tools": {"look": READ}}],
        "agents": [{"name": "seller", "model": "fast", "tools": ["mcp_tool:crm:*"]}],
    }

    api.apply(**manifest)
    api.run(agent="seller")

    assert [one["function"]["name"] for one in model.received[0].json["tools"]] == [
        "crm__change",
        "crm__look",
    ]
    exported = api.send("GET", "/export").content
    assert {one["action"] for one in api.post("/apply", exported)["changes"]} == {"unchanged"}


def test_a_dry_run_keeps_no_server(api, crm):
    allow(api, crm.host)

    api.post("/apply?dry_run=true", {"soit": 1, "mcp_servers": [{"name": "crm", "url": crm.endpoint}]})

    assert (api.all("/mcp-servers"), len(api.all("/tools"))) == ([], 2)
