"""A binary answer of an HTTP tool is kept as a file, and reaches programs, models and people whole."""

import gzip
import json
import random
import tarfile
import zipfile
import zlib
from base64 import b64decode, b64encode
from io import BytesIO

import pytest
from reportlab.pdfgen.canvas import Canvas

from apps.core.data import packed as packing
from apps.ports import result_files
from tests.observe.test_retention import erased
from tests.support.api import text_of
from tests.support.clouds import use_cloud
from tests.support.dialects import use_current
from tests.support.files import pages_of, png, zipped
from tests.support.furniture import SHOP_TOKEN
from tests.support.graphs import approval, lookup, refund
from tests.support.knowledge import pdf
from tests.support.openai import calls
from tests.support.providers import Turn
from tests.support.storage import everything_stored
from tests.support.upstream import Answer, Upstream

ORDER = {"order": "7"}
LOOKS = ("lookup", ORDER)
PICTURE = png()
ENCODED = b64encode(PICTURE).decode()


def file(data=PICTURE, content_type="image/png", status=200, **headers):
    return Answer(data, status, {**({"Content-Type": content_type} if content_type else {}), **headers})


def fetched(api, shop, answer):
    shop.will(answer)
    return api.invoke("lookup", ORDER).json()


def download(api, run_id, reference):
    return api.send("GET", f"/runs/{run_id}/files/{reference['file_id']}")


@pytest.mark.parametrize("content_type", ["image/png", "", "text/html; charset=iso-8859-1", "image/jpeg"])
def test_a_picture_comes_back_as_its_bytes(api, shop, content_type):
    done = fetched(api, shop, file(content_type=content_type))

    result = done["result"]
    assert (result["name"], result["media_type"], result["size"]) == ("result.png", "image/png", len(PICTURE))
    assert b64decode(result["content_base64"]) == download(api, done["run_id"], result).content == PICTURE


@pytest.mark.parametrize(
    ("disposition", "name"),
    [
        ('attachment; filename="../../shot 1.png"', "shot 1.png"),
        ("attachment; filename=plain.png; filename*=UTF-8''%E5%9B%BE.png", "图.png"),
        ("inline; filename*=nonsense''a.png", "a.png"),
        ("attachment", "result.png"),
    ],
)
def test_a_file_has_the_name_that_its_server_gives(api, shop, disposition, name):
    assert fetched(api, shop, file(**{"Content-Disposition": disposition}))["result"]["name"] == name


def test_a_repeated_call_gets_the_same_file_and_so_does_an_error(api, shop):
    shop.will(file(), file(status=422))

    first, again = (api.invoke("refund", ORDER, key="once").json() for _ in range(2))
    failed = api.invoke("refund", ORDER).json()

    assert (again["result"], again["idempotent_replay"]) == (first["result"], True)
    assert failed["error"]["details"]["body"]["content_base64"] == ENCODED


def test_a_key_that_may_only_call_tools_gets_the_bytes(key, shop):
    assert fetched(key, shop, file())["result"]["content_base64"] == ENCODED


def test_fetch_refuses_a_file_that_claims_to_be_text(api, shop):
    api.post("/tools", {"name": "fetch", "kind": "function", "function": "fetch"})
    shop.will(file(content_type="text/html"))

    done = api.post("/tools/fetch/invoke", {"arguments": {"url": shop.url}})

    assert "not text" in done["error"]["details"]["reason"]


def place_of(text, value, path=()):
    """The keys that lead to the one string that ends in `text`."""
    if isinstance(value, str):
        return [path] if value.endswith(text) else []
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, item in items for found in place_of(text, item, (*path, key))]


