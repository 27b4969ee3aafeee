import httpx
import pytest

from apps.gateway.mcp import agent_calls
from apps.ledger.models import OpenCall
from tests.support import mcp, openai
from tests.support.api import Api
from tests.support.doors import events_in, run_of, text_of
from tests.support.knowledge import Base
from tests.support.network import eventually
from tests.support.openai import says
from tests.support.seal import days_pass
from tests.support.upstream import DROP, Answer

ASK_FIRST = {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}


def names(doors, path="/mcp"):
    return [tool["name"] for tool in doors.rpc("tools/list", path=path).json()["result"]["tools"]]


@pytest.mark.parametrize(("mode", "version"), [("auto", mcp.MODERN), ("legacy", mcp.WITH_SESSIONS)])
def test_the_sdk_lists_and_calls_tools_and_agents_in_either_era(api, shop, doors, mode, version):
    shop.will(Answer({"status": "shipped"}), Answer("No such order", 404))

    async def work(client):
        made = [
            ("lookup", {"order": "7"}),
            ("lookup", {"order": "8"}),
            ("lookup", {}),
            ("support", {"input": "Hi"}),
        ]
        return (
            client.protocol_version,
            await client.list_tools(),
            [await client.call_tool(*call) for call in made],
        )

    spoken, listed, (found, missing, malformed, answered) = doors.with_mcp(work, mode=mode)

    assert (spoken, [tool.name for tool in listed.tools]) == (version, ["lookup", "refund", "support"])
    assert [tool.annotations.read_only_hint for tool in listed.tools[:2]] == [True, False]
    assert (found.structured_content, answered.content[0].text) == ({"status": "shipped"}, "Done.")
    assert (missing.is_error, missing.content[1].text) == (True, "No such order")
    assert (malformed.is_error, "order" in malformed.content[0].text) == (True, True)
    assert api.get(f"/runs/{found.meta['soit/run_id']}")["name"] == "tool:http:lookup"


def test_a_caller_sees_only_what_it_may_call(api, workspace, shop, doors_for):
    narrow = doors_for(api.with_key("run", allowed_tools=["tool:http:lookup"]))
    viewer, builder = (workspace.member(role) for role in ("viewer", "dev"))
    api.post("/agents", {"name": "draft", "model": "fast"})

    assert (names(narrow), names(doors_for(viewer)), names(doors_for(api.with_key("read")))) == (
        ["lookup"],
        [],
        [],
    )
    assert all(
        text_of(narrow.tool(name, order="7", input="a")).startswith("NOT_IN_ALLOWLIST")
        for name in ("refund", "support")
    )
    assert (text_of(doors_for(viewer).tool("refund", order="7")).startswith("FORBIDDEN"), shop.received) == (
        True,
        [],
    )
    api.patch("/agents/support", {"restricted": True})
    api.post("/grants", {"agent": "support", "member": viewer.email, "permission": "run"})
    assert (names(doors_for(builder)), names(doors_for(viewer))) == (["lookup", "refund"], ["support"])
    assert doors_for(builder).rpc("tools/call", name="support").json()["error"]["code"] == -32602


def test_it_challenges_a_stranger_and_checks_the_origin(api, doors, doors_for, settings):
    stranger = doors_for(Api(api.url, "soit_wrong")).rpc("ping")
    assert (stranger.status_code, stranger.headers["WWW-Authenticate"]) == (
        401,
        'Bearer realm="soit", error="invalid_token", '
        f'resource_metadata="{api.url}/.well-known/oauth-protected-resource/mcp", scope="mcp"',
    )
    page = {"Origin": "https://app.example.com"}

    assert [
        doors.rpc("ping", origin).status_code for origin in (page, {"Origin": api.url}, {"Origin": "null"})
    ] == [403, 200, 403]
    settings.SOIT_ALLOWED_ORIGINS = list(page.values())
    assert doors.rpc("ping", page).headers["Access-Control-Allow-Origin"] == page["Origin"]
    assert [doors.http.request(method, "/mcp").status_code for method in ("GET", "DELETE")] == [405, 405]


