"""Reads the destination out of a URL, and finds the URLs among a tool's arguments."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from django.db import models
from rest_framework import serializers

from apps.core.data.redaction import is_sensitive
from apps.core.drf.serializers import PLAINTEXT_CREDENTIAL
from apps.core.errors import join_place
from apps.core.http.hosts import join_host, normalise_host
from apps.egress.verdicts import REASONS, EgressDenied, Verdict

_PORTS = {"http": 80, "https": 443}
# The authority ends at the first / ? or #. A backslash or a space in it fails the host check.
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]*):(?://(?P<authority>[^/?#]*))?", re.IGNORECASE | re.ASCII)
_AUTHORITY = re.compile(r"(?P<host>\[[^\]]*\]|[^:]*)(?::(?P<port>[0-9]{0,5}))?")
# Browsers and many libraries also follow `http:example.com`, `https:\\example.com` and `//example.com`.
_STARTS_LIKE_A_URL = re.compile(
    r"(?:[a-z][a-z0-9+.-]{0,30}:){1,3}//|(?:https?|ftp|wss?):\S|file:[/\\]|//(?:[\w-]+\.[\w-]|\[|localhost)",
    re.IGNORECASE,
)
_IN_PROSE = re.compile(r"""(?<![a-z0-9+.-])[a-z][a-z0-9+.-]{0,30}://[^\s<>"']+""", re.IGNORECASE)
_CONTROL_AND_SPACE = "".join(map(chr, range(0x21))) + "\ufeff\u00a0\u200b"
_SKIPPED_BY_PARSERS = str.maketrans("", "", "\t\r\n")


class UrlArguments(models.TextChoices):
    CHECK = "check", "Check arguments that are URLs"
    PROSE = "prose", "Also check URLs inside longer text"
    IGNORE = "ignore", "Do not check them"


@dataclass(frozen=True)
class Destination:
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return join_host(self.host, None if self.port == _PORTS[self.scheme] else self.port)


def destination_of(url: str) -> Destination:
    match = _URL.match(url)
    if match is None or (scheme := match["scheme"].lower()) not in _PORTS:
        raise EgressDenied(Verdict.SCHEME)
    authority = match["authority"] or ""
    if "@" in authority:
        raise EgressDenied(Verdict.USERINFO)
    if (parts := _AUTHORITY.fullmatch(authority)) is None or not 0 < int(parts["port"] or 1) < 65536:
        raise EgressDenied(Verdict.MALFORMED)
    try:
        return Destination(scheme, normalise_host(parts["host"]), int(parts["port"] or _PORTS[scheme]))
    except ValueError:
        raise EgressDenied(Verdict.MALFORMED) from None


def urls_among(value: Any, mode: str, place: str = "arguments") -> Iterator[tuple[str, str]]:
    """Yields the path and the text of each URL in a JSON value, at any depth."""
    if mode == UrlArguments.IGNORE:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from urls_among(key, mode, place)
            yield from urls_among(item, mode, join_place(place, key[:64]))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from urls_among(item, mode, join_place(place, index))
    elif isinstance(value, str):
        yield from ((place, url) for url in _urls_in_text(value, mode))


def _urls_in_text(text: str, mode: str) -> Iterator[str]:
    text = text.strip().strip(_CONTROL_AND_SPACE)
    joined = text[:4096].translate(_SKIPPED_BY_PARSERS)
    starts_with_url = _STARTS_LIKE_A_URL.match(joined)
    if starts_with_url:
        # Text may follow the URL. But to a lenient parser, `https://good.example x@evil.example` is one URL.
        first = joined.split(" ")[0].rstrip(",;!)")
        authority = re.split(r"[/?#]", joined.partition("//")[2], maxsplit=1)[0]
        yield ("https:" if joined.startswith("//") else "") + (joined if "@" in authority else first)
    if starts_with_url or mode == UrlArguments.PROSE:
        yield from (match[0].rstrip(".,;:!?)]}`*") for match in _IN_PROSE.finditer(text))


class UrlField(serializers.CharField):
    """A definition's URL: one that egress could allow, with no credential in it."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(max_length=2000, **kwargs)

    def to_internal_value(self, data: Any) -> str:
        url = super().to_internal_value(data)
        try:
            destination_of(url)
        except EgressDenied as error:
            raise serializers.ValidationError(f"This URL cannot be used: {REASONS[error.verdict]}") from None
        if "#" in url or re.search(r"\s", url) or not url.isprintable():
            raise serializers.ValidationError("Remove the fragment, or percent-encode the # and any spaces.")
        for name, _ in parse_qsl(urlsplit(url).query):
            if is_sensitive(name) or name.lower() == "key":
                raise serializers.ValidationError(f"The query string holds {name!r}. {PLAINTEXT_CREDENTIAL}")
        return url