@pytest.mark.parametrize(
    ("kind", "name", "place"),
    [
        ("anthropic", None, "messages.2.content.0.content.2.source.data"),
        ("openai", None, "input.4.output.2.image_url"),
        ("openai", "gpt-4o", "messages.5.content.1.image_url.url"),
        ("openrouter", None, "messages.5.content.1.image_url.url"),
        ("gemini", None, "contents.3.parts.1.inline_data.data"),
        ("bedrock", "us.amazon.nova-pro-v1:0", "messages.2.content.3.image.source.bytes"),
    ],
)
def test_each_provider_is_shown_the_picture_in_a_form_that_it_takes(
    api, shop, model, issuer, kind, name, place
):
    if kind == "bedrock":
        use_cloud(api, model, issuer, kind, name)
    else:
        use_current(api, model, kind, **({"model": name} if name else {}))
    model.will(Turn("", LOOKS, ("refund", ORDER)))
    shop.default = lambda request: file() if request.method == "GET" else Answer({"ok": True})

    run = api.run()

    assert (run["status"], model.refusals) == ("succeeded", [])
    assert [".".join(map(str, path)) for path in place_of(ENCODED, model.received[-1].json)] == [place]


def test_a_model_that_cannot_see_gets_a_documents_text_and_a_description_of_the_rest(api, shop, model):
    use_current(api, model, "deepseek")
    model.will(*[Turn("", LOOKS)] * 3)
    shop.will(file(), file(pdf(["The total is 41 euros."]), ""), file(zipped(a=b"b"), "application/zip"))

    run = api.run()

    told = [one["content"] for one in model.received[-1].json["messages"] if one["role"] == "tool"]
    assert (run["status"], model.refusals) == ("succeeded", [])
    assert "cannot see" in told[0]
    assert "The total is 41 euros." in told[1]
    assert "result.zip (application/zip) is not shown" in told[2]
    assert "base64" not in model.received[-1].body.decode()


def test_a_pdfs_pages_go_to_a_model_that_takes_it(api, shop, model):
    use_current(api, model, "anthropic")
    model.will(Turn("", LOOKS))
    shop.will(file(pdf(["The total is 41 euros."]), "application/pdf"))

    assert (api.run()["status"], model.refusals) == ("succeeded", [])
    [result] = model.received[-1].json["messages"][2]["content"]
    sent = b64decode(result["content"][-1]["source"]["data"])
    assert (pages_of(sent), b"ReportLab" in sent) == (["The total is 41 euros."], False)


def test_the_picture_survives_a_wait_a_replay_and_the_next_turn(api, shop, model):
    api.apply(
        rules=[
            {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}
        ]
    )
    model.will(calls(LOOKS), calls(("refund", ORDER)))
    shop.will(file())
    run = api.run(thread_id="t")
    api.decide()

    assert api.ended(run)["status"] == "succeeded"
    replay = api.steer(run, "replay", mode="recorded")
    api.run("And now?", thread_id="t")

    assert (replay["status"], len(shop.received), api.failed_evidence(run)) == ("succeeded", 2, [])
    assert [one.body.decode().count(ENCODED) for one in model.received] == [0, 1, 1, 1]
    kept = api.record(replay)["steps"][1]["output"]
    assert download(api, replay["id"], kept).content == PICTURE


def test_a_picture_counts_against_a_budget_as_a_picture_and_not_as_its_bytes(api, shop, model):
    noise = png(400, 400, [random.Random(row).randbytes(1200) for row in range(400)])
    api.patch("/models/fast", {"max_output_tokens": 10})
    shop.default = file(noise)

    def status_with(amount):
        api.apply(budgets=[{"name": "tight", "amount": amount}])
        model.will(calls(LOOKS))
        return (run := api.run())["status"], (run["error"] or {}).get("code")

    assert status_with("0.004") == ("failed", "BUDGET_EXCEEDED")
    assert status_with("0.1") == ("succeeded", None)


def test_old_pictures_are_dropped_when_the_context_is_full(workspace, api, shop, model):
    workspace.publish(context_overflow="drop_oldest")
    too_long = Answer({"error": {"code": "context_length_exceeded", "message": "Too long."}}, 400)
    model.will(calls(LOOKS), calls(LOOKS), too_long)
    shop.default = file()

    assert api.run()["status"] == "succeeded"
    assert [one.body.decode().count(ENCODED) for one in model.received] == [0, 1, 2, 1]


