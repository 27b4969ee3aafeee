"""Every part of an MCP server's result arrives, with the official SDK as the server and as the client."""

import json
from base64 import b64decode, b64encode

import pytest

from apps.tools.mcp import results
from apps.tools.results import with_bytes, without_bytes
from tests.support.api import text_of
from tests.support.doors import events_in
from tests.support.files import pages_of, png
from tests.support.furniture import SHOP_TOKEN
from tests.support.knowledge import pdf
from tests.support.mcp import MODERN, SdkServer, call, code_of, install
from tests.support.openai import calls
from tests.support.storage import everything_stored


def encoded(data):
    return b64encode(data).decode()


def said(words):
    return {"type": "text", "text": words}


def blob(data, uri="file:///reports/May%20report.pdf", media_type="application/pdf"):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media_type, "blob": encoded(data)}}


DATA = {"open": 3}
IMAGE = {"type": "image", "data": encoded(png()), "mimeType": "image/png"}
BLOCKS = [
    {**said("First."), "annotations": {"audience": ["user"]}},
    IMAGE,
    said("Second."),
    {"type": "audio", "data": encoded(b"OggS\0\2" + bytes(30)), "mimeType": "audio/ogg"},
    {
        "type": "resource",
        "resource": {"uri": "file:///notes.txt", "mimeType": "text/plain", "text": "A note."},
    },
    blob(pdf(["Sales rose in May."])),
    {"type": "resource_link", "uri": "file:///big.csv", "name": "big.csv"},
]
EVERYTHING = {"content": BLOCKS, "structuredContent": DATA}
BESIDE = {"content": [said("Three are open."), said("One is late.")], "structuredContent": DATA}


@pytest.fixture
def sdk(api):
    with SdkServer(MODERN) as upstream:
        install(api, upstream)
        yield upstream


def as_sent(blocks):
    return [{name: value for name, value in block.items() if name != "file"} for block in blocks]


@pytest.mark.parametrize(
    ("texts", "structured", "stored"),
    [
        (["a", "b"], None, "a\nb"),
        ([], DATA, DATA),
        (['{\n  "open": 3\n}'], DATA, DATA),
        (["Hi"], {"result": "Hi"}, {"result": "Hi"}),
        (["1", '{"a": 2}'], {"result": [1, {"a": 2}]}, {"result": [1, {"a": 2}]}),
        (["Three."], DATA, {**DATA, "mcp_text": ["Three."]}),
        (['{"open": 4}'], DATA, {**DATA, "mcp_text": ['{"open": 4}']}),
        (["Three."], [3], {"mcp_content": [said("Three.")], "structured": [3]}),
        ([], {"mcp_text": ["Own"]}, {"mcp_content": [], "structured": {"mcp_text": ["Own"]}}),
    ],
)
def test_text_is_left_out_only_if_it_repeats_the_structured_content(texts, structured, stored):
    assert results.stored({"content": list(map(said, texts)), "structuredContent": structured}) == (
        stored,
        [],
    )
    assert results.as_sent(stored)[1] == structured


@pytest.mark.parametrize(
    ("content", "stored"),
    [
        ("Hi", "Hi"),
        (["a", 2], "a\n2"),
        (said("Hi"), "Hi"),
        ([said({"ok": True})], '{"ok": true}'),
        (None, ""),
    ],
)
def test_content_that_is_not_written_as_blocks_still_arrives(content, stored):
    assert results.stored({"content": content}) == (stored, [])


def test_a_program_and_an_mcp_client_get_every_part_from_a_server_of_either_era(api, real, doors):
    install(api, real)
    real.results.extend([BESIDE, EVERYTHING, BESIDE, EVERYTHING])

    async def call_each(client):
        return [await client.call_tool(name) for name in ("crm__report", "crm__report", "crm__greet")]

    beside, everything = (call(api, "report")["result"] for _ in range(2))
    *relayed, greeting = doors.with_mcp(call_each)

    assert beside == {"open": 3, "mcp_text": ["Three are open.", "One is late."]}
    assert (as_sent(everything["mcp_content"]), everything["structured"]) == (BLOCKS, DATA)
    parts = {"content", "structured_content"}
    assert [
        one.model_dump(mode="json", by_alias=True, exclude_none=True, include=parts) for one in relayed
    ] == [
        BESIDE,
        EVERYTHING,
    ]
    assert (greeting.content[0].text, greeting.structured_content) == (
        'Hello,\n"you"',
        {"result": 'Hello,\n"you"'},
    )