def test_older_revisions_and_broken_messages_get_their_due(doors):
    def post(body):
        return doors.http.post("/mcp", json=body)

    ping, told = (
        {"jsonrpc": "2.0", "id": "a", "method": "ping"},
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
    )

    for asked, agreed in [("2024-11-05", "2024-11-05"), ("2031-01-01", mcp.WITH_SESSIONS)]:
        assert doors.rpc("initialize", protocolVersion=asked).json()["result"]["protocolVersion"] == agreed
    assert (post([ping, told]).json(), post(told).status_code) == (
        [{"jsonrpc": "2.0", "id": "a", "result": {}}],
        202,
    )
    assert [
        post(body).json()["error"]["code"] for body in ([], 7, {**ping, "id": None}, {**ping, "method": "no"})
    ] == [-32600] * 3 + [-32601]
    assert doors.http.post("/mcp", content="{").json()["error"]["code"] == -32700
    assert doors.rpc("ping", {"MCP-Protocol-Version": "1999"}).status_code == 400


@pytest.mark.parametrize("name", ["refund", "support"])
def test_a_call_that_needs_approval_links_to_it_and_is_then_sent_once(api, model, shop, doors, name):
    api.apply(rules=[ASK_FIRST])
    model.will(openai.calls(("refund", {"order": "7"})))

    waiting = [doors.tool(name, order="7", input="Refund 7") for _ in range(2)]
    [approval] = api.all("/approvals")
    assert all(
        one["isError"] and f"{api.url}/console/approvals/{approval['id']}/" in text_of(one) for one in waiting
    )
    api.post(f"/approvals/{approval['id']}/approve")

    assert (doors.tool(name, order="7", input="Refund 7")["isError"], len(shop.received)) == (False, 1)
    assert len(api.all("/runs")) == 1
    doors.tool(name, order="7", input="Refund 7")
    assert (len(api.all("/runs")), len(shop.received)) == (2, 1)


@pytest.mark.parametrize("name", ["refund", "support"])
def test_a_write_in_doubt_is_not_sent_again_when_the_client_repeats_it(api, model, shop, doors, name):
    model.will(openai.calls(("refund", {"order": "7"})))
    shop.will(DROP)

    for _ in range(2):
        assert text_of(doors.tool(name, order="7", input="Refund 7")).startswith("TOOL_CALL_IN_DOUBT")
    api.resolve("happened")

    assert (doors.tool(name, order="7", input="Refund 7")["isError"], len(shop.received)) == (False, 1)


def test_a_knowledge_base_is_a_tool(api, doors):
    Base.create(api).add()

    assert "search_handbook" in names(doors)
    assert "30 days" in text_of(doors.tool("search_handbook", query="returns"))


def test_an_agent_with_an_output_schema_lists_it_and_gives_structured_content(workspace, model, doors):
    schema = {"properties": {"team": {"type": "string"}}, "required": ["team"]}
    workspace.publish(output_schema=schema)
    model.will(says('{"team": "billing"}'))

    async def work(client):
        return await client.list_tools(), await client.call_tool("support", {"input": "Hi"})

    listed, answered = doors.with_mcp(work)

    assert listed.tools[-1].output_schema == {**schema, "type": "object"}
    assert answered.structured_content == {"team": "billing"}


def test_a_key_that_allows_an_agent_may_call_it(api, doors_for):
    doors = doors_for(api.with_key("run", allowed_tools=["agent:support"]))

    assert (names(doors), text_of(doors.tool("support", input="Hi"))) == (["support"], "Done.")


def test_an_agent_that_takes_long_is_not_started_again(api, model, doors, monkeypatch):
    model.will(model.hang)
    with monkeypatch.context() as patch:
        patch.setattr(agent_calls, "WAIT_SECONDS", 0.1)
        assert "still at work" in text_of(doors.tool("support", input="Hi"))
    model.release.set()

    assert (text_of(doors.tool("support", input="Hi")), len(api.all("/runs"))) == ("Done.", 1)


