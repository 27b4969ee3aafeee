"""Reads the SOIT_* variables, with an error that names the variable when one is wrong."""

import hashlib
import os
import re
import secrets
import ssl
import tempfile
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from django.core.exceptions import ImproperlyConfigured

from apps.core.hosts import HostPattern


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def choice(name: str, *options: str) -> str:
    value = text(name, options[0])
    if value not in options:
        raise ImproperlyConfigured(f"{name} must be {' or '.join(options)}, not {value!r}.")
    return value


def integer(name: str, default: int, *, least: int) -> int:
    value = text(name, str(default))
    if not value.isdecimal() or int(value) < least:
        raise ImproperlyConfigured(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def url(name: str, *schemes: str) -> str:
    value = text(name)
    if value and not value.startswith(tuple(f"{scheme}://" for scheme in schemes)):
        raise ImproperlyConfigured(f"{name} must start with {schemes[0]}://.")
    try:
        _ = urlsplit(value).port
    except ValueError:
        raise ImproperlyConfigured(f"{name} is not a valid URL. Check its host and port.") from None
    return value


def mail(name: str) -> dict[str, Any] | None:
    """The sender, and the arguments of Django's SMTP backend."""
    if text(name, "off") == "off":
        return None
    parts = urlsplit(url(name, "smtp", "smtp+tls", "smtps"))
    if not parts.hostname:
        raise ImproperlyConfigured(f"{name} needs a host, as in smtp+tls://user:password@mail.example.com.")
    server = {
        "host": parts.hostname,
        "port": parts.port or {"smtp": 25, "smtp+tls": 587, "smtps": 465}[parts.scheme],
        "username": unquote(parts.username or ""),
        "password": unquote(parts.password or ""),
        "use_tls": parts.scheme == "smtp+tls",
        "use_ssl": parts.scheme == "smtps",
    }
    return {"sender": dict(parse_qsl(parts.query.replace("+", "%2B"))).get("from", ""), "server": server}


def identity_provider() -> dict[str, Any] | None:
    if not (issuer := url("SOIT_OIDC_ISSUER", "https", "http")):
        return None
    # The ID token is trusted because of where it comes from.
    if issuer.startswith("http:") and urlsplit(issuer).hostname not in ("127.0.0.1", "localhost", "::1"):
        raise ImproperlyConfigured("SOIT_OIDC_ISSUER must start with https://, unless it is on this machine.")
    if not text("SOIT_OIDC_CLIENT_ID"):
        raise ImproperlyConfigured("SOIT_OIDC_ISSUER needs SOIT_OIDC_CLIENT_ID beside it.")
    return {
        "issuer": issuer.removesuffix("/.well-known/openid-configuration").rstrip("/"),
        "client_id": text("SOIT_OIDC_CLIENT_ID"),
        "client_secret": text("SOIT_OIDC_CLIENT_SECRET"),
        "client_auth": choice("SOIT_OIDC_CLIENT_AUTH", "client_secret_basic", "client_secret_post"),
        "name": text("SOIT_OIDC_NAME", "single sign-on"),
        "scopes": list(dict.fromkeys(["openid", *split(text("SOIT_OIDC_SCOPES", "email profile"))])),
        "groups_claim": text("SOIT_OIDC_GROUPS_CLAIM", "groups"),
    }


def split(value: str) -> list[str]:
    return value.replace(",", " ").split()


def networks(name: str, default: str) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(item, strict=False) for item in split(os.environ.get(name, default))]
    except ValueError as error:
        raise ImproperlyConfigured(f"{name} must list ranges such as 10.0.0.0/8: {error}.") from None


def hosts_and_ranges(name: str) -> list[str]:
    entries = split(text(name))
    for entry in set(entries) - {"*"}:
        try:
            _ = ip_network(entry, strict=False) if "/" in entry else HostPattern.parse(entry.lstrip("*."))
        except ValueError:
            raise ImproperlyConfigured(
                f"{name} must list hosts or ranges such as 10.0.0.0/8, not {entry!r}."
            ) from None
    return entries


def origins(name: str) -> list[str]:
    """As browsers send them: in lower case, and with no default port."""
    found = []
    for entry in split(text(name)):
        if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/?#@*]+/?", origin := entry.lower()):
            raise ImproperlyConfigured(
                f"{name} must list origins such as https://app.example.com, not {entry!r}."
            )
        found.append(origin.rstrip("/").removesuffix(":443" if origin.startswith("https:") else ":80"))
    return found


def certificates(name: str) -> str:
    if not (path := text(name)):
        return ""
    path = str(Path(path).expanduser().resolve())
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError as error:
        raise ImproperlyConfigured(f"{name} must be a readable file of PEM certificates: {error}.") from None
    return path


def public_keys(name: str) -> list[bytes]:
    """The Ed25519 keys, raw, of a PEM file or of the variable's own text."""
    if not (value := text(name)):
        return []
    try:
        pem = value if "-----BEGIN" in value else Path(value).expanduser().read_text("utf-8-sig")
        blocks = re.findall(r"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", pem, re.DOTALL)
        keys = [load_pem_public_key(block.encode()) for block in blocks]
    except (OSError, ValueError, UnsupportedAlgorithm):
        keys = []
    raw = [key.public_bytes_raw() for key in keys if isinstance(key, Ed25519PublicKey)]
    if not raw or len(raw) < len(keys):
        raise ImproperlyConfigured(f"{name} must be a readable file of Ed25519 public keys in PEM.")
    return raw


def signing_keys(name: str, file: Path) -> list[bytes]:
    """Raw Ed25519 private keys: those of a PEM file or text, or one derived from each random string."""
    value = key(name, file)
    if "-----BEGIN" not in value and not value.endswith(".pem") and not os.path.isfile(value):  # noqa: PTH113
        return [hashlib.sha256(b"soit signing key " + one.encode()).digest() for one in split(value)]
    try:
        pem = value if "-----BEGIN" in value else Path(value).expanduser().read_text("utf-8-sig")
        blocks = re.findall(r"-----BEGIN PRIVATE KEY-----.*?-----END PRIVATE KEY-----", pem, re.DOTALL)
        keys = [load_pem_private_key(block.encode(), None) for block in blocks]
    except (OSError, ValueError, UnsupportedAlgorithm):
        keys = []
    raw = [one.private_bytes_raw() for one in keys if isinstance(one, Ed25519PrivateKey)]
    if not raw or len(raw) < len(keys):
        raise ImproperlyConfigured(
            f"{name} must be long random strings, or a file of unencrypted Ed25519 private keys in PEM."
        )
    return raw


def folder(name: str, default: str) -> Path:
    path = Path(text(name, default)).expanduser().resolve()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"{name} must be a writable folder: {error}.") from None
    return path


def key(name: str, file: Path) -> str:
    """The variable's value, or else a key that is generated once and kept in `file`."""
    if value := text(name):
        return value
    if not file.exists():
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            os.fsync(draft.fileno())
            # Linking fails if the file exists, so processes that start together agree on one whole key.
            with suppress(FileExistsError):
                os.link(draft.name, file)
    return file.read_text().strip()