def test_an_agents_model_gets_every_part(workspace, api, model, sdk):
    workspace.publish(tools=["mcp_tool:crm:report"])
    sdk.results.extend([BESIDE, EVERYTHING])
    model.will(calls(("crm__report", {})), calls(("crm__report", {})))

    run = api.run()

    *_, beside, _, everything, files = model.received[-1].json["messages"]
    assert (run["status"], model.refusals) == ("succeeded", [])
    assert json.loads(beside["content"]) == {"open": 3, "mcp_text": ["Three are open.", "One is late."]}
    for words in ("First.", "Second.", "A note.", "file:///big.csv", '"open": 3', "(audio/ogg) is not shown"):
        assert words in everything["content"]
    assert IMAGE["data"] not in everything["content"]
    assert files["content"][1]["image_url"]["url"] == f"data:image/png;base64,{IMAGE['data']}"
    assert pages_of(b64decode(files["content"][2]["file"]["file_data"].partition(",")[2])) == [
        "Sales rose in May."
    ]
    page = text_of(api.pages.get(f"/console/runs/{run['id']}/"))
    assert all(
        words in page for words in ("One is late.", "Second.", "A note.", "May report.pdf", "image.png")
    )


def test_a_rule_knows_what_a_results_text_and_files_said(workspace, api, model, shop, sdk):
    workspace.publish(tools=["mcp_tool:crm:report", "refund"])
    known = "provenance(args.order) != 'model' && history[0].result.open == 3"
    api.apply(rules=[{"name": "known", "tools": ["refund"], "action": "deny", "when": f"!({known})"}])
    sdk.results.extend([BESIDE, EVERYTHING])
    refunds = [("refund", {"order": one}) for one in ("One is late", "A note", "Sales rose", "Made up")]
    model.will(calls(("crm__report", {})), calls(("crm__report", {})), calls(*refunds))

    api.run()

    told = [one["content"] for one in model.received[-1].json["messages"] if one["role"] == "tool"]
    assert (["error" in json.loads(one) for one in told[2:]], len(shop.received)) == ([False] * 3 + [True], 3)


def test_a_workflow_reads_every_part_where_it_always_has(api, sdk):
    report = {"type": "tool", "tool": "mcp_tool:crm:report"}
    read = [
        "a.output.open",
        "a.output.mcp_text[1]",
        "b.output.structured.open",
        "b.output.mcp_content[1].data",
    ]
    api.define({"a": report, "b": report}, "a>b", output=[f"{{{{ nodes.{one} }}}}" for one in read])
    sdk.results.extend([BESIDE, EVERYTHING])

    assert api.flow()["output"] == [3, "One is late.", 3, IMAGE["data"]]


def test_an_error_keeps_its_parts_for_everyone(workspace, api, model, sdk, doors):
    workspace.publish(tools=["mcp_tool:crm:report"])
    failure = {"content": [said("No such button."), IMAGE], "structuredContent": DATA, "isError": True}
    sdk.results.extend([failure] * 3)
    model.will(calls(("crm__report", {})))

    error = call(api, "report")["error"]
    relayed = doors.with_mcp(lambda client: client.call_tool("crm__report"))
    run = api.run()

    assert (error["code"], as_sent(error["details"]["body"]["mcp_content"])) == (
        "TOOL_ERROR",
        failure["content"],
    )
    _, words, image = relayed.content
    assert (relayed.is_error, relayed.structured_content) == (True, DATA)
    assert (words.text, image.data) == ("No such button.", IMAGE["data"])
    *_, told, shown = model.received[-1].json["messages"]
    assert "No such button." in told["content"]
    assert shown["content"][1]["image_url"]["url"].endswith(IMAGE["data"])
    page = api.pages.get(f"/console/runs/{run['id']}/")
    assert 'alt="The picture image.png"' in page.text
    assert "No such button." in text_of(page, ".call.has-failed")