def test_a_workflow_passes_a_file_on_also_after_a_wait_and_in_a_replay(api, shop):
    invoice = pdf(["The total is 41 euros."])
    send = refund(arguments={**ORDER, "copy": "{{ nodes.get.output.content_base64 }}"})
    api.define(
        {"get": lookup(), "ok": approval(), "send": send},
        "get>ok ok>send",
        output="{{ nodes.get.output.text }}",
    )
    shop.will(file(invoice, "application/pdf"))
    run = api.flow()
    api.decide()

    assert api.ended(run)["output"] == "The total is 41 euros."
    assert b64decode(shop.received[1].json["copy"]) == invoice
    assert api.steer(run, "replay", mode="recorded")["status"] == "succeeded"


def test_a_case_that_is_made_from_a_workflows_run_has_the_bytes_that_it_read(api, shop):
    api.define({"get": lookup()}, output="{{ nodes.get.output.content_base64 }}")
    api.post("/suites", {"name": "checks", "workflow": "flow"})
    shop.will(file())

    api.post("/suites/checks/cases", {"run_id": api.flow()["id"], "name": "shot"})

    [case] = api.get("/suites/checks")["cases"]
    assert case["recorded"][0]["result"]["content_base64"] == ENCODED


@pytest.mark.parametrize(
    ("name", "place"),
    [("gpt-4o", "messages.3.content.1.image_url.url"), ("gpt-6.2-sol", "input.2.output.1.image_url")],
)
def test_a_picture_from_a_clients_own_tool_is_translated_in_the_same_way(api, model, doors, name, place):
    use_current(api, model, "openai", model=name)
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}}
    result = {
        "type": "tool_result",
        "tool_use_id": "a",
        "content": [{"type": "text", "text": "Here."}, picture],
    }
    messages = [
        {"role": "user", "content": "Look"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
        {"role": "user", "content": [result]},
    ]

    response = doors.post(
        "messages", messages=messages, tools=[{"name": "look", "input_schema": {"type": "object"}}]
    )

    assert (response.status_code, model.refusals) == (200, [])
    assert [".".join(map(str, path)) for path in place_of(ENCODED, model.received[-1].json)] == [place]


def test_a_workflows_file_reaches_an_agent_and_an_mcp_client_as_a_file(workspace, api, shop, model, doors):
    api.define({"get": lookup()}, output={"shot": "{{ nodes.get.output }}"})
    workspace.publish(workflows=["flow"])
    model.will(calls(("flow", {})))
    shop.default = file()

    assert api.run()["status"] == "succeeded"
    text, picture = doors.tool("flow")["content"]

    [place] = place_of(ENCODED, model.received[-1].json)
    assert (place[-1], model.received[-1].body.decode().count(ENCODED)) == ("url", 1)
    assert (json.loads(text["text"])["shot"]["name"], ENCODED in text["text"]) == ("result.png", False)
    assert picture == {"type": "image", "data": ENCODED, "mimeType": "image/png"}


def test_an_mcp_client_gets_each_file_whole_in_the_right_block(shop, doors):
    sound, archive = b"OggS\0\2" + bytes(30), zipped(a=b"b")
    shop.will(file(), file(sound, ""), file(archive, "application/zip"))

    async def call_three_times(client):
        return [(await client.call_tool("lookup", ORDER)).content for _ in range(3)]

    [image], [audio], [other] = doors.with_mcp(call_three_times)

    assert (image.type, image.mime_type, b64decode(image.data)) == ("image", "image/png", PICTURE)
    assert (audio.type, audio.mime_type, b64decode(audio.data)) == ("audio", "audio/ogg", sound)
    assert (other.resource.mime_type, b64decode(other.resource.blob)) == ("application/zip", archive)


def test_a_secret_in_a_files_bytes_or_its_name_is_overwritten(workspace, api, shop):
    data = PICTURE + SHOP_TOKEN.encode() + b"\0end"
    name = {"Content-Disposition": f'attachment; filename="{SHOP_TOKEN.replace("/", "%2F")}.png"'}

    result = fetched(api, shop, file(data, **name))["result"]

    assert b64decode(result["content_base64"]) == PICTURE + b"[secret]".ljust(len(SHOP_TOKEN)) + b"\0end"
    assert result["name"] == "[secret].png"


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (pdf([f"The key is {SHOP_TOKEN} today."], pageCompression=1), "The key is [secret] today."),
        (
            zipped(env=f"\0\1\2KEY={SHOP_TOKEN}".encode() * 5),
            "It held a secret that could not be removed, so it is not kept.",
        ),
    ],
    ids=["pdf", "zip"],
)
def test_a_compressed_file_with_a_secret_is_not_kept(workspace, api, shop, data, text):
    assert SHOP_TOKEN.encode() not in data

    done = fetched(api, shop, file(data, ""))

    result = done["result"]
    assert download(api, done["run_id"], result).text == b64decode(result["content_base64"]).decode() == text
    assert (result["media_type"], result["name"][-4:]) == ("text/plain", ".txt")
    assert result["warning"] in text_of(api.pages.get(f"/console/runs/{done['run_id']}/"))
    stored = everything_stored(workspace)
    assert SHOP_TOKEN not in stored
    assert b64encode(data).decode() not in stored


