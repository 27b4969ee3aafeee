"""The guard, with a resolver and a dialler of the test's own. Nothing here opens a socket."""

import asyncio
import ssl
from ipaddress import ip_address, ip_network

import httpcore
import httpx
import pytest

from apps.egress.addresses import judge_address
from apps.egress.client import RouteTransport
from apps.egress.guard import check_url
from apps.egress.keepalive import KeepAliveTransport
from apps.egress.models import WorkspaceLists
from apps.egress.policy import EgressPolicy
from apps.egress.urls import urls_among
from apps.egress.verdicts import EgressDenied, Verdict

PUBLIC = "93.184.216.34"
EVERYWHERE = [ip_network("0.0.0.0/0"), ip_network("::/0")]
POLICY = EgressPolicy.of(
    WorkspaceLists(
        allow=["api.example.com", "*.shop.example", "port.example:8443", "xn--bcher-kva.example"],
        allow_private=["inside.example:80"],
        block=["old.shop.example", "93.184.216.99"],
    )
)


def resolving_to(*addresses):
    async def resolver(host):
        if not addresses:
            raise OSError("no such name")
        return [ip_address(address) for address in addresses]

    return resolver


def verdict_of(url, *addresses):
    try:
        return asyncio.run(check_url(url, POLICY, resolving_to(*addresses))).verdict
    except EgressDenied as denial:
        return denial.verdict


@pytest.mark.parametrize(
    ("url", "verdict"),
    [
        ("https://api.example.com/x", Verdict.ALLOWED),
        ("HTTPS://API.Example.com./x", Verdict.ALLOWED),
        ("https://a.b.shop.example", Verdict.ALLOWED),
        ("https://bücher.example", Verdict.ALLOWED),
        ("https://port.example:8443", Verdict.ALLOWED),
        ("https://port.example", Verdict.NOT_LISTED),
        ("https://shop.example", Verdict.NOT_LISTED),
        ("https://evilshop.example", Verdict.NOT_LISTED),
        ("https://api.example.com.evil.example", Verdict.NOT_LISTED),
        ("https://evil.example/api.example.com", Verdict.NOT_LISTED),
        ("https://evil.example#@api.example.com", Verdict.NOT_LISTED),
        ("https://old.shop.example", Verdict.BLOCKED),
        ("https://api.example.com@evil.example", Verdict.USERINFO),
        ("https://me:pw@api.example.com", Verdict.USERINFO),
        ("https://evil.example\\.shop.example", Verdict.MALFORMED),
        ("https://api.example.com:99999", Verdict.MALFORMED),
        ("http://2130706433", Verdict.MALFORMED),
        ("http://0x7f.1", Verdict.MALFORMED),
        ("http:api.example.com", Verdict.MALFORMED),
        ("ftp://api.example.com", Verdict.SCHEME),
        ("file:///etc/passwd", Verdict.SCHEME),
    ],
)
def test_the_lists_judge_the_host(url, verdict):
    assert verdict_of(url, PUBLIC) is verdict


@pytest.mark.parametrize(
    ("url", "addresses", "verdict"),
    [
        ("https://api.example.com", [], Verdict.UNRESOLVED),
        ("https://api.example.com", [PUBLIC, "10.0.0.1"], Verdict.PRIVATE),
        ("https://api.example.com", ["127.0.0.1"], Verdict.PRIVATE),
        ("https://api.example.com", ["::ffff:93.184.216.99"], Verdict.BLOCKED),
        ("http://inside.example", ["127.0.0.1"], Verdict.ALLOWED_PRIVATE),
        ("http://inside.example", ["10.0.0.1"], Verdict.OUTSIDE_NETWORKS),
        ("http://inside.example", ["127.0.0.1", "169.254.1.1"], Verdict.FORBIDDEN_ADDRESS),
    ],
)
def test_every_resolved_address_is_checked(url, addresses, verdict):
    assert verdict_of(url, *addresses) is verdict


