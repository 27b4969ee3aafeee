"""Checks a URL: its host against the egress lists, then every address that the host resolves to."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from ipaddress import ip_address

from django.conf import settings

from apps.core.http.hosts import Address, as_address
from apps.egress import proxy
from apps.egress.addresses import judge_address
from apps.egress.policy import EgressPolicy
from apps.egress.urls import Destination, destination_of
from apps.egress.verdicts import EgressDenied, Verdict

Resolver = Callable[[str], Awaitable[list[Address]]]

LOOKUP_SECONDS = 5


@dataclass(frozen=True)
class Route:
    """Permission to reach one destination, at exactly these addresses."""

    destination: Destination
    addresses: tuple[Address, ...]
    verdict: Verdict
    #: The operator's proxy connects instead, and is responsible for checking what a name resolves to.
    via_proxy: bool = False

    def require(self, url: object) -> None:
        if (destination := destination_of(str(url))) != self.destination:
            raise EgressDenied(Verdict.NOT_LISTED, str(destination))


async def resolve(host: str) -> list[Address]:
    answers = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [ip_address(answer[4][0]) for answer in answers]


async def check_url(url: str, policy: EgressPolicy, resolver: Resolver = resolve) -> Route:
    destination = destination_of(url)
    # The lists come first, so that a name which is not allowed is not even looked up.
    if not (listed := policy.judge_host(destination)).allows:
        raise EgressDenied(listed, str(destination), destination.port)
    via_proxy = proxy.carries(destination)
    is_the_proxys_to_resolve = via_proxy and as_address(destination.host) is None
    addresses = () if is_the_proxys_to_resolve else await _addresses(destination, resolver)
    if not (verdict := judge(destination, addresses, policy)).allows:
        raise EgressDenied(verdict, str(destination), destination.port)
    return Route(destination, addresses, listed, via_proxy)


def judge(destination: Destination, addresses: Iterable[Address], policy: EgressPolicy) -> Verdict:
    listed = policy.judge_host(destination)
    for address in addresses if listed.allows else ():
        verdict = judge_address(
            address,
            private_allowed=listed is Verdict.ALLOWED_PRIVATE,
            networks=settings.SOIT_PRIVATE_NETWORKS,
        )
        if policy.blocks_address(address, destination.port):
            return Verdict.BLOCKED
        if not verdict.allows:
            return verdict
    return listed


async def _addresses(destination: Destination, resolver: Resolver) -> tuple[Address, ...]:
    if (literal := as_address(destination.host)) is not None:
        return (literal,)
    try:
        async with asyncio.timeout(LOOKUP_SECONDS):
            addresses = tuple(dict.fromkeys(await resolver(destination.host)))
    except (OSError, ValueError):
        addresses = ()
    if not addresses:
        raise EgressDenied(Verdict.UNRESOLVED, str(destination))
    return addresses
