"""The operator's forward proxy, and the hosts that go around it."""

import ssl
from ipaddress import ip_network
from urllib.parse import unquote, urlsplit

import httpcore
from django.conf import settings

from apps.core.http.hosts import HostPattern, as_address
from apps.egress.urls import Destination


def carries(destination: Destination) -> bool:
    return bool(settings.SOIT_PROXY_URL) and not any(
        _covers(entry, destination) for entry in settings.SOIT_NO_PROXY
    )


def configured(trust: ssl.SSLContext) -> httpcore.Proxy:
    url = urlsplit(settings.SOIT_PROXY_URL)
    auth = (unquote(url.username).encode(), unquote(url.password or "").encode()) if url.username else None
    address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    return httpcore.Proxy(address, auth=auth, ssl_context=trust if url.scheme == "https" else None)


def _covers(entry: str, destination: Destination) -> bool:
    """As in NO_PROXY, a name also covers its subdomains."""
    if entry == "*":
        return True
    if "/" in entry:
        address = as_address(destination.host)
        return address is not None and address in ip_network(entry, strict=False)
    pattern = HostPattern.parse(entry.lstrip("*."))
    return f".{destination.host}".endswith(f".{pattern.host}") and pattern.port in (None, destination.port)
