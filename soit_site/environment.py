"""Reads the SOIT_* variables, and collects their errors so that all can be reported at once."""

import hashlib
import os
import re
import secrets
import ssl
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key
from django.core.exceptions import ImproperlyConfigured

from apps.core.data.decoding import decode
from apps.core.errors import Invalid
from apps.core.http.hosts import HostPattern

Reader = TypeVar("Reader", bound=Callable[..., Any])

#: The first error found in each variable.
faults: dict[str, str] = {}


def or_else(fallback: object) -> Callable[[Reader], Reader]:
    """Makes a reader record its error in `faults` and return `fallback`, so that the rest are still read."""

    def decorate(read: Reader) -> Reader:
        @wraps(read)
        def wrapper(name: str, *args: Any, **kwargs: Any) -> Any:
            try:
                return read(name, *args, **kwargs)
            except ImproperlyConfigured as error:
                faults.setdefault(name, str(error))
                return fallback

        return cast(Reader, wrapper)

    return decorate


@or_else("")
def text(name: str, default: str = "") -> str:
    """The variable's value, or what is in the file that NAME_FILE names."""
    value = os.environ.get(name, "").strip()
    if not (path := os.environ.get(f"{name}_FILE", "").strip()):
        return value or default
    if value:
        raise ImproperlyConfigured(f"{name} and {name}_FILE are both set. Keep one.")
    try:
        return decode(Path(path).expanduser().read_bytes()).strip() or default
    except (OSError, Invalid) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not text"
        raise ImproperlyConfigured(f"{name}_FILE must name a readable file: {reason}.") from None


@or_else("")
def choice(name: str, *options: str) -> str:
    value = text(name, options[0])
    if value not in options:
        raise ImproperlyConfigured(f"{name} must be {' or '.join(options)}, not {value!r}.")
    return value


@or_else(False)
def switch(name: str, *, default: bool) -> bool:
    value = text(name, str(default)).lower()
    if value not in ("on", "true", "1", "yes", "off", "false", "0", "no"):
        raise ImproperlyConfigured(f"{name} must be on or off, not {value!r}.")
    return value in ("on", "true", "1", "yes")


@or_else(0)
def integer(name: str, default: int, *, least: int) -> int:
    value = text(name, str(default))
    if not value.isdecimal() or int(value) < least:
        raise ImproperlyConfigured(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


@or_else("")
def url(name: str, *schemes: str) -> str:
    value = text(name)
    if value and not value.startswith(tuple(f"{scheme}://" for scheme in schemes)):
        raise ImproperlyConfigured(f"{name} must start with {schemes[0]}://.")
    try:
        _ = urlsplit(value).port
    except ValueError:
        raise ImproperlyConfigured(f"{name} is not a valid URL. Check its host and port.") from None
    return value


def url_or_off(name: str, *schemes: str) -> str:
    return "" if text(name) == "off" else url(name, *schemes)


@or_else("")
def redis(name: str) -> str:
    """Redis's URL. With TLS it says how to verify the server, which Celery's client does only when told."""
    given, authorities = url(name, "redis", "rediss"), certificates("SOIT_REDIS_CA_BUNDLE")
    if not given.startswith("rediss://"):
        if authorities:
            raise ImproperlyConfigured(f"SOIT_REDIS_CA_BUNDLE is for TLS. Start {name} with rediss://.")
        return given
    parts, verifying = urlsplit(given), {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}
    options = dict(parse_qsl(parts.query))
    for option, value in verifying.items():
        if options.get(option, value).lower().removeprefix("cert_") != value:
            raise ImproperlyConfigured(
                f"{name} cannot relax {option}: Redis's certificate and host name are always verified. "
                "Remove it, and name a private certificate authority's file in SOIT_REDIS_CA_BUNDLE."
            )
    trusting = {"ssl_ca_certs": authorities} if authorities else {}
    return parts._replace(query=urlencode(options | verifying | trusting)).geturl()


@or_else(None)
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


@or_else({})
def storage(name: str, default: Path) -> dict[str, Any]:
    """An entry of Django's STORAGES."""
    if not (value := text(name)).startswith("s3://"):
        path = unquote(value.removeprefix("file://")) if value.startswith("file://") else value
        if path and not Path(path).is_absolute():
            raise ImproperlyConfigured(f"{name} must be an absolute folder, or s3://bucket.")
        return {
            "BACKEND": "apps.ledger.storage.files.DurableFolder",
            "OPTIONS": {"location": Path(path or default)},
        }
    # AWS's secret keys have slashes in them, and people paste them as they are.
    credentials, _, place = value.removeprefix("s3://").rpartition("@")
    path, _, query = place.partition("?")
    (bucket, _, prefix), (key_id, _, secret) = path.partition("/"), credentials.partition(":")
    options = dict(parse_qsl(query, keep_blank_values=True))
    endpoint, region = options.pop("endpoint", None), options.pop("region", None)
    is_whole = re.fullmatch(r"[\w.-]+", bucket) and bool(key_id) == bool(secret) and not options
    if not is_whole or not (endpoint is None or endpoint.startswith(("https://", "http://"))):
        raise ImproperlyConfigured(
            f"{name} must be s3://[KEY:SECRET@]bucket[/prefix][?endpoint=https://HOST&region=NAME]."
        )
    return {
        "BACKEND": "apps.ledger.storage.s3.Bucket",
        "OPTIONS": {
            "bucket": bucket,
            "prefix": unquote(prefix).strip("/"),
            "endpoint_url": endpoint,
            "region_name": region or None,
            "aws_access_key_id": unquote(key_id) or None,
            "aws_secret_access_key": unquote(secret) or None,
        },
    }


@or_else(None)
def vault(name: str) -> dict[str, str] | None:
    if not (given := url_or_off(name, "https", "http")):
        return None
    if not (parts := urlsplit(given)).hostname or parts.username or parts.query:
        raise ImproperlyConfigured(f"{name} must be off, or https://HOST:8200[/MOUNT[/PREFIX]].")
    mount, _, prefix = parts.path.strip("/").partition("/")
    token = text("SOIT_VAULT_TOKEN")
    role_id, secret_id = text("SOIT_VAULT_ROLE_ID"), text("SOIT_VAULT_SECRET_ID")
    if bool(token) == bool(role_id) or bool(role_id) != bool(secret_id):
        raise ImproperlyConfigured(
            f"{name} needs either SOIT_VAULT_TOKEN, or SOIT_VAULT_ROLE_ID and SOIT_VAULT_SECRET_ID."
        )
    if not re.fullmatch(r"[!-~]*", token):
        raise ImproperlyConfigured("SOIT_VAULT_TOKEN must be the token alone, on one line.")
    return {
        "address": f"{parts.scheme}://{parts.netloc}",
        "mount": mount or "secret",
        "prefix": prefix or "soit",
        "token": token,
        "role_id": role_id,
        "secret_id": secret_id,
        "approle_mount": text("SOIT_VAULT_APPROLE_MOUNT", "approle"),
        "namespace": text("SOIT_VAULT_NAMESPACE"),
        "ca_bundle": certificates("SOIT_VAULT_CA_BUNDLE"),
    }


@or_else([])
def _domains(name: str) -> list[str]:
    domains = split(text(name).lower())
    for domain in domains:
        if not re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)+", domain):
            raise ImproperlyConfigured(
                f"{name} takes whole domains, such as example.com, and not {domain!r}."
            )
    return domains


