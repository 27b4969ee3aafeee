"""Host names and `host:port` patterns, in one spelling, for egress lists and for secrets' bindings."""

import re
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address

import idna

Address = IPv4Address | IPv6Address

_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
# Resolvers read 2130706433, 0x7f.1 and 127.1 as addresses. No real name ends in a number.
_ENDS_IN_A_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)$")
_PATTERN = re.compile(r"(?P<wildcard>\*\.)?(?P<host>\[[^\]]+\]|[^:/@\s]+)(?::(?P<port>[0-9]{1,5}))?")


def as_address(host: str) -> Address | None:
    return None if "%" in host or len(host) > 64 else _address(host)


@lru_cache(maxsize=1024)
def _address(host: str) -> Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def normalise_host(host: str) -> str:
    """Lower-case ASCII, with no final dot and no brackets. Raises ValueError for what is not a host."""
    if (address := as_address(host.removeprefix("[").removesuffix("]"))) is not None:
        return str(address)
    name = (host if host.isascii() else idna.encode(host, uts46=True).decode()).lower().removesuffix(".")
    if len(name) > 253 or not _NAME.fullmatch(name) or _ENDS_IN_A_NUMBER.search(name):
        raise ValueError(host)
    return name


def join_host(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


@dataclass(frozen=True)
class HostPattern:
    """`host`, on any port, or `host:port`. With `*.` in front it covers subdomains only."""

    host: str
    port: int | None = None
    wildcard: bool = False

    @classmethod
    @lru_cache(maxsize=1024)
    def parse(cls, text: str) -> "HostPattern":
        if as_address(text) is not None:
            return cls(normalise_host(text))
        if (match := _PATTERN.fullmatch(text)) is None:
            raise ValueError(text)
        pattern = cls(normalise_host(match["host"]), int(match["port"] or 0) or None, bool(match["wildcard"]))
        if match["port"] and not 0 < int(match["port"]) < 65536:
            raise ValueError(text)
        if pattern.wildcard and as_address(pattern.host):
            raise ValueError(text)
        return pattern

    def matches(self, host: str, port: int) -> bool:
        named = host.endswith(f".{self.host}") if self.wildcard else host == self.host
        return named and self.port in (None, port)

    def __str__(self) -> str:
        return ("*." if self.wildcard else "") + join_host(self.host, self.port)
