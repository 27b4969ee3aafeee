"""No caller of egress can read a secret in a reply, however it reads."""

import base64
import gzip
import re
import socket
import sys
import threading
from contextlib import suppress
from email.message import EmailMessage
from ipaddress import ip_address
from pathlib import Path

import httpx
import pytest

from apps.core import loop
from apps.egress import client as egress
from apps.egress import replies
from apps.egress.client import Progress, open_client
from apps.egress.guard import Route
from apps.egress.urls import destination_of
from apps.egress.verdicts import Verdict
from tests.support import mcp
from tests.support.furniture import SHOP_TOKEN
from tests.support.knowledge import Base, pdf
from tests.support.network import eventually
from tests.support.oauth import CLIENT_SECRET, Authorizer, Guarded
from tests.support.storage import everything_stored
from tests.support.upstream import Answer

APPS = Path(__file__).parents[2] / "apps"
#: Enough of the token to show that it got through, in any form that keeps its letters together.
TRACE = SHOP_TOKEN[:9]


def modules_with(pattern):
    return {
        str(file.relative_to(APPS)) for file in APPS.rglob("*.py") if re.search(pattern, file.read_text())
    }


def read_from(workspace, url, read, *, fresh):
    """As a new caller would, which knows nothing of secrets."""

    async def ask():
        route = Route(destination_of(url), (ip_address("127.0.0.1"),), Verdict.ALLOWED_PRIVATE)
        async with open_client(route, Progress(), fresh=fresh) as client:
            return await read(client, url)

    with workspace.scope():
        return loop.run(ask())


def streaming(read):
    async def ask(client, url):
        async with client.stream("GET", url) as response:
            return response.headers.raw, await read(response)

    return ask


async def gathered(pieces):
    return [piece async for piece in pieces]


async def as_a_function_tool(client, url):
    response = await client.for_others().get(url)
    return response.headers.raw, response.text


READERS = {
    "parsed": streaming(replies.parsed),
    "text": streaming(replies.text_or_bytes),
    "bytes": streaming(replies.bytes_of),
    "events": streaming(lambda response: gathered(replies.Events(response).each())),
    "httpx's whole body": streaming(lambda response: response.aread()),
    "httpx's raw pieces": streaming(lambda response: gathered(response.aiter_raw())),
    "httpx's client": as_a_function_tool,
}


@pytest.mark.parametrize("fresh", [True, False])
def test_every_way_of_reading_a_reply_is_scrubbed(workspace, shop, fresh):
    body = f'data: {{"said": "{SHOP_TOKEN}"}}\n\n'.encode()
    headers = {"Content-Type": "text/plain", "X-Echo": f"Bearer {SHOP_TOKEN}"}

    for name, read in READERS.items():
        shop.will(
            Answer(iter([body[:20], body[20:]]), headers=headers),
            Answer(gzip.compress(body), 500, {**headers, "Content-Encoding": "gzip"}),
        )
        for _ in range(2):
            seen = repr(read_from(workspace, shop.url, read, fresh=fresh))
            assert (TRACE in seen, seen.count("[secret]")) == (False, 2), name


@pytest.mark.parametrize(
    "line", ["{} is no status line", "HTTP/1.1 200 OK\r\nNo header {}", "HTTP/1.1 401 {}"]
)
def test_a_status_line_or_an_error_that_quotes_the_reply_is_scrubbed(workspace, line):
    async def read(client, url):
        with pytest.raises(httpx.HTTPError) as caught:
            (await client.for_others().get(url)).raise_for_status()
        return str(caught.value)

    def serve():
        with listener.accept()[0] as connection, suppress(OSError):
            connection.recv(65536)
            connection.sendall(f"{line.format(SHOP_TOKEN)}\r\n\r\n".encode())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        said = read_from(workspace, f"http://127.0.0.1:{listener.getsockname()[1]}", read, fresh=True)

    assert (TRACE in said, "[secret]" in said) == (False, True)


def call_a_tool(api, shop, model):
    shop.will(Answer({"said": SHOP_TOKEN}))
    return api.invoke("lookup", {"order": "7"}).json()


