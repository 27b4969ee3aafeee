"""Test connection, for providers and MCP servers."""

import re
import socket
import ssl
from html import unescape

import pytest
import trustme

from apps.ports import probes
from tests.support.furniture import MODEL_KEY
from tests.support.mcp import Scripted, allow
from tests.support.storage import everything_stored
from tests.support.upstream import DROP, Answer, Upstream

MODELS = Answer({"data": [{"id": "fast-1"}, {"id": f"echo {MODEL_KEY}"}]})


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Stands in for DNS: one name is loopback's, and no other is known."""
    look_up = socket.getaddrinfo

    def answer(host, *rest, **options):
        if host not in ("127.0.0.1", "inside.test"):
            raise socket.gaierror
        return look_up("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", answer)


def point(api, kind, url, secret=None):
    """Returns the route that tests it."""
    if kind == "providers":
        fields = {
            "kind": "openai_compatible",
            "base_url": url,
            "credential": secret and {"secret_id": secret},
        }
    else:
        fields = {"url": url, "auth": secret and {"type": "bearer", "secret_id": secret}}
    api.ok("PUT", f"/{kind}/tried", {"name": "tried", **fields})
    return f"/{kind}/tried/test"


def test_each_failure_is_named_and_the_secret_stays_where_it_belongs(
    workspace, api, model, shop, monkeypatch
):
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    with Upstream(tls) as untrusted, Upstream() as unlisted, Upstream() as blocked, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = f"127.0.0.1:{closed.getsockname()[1]}"
        private = [model.host, shop.host, untrusted.host, nobody]
        lists = {"allow": ["nowhere.test", "inside.test"], "allow_private": private, "block": [blocked.host]}
        api.apply(egress=lists)
        api.post("/secrets", {"name": "two-lines", "value": "one\ntwo", "hosts": [model.host]})
        api.post("/providers", {"name": "tried", "kind": "openai_compatible", "base_url": unlisted.url})
        api.post("/mcp-servers", {"name": "tried", "url": unlisted.url})
        echo = {"error": f"{MODEL_KEY} is wrong"}
        table = [
            ("host_not_allowed", unlisted.url, None, None),
            ("host_blocked", blocked.url, None, None),
            ("dns", f"http://nowhere.test:{shop.port}", None, None),
            ("private_address", f"http://inside.test:{shop.port}", None, None),
            ("secret_not_bound", shop.url, "model-key", None),
            ("secret_unusable", model.url, "two-lines", None),
            ("no_connection", f"http://{nobody}", None, None),
            ("tls", untrusted.url, None, None),
            ("secret_missing", model.url, None, Answer(status=401)),
            ("unauthorized", model.url, "model-key", Answer(echo, 403)),
            ("wrong_url", model.url, "model-key", Answer(echo, 404)),
            ("wrong_url", model.url, "model-key", Answer(status=302, headers={"Location": shop.url})),
            ("wrong_protocol", model.url, "model-key", Answer(f"<html>{MODEL_KEY}</html>")),
            (
                "wrong_protocol",
                model.url,
                "model-key",
                Answer("not gzip", headers={"Content-Encoding": "gzip"}),
            ),
            ("wrong_protocol", model.url, "model-key", DROP),
            ("unavailable", model.url, "model-key", Answer(echo, 503)),
            ("timeout", model.url, "model-key", lambda request: model.release.wait(30) and DROP),
        ]
        found = []
        for reason, url, secret, answer in table:
            monkeypatch.setattr(probes, "TIMEOUT_SECONDS", 0.2 if reason == "timeout" else 15)
            model.default = answer
            found += [api.post(point(api, kind, url, secret)) for kind in ("providers", "mcp-servers")]

        assert [one["reason"] for one in found] == [reason for reason, *_ in table for _ in range(2)]
        assert not any(one["ok"] for one in found)
        assert shop.received == unlisted.received == blocked.received == untrusted.received == []
    assert MODEL_KEY not in str(found) + str(everything_stored(workspace))
    events = api.all("/audit-events?action=provider.tested")
    assert [(one["outcome"], one["details"]["reason"]) for one in reversed(events)] == [
        ("failed", reason) for reason, *_ in table
    ]


def test_each_kind_of_provider_is_asked_for_its_models_and_nothing_is_spent(api, model):
    kinds = {
        "openai": ("/v1", "/v1/models", "Authorization", MODELS),
        "anthropic": ("", "/v1/models?limit=1000", "x-api-key", MODELS),
        "azure": ("", "/openai/models?api-version=2025-04-01-preview", "api-key", MODELS),
        "gemini": (
            "",
            "/v1beta/models?pageSize=1000",
            "x-goog-api-key",
            Answer({"models": [{"name": "models/fast-1"}]}),
        ),
    }
    for kind, (base, path, header, answer) in kinds.items():
        api.patch("/providers/local", {"kind": kind, "base_url": model.url + base})
        model.will(answer)

        found, request = api.post("/providers/local/test"), model.received[-1]

        assert (found["ok"], found["offered"][-1], MODEL_KEY in str(found)) == (True, "fast-1", False)
        assert (request.method, request.path, MODEL_KEY in request.headers[header]) == ("GET", path, True)
    assert api.all("/runs") == []


def test_a_test_of_a_server_pins_and_calls_nothing(api):
    with Scripted() as crm:
        api.post("/mcp-servers", {"name": "crm", "url": crm.endpoint})
        allow(api, crm.host)

        found = api.post("/mcp-servers/crm/test")

    assert (found["reason"], found["offered"]) == ("ok", ["change", "look"])
    assert (api.get("/mcp-servers/crm")["pinned"], crm.calls) == ([], [])


def test_the_page_links_to_the_lists_and_a_link_alone_changes_nothing(api, model):
    api.apply(egress={"allow_private": []})
    home = f"/admin/llm/provider/{api.get('/providers/local')['id']}"

    page = api.pages.post(f"{home}/test/").text
    link = unescape(re.search(rf'href="([^"]+)">Allow {model.host}<', page)[1])

    assert f"<code>{model.host}</code> has been added under Private hosts" in api.pages.get(link).text
    assert api.get("/egress")["allow_private"] == []
    assert api.pages.post(link, allow_private=model.host).headers["Location"] == f"{home}/change/"
    elsewhere = api.pages.post("/admin/egress/workspacelists/?next=//elsewhere.example/admin/")
    assert elsewhere.headers["Location"] == "/admin/egress/workspacelists/"
    api.patch("/providers/local", {"base_url": "https://inside.test/v1"})
    assert "workspacelists/?allow=inside.test&amp;" in api.pages.get(f"{home}/change/").text


def test_a_key_given_with_a_provider_becomes_a_secret_for_its_host_alone(api, model):
    def add(**fields):
        return api.pages.post("/admin/llm/provider/add/", name="model", new_key="sk-typed-in", **fields)

    mistaken = add(kind="azure", base_url=model.url, api_version="soon")
    add(kind="openai", base_url=model.url)

    assert (mistaken.status_code, "sk-typed-in" in mistaken.text) == (200, False)
    assert "Enter it again." in mistaken.text
    assert api.get("/providers/model")["credential"] == {"secret_id": "model-key-2"}
    assert {one["name"]: one["hosts"] for one in api.all("/secrets")}["model-key-2"] == [model.host]
    assert len(api.all("/secrets")) == 3