@or_else(None)
def identity_provider(name: str) -> dict[str, Any] | None:
    if not (issuer := url(name, "https", "http")):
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
        "trusted_domains": _domains("SOIT_OIDC_TRUSTED_DOMAINS"),
    }


def split(value: str) -> list[str]:
    return value.replace(",", " ").split()


@or_else([])
def networks(name: str, default: str) -> list[IPv4Network | IPv6Network]:
    """Reads a list of IP ranges. A variable that is set but empty means none, not the default."""
    given = text(name, "" if name in os.environ else default)
    try:
        return [ip_network(item, strict=False) for item in split(given)]
    except ValueError as error:
        raise ImproperlyConfigured(f"{name} must list ranges such as 10.0.0.0/8: {error}.") from None


@or_else([])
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


@or_else([])
def tenants_and_hosts(name: str) -> list[tuple[str, str]]:
    pairs = [(tenant, host) for tenant, _, host in (entry.partition("=") for entry in split(text(name)))]
    for tenant, host in pairs:
        try:
            HostPattern.parse(host if tenant else "")
        except ValueError:
            raise ImproperlyConfigured(
                f"{name} must list entries such as acme=aiplatform.googleapis.com, not {tenant!r}."
            ) from None
    return pairs


@or_else([])
def origins(name: str) -> list[str]:
    """Reads a list of origins, as browsers send them: in lower case, and with no default port."""
    found = []
    for entry in split(text(name)):
        if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/?#@*]+/?", origin := entry.lower()):
            raise ImproperlyConfigured(
                f"{name} must list origins such as https://app.example.com, not {entry!r}."
            )
        found.append(origin.rstrip("/").removesuffix(":443" if origin.startswith("https:") else ":80"))
    return found


@or_else("")
def certificates(name: str) -> str:
    if not (path := text(name)):
        return ""
    path = str(Path(path).expanduser().resolve())
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError as error:
        raise ImproperlyConfigured(f"{name} must be a readable file of PEM certificates: {error}.") from None
    return path


@or_else([])
def public_keys(name: str) -> list[bytes]:
    """Reads raw Ed25519 public keys from the PEM file that the variable names, or from its own PEM text."""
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


def is_pem(value: str) -> bool:
    return "-----BEGIN" in value or value.endswith(".pem") or os.path.isfile(value)  # noqa: PTH113


@or_else([])
def signing_keys(name: str, value: str) -> list[bytes]:
    """Raw Ed25519 private keys: those of a PEM file or text, or one derived from each random string."""
    if not is_pem(value):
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


@or_else(Path())
def folder(name: str, default: str) -> Path:
    path = Path(text(name, default)).expanduser().resolve()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(f"{name} must be a writable folder: {error}.") from None
    return path


@or_else("")
def key(name: str, file: Path, *, generates: bool) -> str:
    """The variable's value, or else a key that is generated once and kept in `file`."""
    if value := text(name):
        return value
    if os.environ.get(f"{name}_FILE", "").strip():
        raise ImproperlyConfigured(f"{name}_FILE names an empty file. Put the key into it.")
    if not file.exists():
        # After another error, the data folder or the environment may be wrong, so generate nothing.
        if faults or not generates:
            return ""
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
            draft.write(secrets.token_urlsafe(48))
            draft.flush()
            os.fsync(draft.fileno())
            # Linking fails if the file exists, so processes that start together agree on one whole key.
            with suppress(FileExistsError):
                os.link(draft.name, file)
    return file.read_text().strip()