def try_a_provider(api, shop, model):
    model.will(Answer({"data": [{"id": SHOP_TOKEN}]}))
    return api.post("/providers/local/test")


def sign_in_to_a_cloud(api, shop, model):
    auth = {"tenant_id": "acme", "client_id": "soit", "token_url": f"{shop.url}/token"}
    api.post("/secrets", {"name": "client", "value": CLIENT_SECRET, "hosts": [shop.host, model.host]})
    api.patch("/providers/local", {"kind": "azure", "auth": auth, "credential": {"secret_id": "client"}})
    shop.default = Answer({"error": SHOP_TOKEN}, 400)
    return api.run()


def ask_the_classifier(api, shop, model):
    api.apply(safety={"classifier": {"url": shop.url, "directions": ["outbound"]}})
    shop.default = Answer({"flagged": False, "why": SHOP_TOKEN})
    return api.run()


def send_a_webhook(api, shop, model):
    shop.default = Answer(SHOP_TOKEN, headers={"X-Echo": SHOP_TOKEN})
    api.post("/webhooks", {"name": "chat", "url": shop.url, "format": "slack"})
    delivery = api.post("/webhooks/chat/test")
    eventually(lambda: shop.received)
    return delivery


def try_a_siem(api, shop, model):
    shop.default = Answer(SHOP_TOKEN, status=400)
    api.post("/siem-streams", {"name": "siem", "url": shop.url})
    return api.post("/siem-streams/siem/test")


def list_a_servers_tools(api, shop, model):
    with mcp.Scripted() as server:
        server.tools = [mcp.tool("look", description=SHOP_TOKEN)]
        return mcp.install(api, server), api.all("/tools")


def get_a_token(api, shop, model):
    with Authorizer() as authorizer, Guarded(authorizer) as server:
        mcp.allow(api, authorizer.host)
        api.post("/secrets", {"name": "client", "value": CLIENT_SECRET, "hosts": [authorizer.host]})
        server.metadata["scopes_supported"].append(SHOP_TOKEN)
        return mcp.install(api, server, auth={"type": "oauth2", "client_id": "soit", "secret_id": "client"})


#: Each module that opens a client, and what makes it get an answer that has a secret.
CALLERS = {
    "ports/attempts.py": call_a_tool,
    "llm/auth/exchange.py": sign_in_to_a_cloud,
    "llm/connection_test.py": try_a_provider,
    "policy/classifier.py": ask_the_classifier,
    "notifications/webhooks.py": send_a_webhook,
    "oversight/siem/receivers.py": try_a_siem,
    "tools/mcp/tool_list.py": list_a_servers_tools,
    "tools/oauth/fetch.py": get_a_token,
}


def test_only_the_known_callers_open_a_client_and_none_goes_round_it():
    assert modules_with(r"egress\.client import [^\n]*\bopen_client|egress import [^\n]*\bclient\b") == set(
        CALLERS
    )
    assert modules_with(r"\b(RouteTransport|KeepAliveTransport)\b|\.unscrubbed\(") == {
        "egress/client.py",
        "egress/keepalive.py",
        "egress/replies.py",
    }
    assert modules_with(
        r"httpx\.(\w*Client|\w*HTTPTransport|get|post|request|stream)\(|urlopen|requests\.Session\("
    ) == {
        "egress/client.py",
        # Its clients refuse every request.
        "llm/upstream/litellm_loader.py",
        # Its client calls SOIT's own application, in the same process.
        "demo/history.py",
        # These reach only the operator's own servers.
        "secrets/vault.py",
        "console/identity_provider.py",
    }