def test_a_servers_tools_keep_their_content_and_at_its_own_address_their_names(api, doors):
    picture = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    with mcp.Scripted() as crm:
        mcp.install(api, crm)
        crm.results.append({"content": [picture], "structuredContent": {"a": 1}})

        result = doors.tool("crm__look")

    assert (result["content"], result["structuredContent"]) == ([picture], {"a": 1})
    assert (names(doors, "/mcp/crm"), doors.rpc("tools/list", path="/mcp/nobody").status_code) == (
        ["change", "look"],
        404,
    )


def test_a_servers_question_reaches_the_client_or_else_a_person(api, doors):
    from mcp_types import ElicitResult

    async def pick(context, params):
        return ElicitResult(action="accept", content={"colour": "red"})

    with mcp.Scripted() as crm:
        mcp.install(api, crm)
        crm.results.extend([mcp.asks(), mcp.text("Painted."), mcp.asks()])

        result = doors.with_mcp(lambda client: client.call_tool("crm__change"), elicitation_callback=pick)
        unasked = doors.rpc("tools/call", name="crm__change")

    assert (result.content[0].text, crm.calls[1].json["params"]["inputResponses"]["q"]["content"]) == (
        "Painted.",
        {"colour": "red"},
    )
    assert f"/console/runs/{run_of(api, unasked)['id']}/" in text_of(unasked.json()["result"])


def test_a_write_whose_client_hung_up_is_not_sent_again_and_equal_calls_are_otherwise_separate(
    api, workspace, shop, doors
):
    shop.will(shop.hang)
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "refund", "arguments": {"order": "7"}},
    }
    for _ in range(2):
        with pytest.raises(httpx.ReadTimeout):
            doors.http.post("/mcp", json=call, timeout=0.5)
        with workspace.scope():
            eventually(OpenCall.objects.exists)
    shop.release.set()
    api.settled(api.all("/runs")[0])

    assert (doors.tool("refund", order="7")["isError"], len(shop.received)) == (False, 1)
    assert (doors.tool("refund", order="7")["isError"], len(shop.received)) == (False, 2)


def test_another_key_of_the_same_member_does_not_start_an_open_call_again(api, model, shop, doors, doors_for):
    model.default = openai.calls(("refund", {"order": "7"}))
    shop.will(DROP)
    doors.tool("support", input="Refund 7")

    repeat = doors_for(api.with_key("run")).tool("support", input="Refund 7")

    assert (text_of(repeat).startswith("CONFLICT"), len(shop.received)) == (True, 1)


def test_revoking_the_key_closes_a_progress_stream_and_the_write_is_still_settled(api, key, shop, doors):
    shop.will(shop.hang)
    params = {"name": "refund", "arguments": {"order": "7"}, "_meta": {"progressToken": 1}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}

    with doors.http.stream("POST", "/mcp", json=call, headers={"Accept": "text/event-stream"}) as response:
        events = events_in(response)
        assert next(events)["method"] == "notifications/progress"
        api.ok("DELETE", f"/api-keys/{key.key_id}")
        *_, last = events
    shop.release.set()

    assert (last["id"], last["error"]["data"]["code"]) == (1, "UNAUTHORIZED")
    assert api.settled(api.all("/runs")[0])["status"] == "succeeded"


def test_an_uncollected_call_that_was_erased_is_not_run_again_and_blocks_no_other(
    workspace, api, model, shop, doors
):
    rule = {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}
    api.apply(retention={"content_days": 1}, rules=[rule])
    model.will(openai.calls(("refund", {"order": "7"})))
    doors.tool("support", input="Refund 7")
    api.decide()
    api.ended(api.all("/runs")[0])
    days_pass(workspace, 8)

    answers = [text_of(doors.tool("support", input=text)) for text in ("Other", "Refund 7", "Refund 7")]

    assert (answers[0], "has been erased" in answers[1], answers[2]) == ("Done.", True, "Done.")