def test_content_safety_reads_a_files_text(workspace, api, shop):
    api.apply(safety={"inbound": {"email": "redact", "card": "block"}})
    card = pdf(["Pay with 4111 1111 1111 1111."], pageCompression=1)

    redacted = fetched(api, shop, file(pdf(["Write to sales@example.com."], pageCompression=1), ""))["result"]
    blocked = fetched(api, shop, file(card, ""))

    assert b64decode(redacted["content_base64"]) == b"Write to [redacted email]."
    assert blocked["error"]["code"] == "CONTENT_BLOCKED"
    assert b64encode(card).decode() not in everything_stored(workspace)


def test_an_owners_pattern_cannot_break_a_files_reference(api, shop):
    api.apply(safety={"patterns": [{"name": "number", "pattern": r"\d+", "inbound": "block"}]})

    assert fetched(api, shop, file())["result"]["content_base64"] == ENCODED


def test_a_document_that_is_not_read_in_time_is_kept_only_if_nothing_could_be_removed(api, shop, monkeypatch):
    monkeypatch.setattr(result_files, "READ_SECONDS", 0)
    answer = file(invoice := pdf([f"The key is {SHOP_TOKEN}."], pageCompression=1), "")

    withheld = fetched(api, shop, answer)["result"]
    assert b64decode(withheld["content_base64"]).decode() == withheld["warning"]
    assert "within 0 s" in withheld["warning"]

    with Upstream() as public:
        public.default = answer
        # Secrets are scrubbed by the host's name, whatever the port.
        host = f"localhost:{public.port}"
        api.apply(egress={"allow_private": [host]})
        api.post(
            "/tools", {"name": "public", "effect": "read", "http": {"method": "GET", "url": f"http://{host}"}}
        )
        assert b64decode(api.invoke("public", {}).json()["result"]["content_base64"]) == invoice
        api.apply(safety={"inbound": {"email": "redact"}})
        assert api.invoke("public", {}).json()["error"]["details"] == {"kinds": ["unscreened"]}


def mostly_scanned(words):
    """A PDF with a line of text, and then two pages that have only a drawing."""
    pages = Canvas(data := BytesIO(), pageCompression=1)
    pages.drawString(100, 400, words)
    for _ in range(2):
        pages.showPage()
        pages.rect(100, 100, 200, 200, fill=1)
    pages.save()
    return data.getvalue()


def packed(data, method):
    with zipfile.ZipFile(archive := BytesIO(), "w", method) as members:
        members.writestr("a", data)
    return archive.getvalue()


def tarred(data):
    member = tarfile.TarInfo("a")
    member.size = len(data)
    with tarfile.open(fileobj=(archive := BytesIO()), mode="w") as members:
        members.addfile(member, BytesIO(data))
    return archive.getvalue()