@pytest.mark.parametrize("caller", CALLERS)
def test_each_caller_gets_replies_without_any_secret_of_the_host(
    workspace, api, shop, model, monkeypatch, caller
):
    scrubbed, make = [], egress.Client.__init__

    def noting(client, transport, progress, scrubber):
        frame = sys._getframe()
        while frame and not frame.f_code.co_filename.endswith(caller):
            frame = frame.f_back
        if frame:
            scrubbed.append(scrubber.text(SHOP_TOKEN))
        make(client, transport, progress, scrubber)

    monkeypatch.setattr(egress.Client, "__init__", noting)

    shown = CALLERS[caller](api, shop, model)

    assert set(scrubbed) == {"[secret]"}
    assert TRACE not in repr(shown) + everything_stored(workspace)


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (base64.encodebytes(f"{'x' * 50}{SHOP_TOKEN}".encode()), "text/plain"),
        (f"It is {SHOP_TOKEN}".encode("utf-16"), "text/plain"),
        (f"It is {SHOP_TOKEN}".encode("utf-16-be"), "text/plain; charset=utf-16-be"),
    ],
    ids=["wrapped base64", "UTF-16 that is not declared", "UTF-16"],
)
def test_a_tools_answer_is_scrubbed_in_any_encoding(api, shop, body, content_type):
    shop.will(Answer(body, headers={"Content-Type": content_type}))

    assert "[secret]" in api.invoke("lookup", {"order": "7"}).json()["result"].replace("\0", "")


def test_a_wrong_charset_does_not_disguise_a_secret(api, shop):
    shop.will(Answer(f"It is {SHOP_TOKEN}", headers={"Content-Type": "text/plain; charset=utf-16-le"}))

    result = api.invoke("lookup", {"order": "7"}).json()["result"]

    assert result.strip() == "It is [secret]"


@pytest.mark.parametrize(
    ("name", "body", "is_replaced"),
    [
        ("page.html", f"<html><p>The key is {SHOP_TOKEN} today.</p></html>".encode(), False),
        ("wide.txt", f"The key is {SHOP_TOKEN} today.".encode("utf-16"), False),
        ("marked.html", f"<p>The key is {SHOP_TOKEN[:4]}<b>{SHOP_TOKEN[4:]}</b> today.</p>".encode(), True),
        ("packed.pdf", pdf([f"The key is {SHOP_TOKEN} today."], pageCompression=1), True),
    ],
    ids=["a page", "UTF-16", "split by markup", "a compressed PDF"],
)
def test_a_fetched_document_is_scrubbed_as_a_tools_answer_is(api, shop, name, body, is_replaced):
    base = Base.create(api)
    shop.will(Answer(status=302, headers={"Location": f"/files/{name}"}), Answer(body))

    document = base.fetch(f"{shop.url}/{name}")

    file = api.send("GET", f"{base.path}/documents/{document['id']}/file").raise_for_status().content
    assert (base.text(document).strip(), base.found("key")) == (
        "The key is [secret] today.",
        ["The key is [secret] today."],
    )
    assert b"The key is [secret]" in file.replace(b"\0", b"")
    assert any("held a secret" in warning for warning in document["warnings"]) is is_replaced


def test_a_fetched_mail_keeps_no_secret_in_its_warnings_or_in_what_was_left_out(api, shop):
    base, mail = Base.create(api), EmailMessage()
    mail.set_content(f"Before {'Zz9' * 200} after")
    # Split over two encoded words, the secret is not in the file's bytes.
    mail.add_attachment(b"\x89PNG", "image", "png", filename="NAME")
    name = f"=?utf-8?q?{SHOP_TOKEN[:8]}?= =?utf-8?q?{SHOP_TOKEN[8:].replace('=', '=3D')}?=".encode()
    shop.will(Answer(bytes(mail).replace(b"NAME", name)))

    document = base.fetch(f"{shop.url}/a.eml")

    assert api.send("GET", f"{base.path}/documents/{document['id']}/file").content == b"Before after"
    assert ("The file '[secret]'" in str(document["warnings"]), SHOP_TOKEN in str(document)) == (True, False)


def test_a_fetched_file_with_no_secret_is_kept_byte_for_byte(api, shop):
    base, body = Base.create(api), pdf(["The shop is open."])
    shop.will(Answer(body))

    document = base.fetch(f"{shop.url}/open.pdf")

    assert api.send("GET", f"{base.path}/documents/{document['id']}/file").content == body
