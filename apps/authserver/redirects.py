"""The addresses to which a browser may be sent back with a code."""

import re
from urllib.parse import SplitResult, urlsplit

from oauthlib.uri_validate import is_absolute_uri

MAX_LENGTH = 500
LOOPBACK = ("127.0.0.1", "::1", "localhost")

#: Many other schemes, such as `microsoft-edge`, open a website. These editors have no reverse-domain one.
_EDITORS_SCHEMES = ("cursor", "jetbrains", "kiro", "vscode", "vscode-insiders", "vscodium", "windsurf", "zed")
_REVERSE_DOMAIN = re.compile(r"[a-z]+(\.[a-z0-9-]+)+")


def fault_in(uri: str) -> str:
    """Why an app may not register this address, or "" if it may."""
    if (parts := _split(uri)) is None:
        return f"Give an absolute URI of up to {MAX_LENGTH} characters, with no fragment and no user name."
    if parts.scheme == "https":
        return "" if parts.hostname else "Give a host."
    if parts.scheme == "http":
        return (
            "" if parts.hostname in LOOPBACK else "Use https. Only 127.0.0.1, [::1] and localhost need not."
        )
    if parts.scheme in _EDITORS_SCHEMES or _REVERSE_DOMAIN.fullmatch(parts.scheme):
        return ""
    return "Use https, a loopback address, or a reverse-domain scheme such as com.example.app."


def matches(given: str, registered: str) -> bool:
    """Exactly, except for a loopback port, which an app can only choose when it starts (RFC 8252)."""
    ours, theirs = _split(registered), _split(given)
    if ours is None or theirs is None or not (is_loopback(given) and is_loopback(registered)):
        return given == registered
    return (theirs.hostname, theirs.path or "/", theirs.query) == (
        ours.hostname,
        ours.path or "/",
        ours.query,
    )


def is_loopback(uri: str) -> bool:
    return (parts := _split(uri)) is not None and parts.scheme == "http" and parts.hostname in LOOPBACK


def website_of(uri: str) -> str:
    """The host, or "" if the address is for a program on the person's own device."""
    parts = urlsplit(uri)
    return parts.netloc if parts.scheme == "https" else ""


def _split(uri: str) -> SplitResult | None:
    if len(uri) > MAX_LENGTH or not (uri.isascii() and uri.isprintable() and is_absolute_uri(uri)):
        return None
    try:
        parts = urlsplit(uri)
        return None if "@" in parts.netloc or "%" in parts.netloc or parts.port == 0 else parts
    except ValueError:
        return None
