"""The request being served, for errors, audit events, sign-ins and runs."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address


@dataclass(frozen=True)
class Client:
    address: str = ""
    user_agent: str = ""


NO_CLIENT = Client()

request_id: ContextVar[str] = ContextVar("request_id", default="")
client: ContextVar[Client] = ContextVar("client", default=NO_CLIENT)


def client_address(peer: str, forwarded_for: str, proxies: Sequence[IPv4Network | IPv6Network]) -> str:
    """The nearest hop that is not a trusted proxy. Anything further left is the client's own claim."""
    address = _parse(peer)
    for hop in reversed(forwarded_for.split(",")):
        if address is None or not any(address in network for network in proxies):
            break
        if (earlier := _parse(hop)) is None:
            break
        address = earlier
    return str(address or "")


def _parse(hop: str) -> IPv4Address | IPv6Address | None:
    hop = hop.strip()
    # Some proxies add the client's port.
    if hop.startswith("[") or hop.count(":") == 1:
        hop = hop[1:].partition("]")[0] if hop.startswith("[") else hop.partition(":")[0]
    try:
        address = ip_address(hop.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
