"""Decides which IP addresses may be connected to. No I/O.

The table is our own because `ipaddress.is_global` passes several ranges that reach private machines.
"""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

from apps.core.http.hosts import Address
from apps.egress.verdicts import Verdict

Network = IPv4Network | IPv6Network

_FORBIDDEN = [
    ip_network(network)
    for network in (
        "0.0.0.0/8",
        "169.254.0.0/16",  # Link-local, where most clouds keep their metadata service.
        "100.100.100.200/32",  # Alibaba Cloud's metadata service.
        "168.63.129.16/32",  # Azure's platform address.
        "192.0.0.0/24",  # Protocol assignments, and Oracle Cloud's older metadata service.
        "224.0.0.0/3",  # Multicast, reserved and broadcast.
        "::/128",
        "2001::/32",  # Teredo, which hides an IPv4 address.
        "fd00:ec2::254/128",  # AWS's metadata service.
        "fd20:ce::254/128",  # Google Cloud's.
        "fe80::/10",
        "ff00::/8",
    )
]
_PRIVATE = [
    ip_network(network)
    for network in (
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        "172.16.0.0/12",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "2001::/23",
        "2001:db8::/32",
        "3fff::/20",
    )
]
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# Mapped, translated, IPv4-compatible and NAT64 addresses: the last 32 bits are the real destination.
_CARRY_IPV4 = [
    IPv6Network(network) for network in ("::ffff:0:0/96", "::ffff:0:0:0/96", "::/96", "64:ff9b::/96")
]
_LOCAL_NAT64 = IPv6Network("64:ff9b:1::/48")


def unwrap(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if it stands for one."""
    if isinstance(address, IPv4Address) or int(address) <= 1:
        return address
    if any(address in network for network in _CARRY_IPV4):
        return _low_bits(address)
    return address.sixtofour or address


def judge_address(address: Address, *, private_allowed: bool, networks: Sequence[Network]) -> Verdict:
    real = unwrap(address)
    reached = _low_bits(real) if isinstance(real, IPv6Address) and real in _LOCAL_NAT64 else real
    if any(reached in network for network in _FORBIDDEN):
        return Verdict.FORBIDDEN_ADDRESS
    if (real.version == 4 or real in _GLOBAL_UNICAST) and not any(real in network for network in _PRIVATE):
        return Verdict.ALLOWED
    if not private_allowed:
        return Verdict.PRIVATE
    return (
        Verdict.ALLOWED_PRIVATE if any(real in network for network in networks) else Verdict.OUTSIDE_NETWORKS
    )


def _low_bits(address: IPv6Address) -> IPv4Address:
    return IPv4Address(int(address) & 0xFFFFFFFF)
