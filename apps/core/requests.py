"""The request being served, for errors, audit events, sign-ins and runs."""

import re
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
#: Of the trace that the caller says this request belongs to.
trace_id: ContextVar[str] = ContextVar("trace_id", default="")

_TRACEPARENT = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})-(?!0{32})(?P<trace>[0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
    r"(?P<more>-.*)?"
)


def trace_in(traceparent: str) -> str:
    """Empty for a header that is not valid, which W3C Trace Context says to ignore."""
    match = _TRACEPARENT.fullmatch(traceparent.strip())
    return match["trace"] if match and not (match["version"] == "00" and match["more"]) else ""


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