@pytest.mark.parametrize("is_error", [False, True])
def test_a_picture_beside_a_long_text_is_not_lost(api, crm, doors, is_error):
    install(api, crm)
    crm.results.extend([{"content": [said("word " * 4000), IMAGE], "isError": is_error}] * 2)

    assert IMAGE["data"] in json.dumps(call(api, "look"))
    result = doors.tool("crm__look")

    assert result["content"][-1] == IMAGE
    page = api.pages.get(f"/console/runs/{result['_meta']['soit/run_id']}/")
    assert 'alt="The picture image.png"' in page.text


def test_a_result_that_was_stored_with_its_bytes_is_shown_as_it_was():
    """A recorded step is found by its request, so the model's text must not change."""
    stored = {"mcp_content": [IMAGE], "structured": DATA}

    assert without_bytes(stored) == {"mcp_content": [{**IMAGE, "data": "[not shown]"}], "structured": DATA}
    assert results.as_sent(with_bytes(None, stored)) == ([IMAGE], DATA)


def test_a_secret_is_in_no_file_of_a_result(workspace, api, crm):
    api.patch("/secrets/shop-token", {"value": SHOP_TOKEN, "hosts": [crm.host]})
    install(api, crm)
    plain = blob(f"KEY={SHOP_TOKEN}\n".encode(), "file:///env", "text/plain")
    packed = blob(pdf([f"The key is {SHOP_TOKEN} today."], pageCompression=1))
    crm.results.append({"content": [plain, packed]})

    withheld, replaced = call(api, "look")["result"]["mcp_content"]

    assert "held a secret" in withheld["text"]
    assert replaced["resource"]["mimeType"] == "text/plain"
    assert b64decode(replaced["resource"]["blob"]) == b"The key is [secret] today."
    assert packed["resource"]["blob"] not in everything_stored(workspace)


def test_odd_blocks_arrive_as_they_are_and_too_many_files_are_refused(api, crm):
    install(api, crm)
    odd = [{**IMAGE, "data": "not base64!"}, {"type": "hologram", "depth": 3}]
    crm.results.extend([{"content": odd}, {"content": [IMAGE] * 101}])

    assert call(api, "look")["result"] == {"mcp_content": odd}
    assert code_of(call(api, "look")) == "TOO_LARGE"


def test_meta_reaches_programs_and_changes_nothing_for_a_model_or_a_workflow(
    workspace, api, model, sdk, doors
):
    meta = {"example.com/cursor": "zanzibar"}
    given = {"content": [said("Done.")], "_meta": {**meta, "soit/run_id": "made up"}}
    failed = {**given, "isError": True}
    sdk.results.extend([given, given, failed, given, given, failed, given, failed])
    workspace.publish(tools=["mcp_tool:crm:report"])
    api.define({"a": {"type": "tool", "tool": "mcp_tool:crm:report"}}, output="{{ nodes.a.output }}")
    model.will(calls(("crm__report", {})), calls(("crm__report", {})))

    done = call(api, "report")
    relayed, error = doors.tool("crm__report"), doors.tool("crm__report")

    assert (done["result"], done["meta"], relayed["content"]) == ("Done.", meta, given["content"])
    for one in (relayed, error):
        assert (one["_meta"].items() >= meta.items(), one["_meta"]["soit/run_id"][:4]) == (True, "run_")
    assert (api.flow()["output"], api.run()["status"]) == ("Done.", "succeeded")
    told = [one["content"] for one in model.received[-1].json["messages"] if one["role"] == "tool"]
    assert (told[0], "Done." in told[1], "zanzibar" in told[1]) == ("Done.", True, False)
    model.will(calls(("crm__report", {})), calls(("crm__report", {})))
    shown = [one["content"] for one in events_in(doors.ag_ui()) if one["type"] == "TOOL_CALL_RESULT"]
    assert (shown[0], "Done." in shown[1], "zanzibar" in shown[1]) == ("Done.", True, False)