def test_a_name_that_is_not_listed_is_not_looked_up():
    assert verdict_of("https://data-in-the-name.evil.example") is Verdict.NOT_LISTED


@pytest.mark.parametrize(
    "address",
    [
        "10.1.2.3",
        "100.64.0.1",
        "172.16.0.1",
        "192.168.1.1",
        "::1",
        "fc00::1",
        "fec0::1",
        "::ffff:100.64.0.1",
        "::10.0.0.1",
        "64:ff9b::10.0.0.1",
        "2002:a00:1::",
    ],
)
def test_a_private_address_needs_listing_in_any_spelling(address):
    assert judge_address(ip_address(address), private_allowed=False, networks=EVERYWHERE) is Verdict.PRIVATE


@pytest.mark.parametrize(
    "address",
    [
        "169.254.169.254",
        "fe80::1",
        "::ffff:169.254.0.1",
        "64:ff9b::a9fe:1",
        "2002:a9fe:1::",
        "0.0.0.0",
        "::",
        "224.0.0.1",
        "fd00:ec2::254",
    ],
)
def test_link_local_and_reserved_addresses_can_never_be_allowed(address):
    assert (
        judge_address(ip_address(address), private_allowed=True, networks=EVERYWHERE)
        is Verdict.FORBIDDEN_ADDRESS
    )


class Dialler(httpcore.AsyncMockBackend):
    def __init__(self):
        super().__init__([b"HTTP/1.1 204 No Content\r\n\r\n"])
        self.dialled = []

    async def connect_tcp(self, host, port, *args, **kwargs):
        self.dialled.append((host, port))
        return await super().connect_tcp(host, port)


def test_the_address_that_was_checked_is_the_one_dialled_and_no_other_host_is():
    dialler = Dialler()

    async def attempt():
        route = await check_url("http://api.example.com", POLICY, resolving_to(PUBLIC))
        async with httpx.AsyncClient(transport=RouteTransport(route, dialler), trust_env=False) as client:
            await client.get("http://api.example.com/x")
            with pytest.raises(EgressDenied):
                await client.get("http://a.shop.example/x")

    asyncio.run(attempt())

    assert dialler.dialled == [(PUBLIC, 80)]


def test_a_kept_connection_is_dialled_to_the_checked_address_and_verifies_the_name():
    dialled = []

    async def refuse(protocol, address, port, **tls):
        dialled.append((address, port, tls["server_hostname"]))
        raise ConnectionRefusedError

    async def attempt():
        route = await check_url("https://api.example.com", POLICY, resolving_to(PUBLIC))
        transport = KeepAliveTransport(route, ssl.create_default_context, refuse)
        async with httpx.AsyncClient(transport=transport, trust_env=False) as client:
            with pytest.raises(httpx.ConnectError):
                await client.get("https://api.example.com/x")
            for other in (
                "https://a.shop.example/x",
                "http://api.example.com/x",
                "https://api.example.com:444/x",
            ):
                with pytest.raises(EgressDenied):
                    await client.get(other)

    asyncio.run(attempt())

    assert dialled == [(PUBLIC, 443, "api.example.com")]


@pytest.mark.parametrize(
    ("value", "mode", "found"),
    [
        ({"a": [{"b": "https://x.example/1"}]}, "check", {("arguments.a[0].b", "https://x.example/1")}),
        ({"https://x.example": 1}, "check", {("arguments", "https://x.example")}),
        (" \thttps://x.example", "check", {("arguments", "https://x.example")}),
        ("//x.example/a", "check", {("arguments", "https://x.example/a")}),
        ("See https://x.example.", "check", set()),
        ("See https://x.example.", "prose", {("arguments", "https://x.example")}),
        ("https://x.example", "ignore", set()),
        (["Note: call back", "12:30", "// a comment", "a@b.example"], "prose", set()),
    ],
)
def test_urls_are_found_among_arguments(value, mode, found):
    assert set(urls_among(value, mode)) == found