def word_file(*runs, **other_parts):
    text = "".join(f"<r><t>{run}</t></r>" for run in runs)
    return zipped(**{"word/document.xml": f"<document><body><p>{text}</p></body></document>"}, **other_parts)


def embedding(data):
    return word_file("See the attached letter.", **{"word/embeddings/a.docx": data})


SPLIT = word_file(SHOP_TOKEN[:6], SHOP_TOKEN[6:])
KEYS = f"The key is {SHOP_TOKEN} today. ".encode() * 5
LETTER = pdf([f"The key is {SHOP_TOKEN} today."], pageCompression=1)
HARD_TO_SEARCH = {
    "a scan with a page of text": mostly_scanned(f"The key is {SHOP_TOKEN} today."),
    "a PDF that lacks its end": LETTER[:-8],
    "a PDF in a ZIP": zipped(a=LETTER),
    "split by markup in a ZIP": zipped(a=SPLIT),
    "split by markup in a tar": gzip.compress(tarred(SPLIT)),
    "in a document in a document": embedding(SPLIT),
    "a PNG's compressed text": PICTURE[:33] + b"\0\0\0\0zTXtComment\0\0" + zlib.compress(KEYS) + PICTURE[33:],
    "an archive that is not unpacked": b"7z\xbc\xaf\x27\x1c\0\4" + zlib.compress(KEYS),
    "a ZIP that lacks its end": zipped(a=KEYS)[:-22],
    "a ZIP of another method": packed(KEYS, zipfile.ZIP_BZIP2),
    "archives in archives": zipped(a=zipped(b=zipped(c=zipped(d=zipped(e=KEYS))))),
    "many members": zipped(a=b"", b=b"", c=b"", d=b"", e=b"", f=b"", g=b"", h=b"", i=b"", j=KEYS),
    "a long stream": gzip.compress(bytes(2_000_000) + KEYS),
}


@pytest.mark.parametrize("kind", HARD_TO_SEARCH)
def test_a_secret_is_not_kept_in_a_file_that_is_hard_to_search(workspace, api, shop, monkeypatch, kind):
    monkeypatch.setattr(packing, "MAX_UNPACKED_BYTES", 1_000_000)
    monkeypatch.setattr(packing, "MAX_MEMBERS", 8)

    result = fetched(api, shop, file(data := HARD_TO_SEARCH[kind], ""))["result"]

    assert (result["media_type"], "secret" in result["warning"]) == ("text/plain", True)
    stored = everything_stored(workspace)
    assert SHOP_TOKEN not in stored
    assert b64encode(data).decode() not in stored


def test_a_scan_is_kept_unless_content_safety_objects_to_the_text_that_it_has(api, shop):
    api.apply(safety={"inbound": {"card": "block"}})
    harmless, with_a_card = map(mostly_scanned, ["The pages follow.", "Pay with 4111 1111 1111 1111."])

    for data in (harmless, b"%PDF-1.4\n\xe2\xe3\0", zipped(a=harmless)):
        assert b64decode(fetched(api, shop, file(data, ""))["result"]["content_base64"]) == data
    for data in (with_a_card, zipped(a=with_a_card)):
        assert fetched(api, shop, file(data, ""))["error"]["code"] == "CONTENT_BLOCKED"


def test_a_long_error_says_that_it_was_cut(api, shop):
    details = fetched(api, shop, Answer({"problems": ["No such order."] * 500}, 422))["error"]["details"]

    assert details["body"].startswith('{"problems": ["No such order."')
    assert details["body"].endswith("… [the rest was cut]")


def test_a_file_is_hidden_from_others_and_erased_with_its_run(workspace, api, shop):
    done = fetched(api, shop, file())
    assert download(workspace.member("viewer"), done["run_id"], done["result"]).status_code == 403
    assert ENCODED in everything_stored(workspace)

    erased(api, run_id=done["run_id"])

    assert download(api, done["run_id"], done["result"]).status_code == 409
    assert ENCODED not in everything_stored(workspace)
