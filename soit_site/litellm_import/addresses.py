"""Base URLs without their credentials, and the hosts that egress and secrets must list."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

from apps.core.http.hosts import as_address, join_host, normalise_host
from soit_site.litellm_import import credentials
from soit_site.litellm_import.tree import Setting
from soit_site.litellm_import.values import Missing, Unreadable, Values

_PORTS = {"http": 80, "https": 443}
_PRIVATE_SUFFIXES = (".internal", ".lan", ".local", ".localhost", ".svc")
#: LiteLLM accepts a base URL that already ends in the route.
_ROUTE = re.compile(r"/(chat/completions|embeddings|responses|rerank|images/generations|messages)$")
_NOT_A_URL = "Expected a URL such as https://llm.example.com/v1."


@dataclass(frozen=True)
class Address:
    url: str
    #: From the URL's query.
    api_version: str | None = None


def read(values: Values, setting: Setting) -> Address:
    try:
        return _cleaned(values, setting)
    except Unreadable as error:
        setting.carry()
        return Address(Missing(f"{setting.path}: {error}"))


def _cleaned(values: Values, setting: Setting) -> Address:
    text = values.read(setting, is_url=True)
    try:
        parts = urlsplit(text)
        host, port = normalise_host(parts.hostname or ""), parts.port
    except ValueError:
        raise Unreadable(_NOT_A_URL) from None
    # A password with a / or a ? in it is parsed as a host and a path or a query.
    if parts.scheme not in _PORTS or " " in text or "@" in parts.path + parts.query + parts.fragment:
        raise Unreadable(_NOT_A_URL)
    if values.may_hold_credential(f"{parts.hostname}{parts.path}") or credentials.looks_random(parts.path):
        raise Unreadable("The URL seems to hold a key, so it is not printed.")
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    version = query.pop("api-version", None)
    if "@" in parts.netloc:
        setting.note("Its user name and password are not carried. Send them as a secret in `headers`.")
    if query or parts.fragment:
        setting.note("Its query or fragment is not carried, since it may hold a key.")
    if (address := as_address(host)) is not None and address.is_unspecified:
        host = "127.0.0.1"
        setting.note("SOIT does not connect to 0.0.0.0, so the manifest has 127.0.0.1.")
    return Address(
        f"{parts.scheme}://{join_host(host, port)}{_ROUTE.sub('', parts.path.rstrip('/'))}", version
    )


def is_private(url: str) -> bool:
    """Judges by the host's spelling alone. No name is looked up."""
    if isinstance(url, Missing):
        return False
    host = urlsplit(url).hostname or ""
    if (address := as_address(host)) is not None:
        return not address.is_global
    return "." not in host or host.endswith(_PRIVATE_SUFFIXES)


def host_of(url: str) -> str:
    """As `host`, or as `host:port` if it is private or the URL gives a port."""
    parts = urlsplit(url)
    return join_host(parts.hostname or "", parts.port or (_PORTS[parts.scheme] if is_private(url) else None))
