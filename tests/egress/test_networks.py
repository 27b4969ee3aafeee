"""A private certificate authority, and the operator's forward proxy."""

import asyncio
import ssl

import pytest
import trustme

from apps.egress import proxy
from apps.egress.guard import check_url
from apps.egress.urls import destination_of
from apps.egress.verdicts import EgressDenied
from tests.egress.test_guard import POLICY, resolving_to
from tests.support import programs
from tests.support.dialects import use
from tests.support.network import eventually
from tests.support.upstream import Upstream

AUTHORITY = trustme.CA()


@pytest.fixture
def bundle(tmp_path):
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    return str(tmp_path / "ca.pem")


@pytest.fixture
def secure(api, shop, model):
    """Served over TLS as localhost, with the tool `secure` pointing at it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.issue_cert("localhost").configure_cert(context)
    with Upstream(tls=context) as upstream:
        upstream.url = f"https://localhost:{upstream.port}"
        api.apply(
            egress={"allow_private": [shop.host, model.host, upstream.host, f"localhost:{upstream.port}"]},
            tools=[{"name": "secure", "http": {"url": upstream.url}}],
        )
        yield upstream


def test_a_private_authority_is_trusted_only_once_it_is_in_the_bundle(api, secure, bundle, settings):
    assert "SOIT_CA_BUNDLE" in api.invoke("secure").json()["error"]["message"]
    assert secure.received == []

    settings.SOIT_CA_BUNDLE = bundle

    assert api.invoke("secure").json()["status"] == "succeeded"


def test_a_trusted_certificate_for_another_name_is_refused(api, secure, bundle, settings):
    settings.SOIT_CA_BUNDLE = bundle
    api.patch("/tools/secure", {"http": {"url": f"https://{secure.host}"}})

    assert "another name" in api.invoke("secure").json()["error"]["message"]


@pytest.fixture
def proxy_log(tmp_path, settings, bundle):
    with programs.tinyproxy(tmp_path) as (host, log):
        settings.SOIT_PROXY_URL, settings.SOIT_CA_BUNDLE = f"http://user:secret@{host}", bundle
        yield log


@pytest.mark.proxy
def test_plain_and_tunnelled_calls_go_through_a_real_proxy(api, shop, secure, proxy_log):
    replies = [api.invoke("refund", {"order": "7"}).json(), api.invoke("secure").json()]

    assert [reply["status"] for reply in replies] == ["succeeded"] * 2
    eventually(lambda: f"CONNECT localhost:{secure.port}" in proxy_log.read_text())
    assert "tinyproxy" in shop.received[0].headers["Via"]
    assert (
        secure.received[0].headers["Proxy-Authorization"]
        is shop.received[0].headers["Proxy-Authorization"]
        is None
    )
    record = api.record(replies[1])
    assert record["steps"][0]["decisions"]["egress"]["via_proxy"] is True
    assert "user:secret" not in str(record)


@pytest.mark.proxy
@pytest.mark.parametrize("kind", ["openai", "anthropic", "gemini", "azure"])
def test_each_provider_uses_the_proxy_and_the_bundle(api, secure, proxy_log, kind):
    use(api, secure, kind)
    api.patch("/providers/local", {"credential": None})

    assert api.run()["output"] == "Done."
    eventually(lambda: f"CONNECT localhost:{secure.port}" in proxy_log.read_text())


@pytest.mark.proxy
def test_a_write_that_the_proxy_turns_away_has_failed_and_is_not_in_doubt(api, secure, proxy_log, settings):
    settings.SOIT_PROXY_URL = settings.SOIT_PROXY_URL.replace("secret", "wrong")

    assert "The proxy would not connect" in api.invoke("secure").json()["error"]["message"]
    assert secure.received == []


@pytest.mark.proxy
def test_a_host_can_go_around_the_proxy(api, shop, proxy_log, settings):
    settings.SOIT_NO_PROXY = ["127.0.0.0/8"]

    api.invoke("refund", {"order": "7"})

    assert shop.received[0].headers["Via"] is None


def test_behind_a_proxy_the_lists_still_apply_and_names_are_left_to_it(settings):
    settings.SOIT_PROXY_URL = "http://proxy.example:3128"

    assert asyncio.run(check_url("https://api.example.com", POLICY, resolving_to())).via_proxy
    for url in ("https://other.example", "https://old.shop.example"):
        with pytest.raises(EgressDenied):
            asyncio.run(check_url(url, POLICY, resolving_to()))


@pytest.mark.parametrize(
    ("entry", "goes_around"),
    [
        ("corp.example", True),
        (".corp.example", True),
        ("*", True),
        ("a.corp.example:443", True),
        ("a.corp.example:80", False),
        ("orp.example", False),
        ("10.0.0.0/8", False),
    ],
)
def test_no_proxy_entries(settings, entry, goes_around):
    settings.SOIT_PROXY_URL, settings.SOIT_NO_PROXY = "http://proxy.example", [entry]

    assert proxy.carries(destination_of("https://a.corp.example")) is not goes_around
