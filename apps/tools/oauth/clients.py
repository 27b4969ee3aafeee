"""SOIT as an OAuth client: stored server metadata, client registration and token requests."""

import base64
import json
import re
import secrets
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote_plus

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from django.db import transaction

from apps.audit import services as audit
from apps.core.crypto import keyring
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.egress import guard
from apps.ports.targets import TokenContext
from apps.secrets.resolver import resolve_secrets
from apps.secrets.streams import SCRUBBED
from apps.tools.models import Authority, Authorization
from apps.tools.oauth import setups
from apps.tools.oauth.discovery import discover
from apps.tools.oauth.fetch import failed, fetch
from apps.tools.oauth.setups import Setup

_REGISTERED_AUTHS = ("client_secret_basic", "client_secret_post", "none")
# Only a standard error code is quoted in messages. Any other text could echo a credential.
_ERROR_CODES = re.compile(
    r"invalid_(request|client|grant|scope|target)|unauthorized_client|unsupported_grant_type"
)
_TOKEN = re.compile(r"[!-~]{1,16000}")


@dataclass(frozen=True)
class Issued:
    access: str = field(repr=False)
    refresh: str = field(repr=False)
    seconds: float | None
    scopes: list[str] | None
    secret_records: list[dict[str, str]]


class Revoked(SoitError):
    """The grant or the registered client is no longer valid, so the member must consent again."""


def authority_of(setup: Setup) -> Authority:
    return Authority.objects.get_or_create(key=setup.key)[0]


async def rediscover(setup: Setup, context: TokenContext) -> Authority:
    return await in_database(_store_metadata, setup, await discover(setup, context.egress))


@transaction.atomic
def _store_metadata(setup: Setup, metadata: dict[str, Any]) -> Authority:
    authority = Authority.objects.select_for_update(no_key=True).get(id=authority_of(setup).id)
    if metadata.get("certainty", 0) < authority.metadata.get("certainty", 0):
        raise failed(f"{setup.place} no longer publishes its OAuth metadata. Try again, or set issuer.")
    if authority.metadata and authority.metadata["issuer"] != metadata["issuer"]:
        # What one server issued is never shown to another.
        authority.sealed_client = None
        ended, _ = authority.connections.exclude(member=None).delete()
        details = {"url": setup.place, "issuer": metadata["issuer"], "connections_ended": ended}
        audit.record(audit.SYSTEM, "connection.issuer_changed", authority, details)
        Authorization.objects.filter(authority=authority).delete()
    authority.metadata, authority.is_stale = metadata, False
    authority.save()
    return authority


async def client_id_at(authority: Authority, setup: Setup, context: TokenContext) -> str:
    """The client id to use at the authorization server. Registers a client first, if there is none."""
    if "client_id" in setup.auth:
        return str(setup.auth["client_id"])
    if authority.sealed_client is None:
        sealed = keyring.encrypt(json.dumps(await _register(authority, context)).encode(), owner=authority.id)
        await in_database(
            Authority.objects.filter(id=authority.id, sealed_client=None).update, sealed_client=sealed
        )
        await in_database(authority.refresh_from_db)
    return _registered(authority)["client_id"]


async def _register(authority: Authority, context: TokenContext) -> dict[str, str]:
    metadata = authority.metadata
    if "registration_endpoint" not in metadata:
        if metadata["takes_url_ids"] and setups.client_metadata_url().startswith("https:"):
            return {"client_id": setups.client_metadata_url(), "client_auth": "none"}
        raise failed(
            "The authorization server registers no clients. An owner can register one there, and "
            "set client_id."
        )
    supported = metadata["client_auths"] or _REGISTERED_AUTHS
    method = next((one for one in _REGISTERED_AUTHS if one in supported), _REGISTERED_AUTHS[0])
    wanted = {**setups.client_metadata(), "token_endpoint_auth_method": method}
    status, client = await fetch(context.egress, "POST", metadata["registration_endpoint"], json=wanted)
    if status not in (200, 201) or not _TOKEN.fullmatch(str(client.get("client_id") or "")):
        raise failed(
            f"The authorization server answered {status} to registering a client. An owner can set client_id."
        )
    secret = str(client.get("client_secret") or "")
    return {
        "client_id": str(client["client_id"]),
        "client_secret": secret,
        "client_auth": str(client.get("token_endpoint_auth_method") or method) if secret else "none",
    }


def _registered(authority: Authority) -> dict[str, str]:
    if authority.sealed_client is None:
        raise Revoked(Code.FORBIDDEN, "The authorization server no longer knows this client.")
    return dict(json.loads(keyring.decrypt(authority.sealed_client, owner=authority.id)))


async def request_token(
    authority: Authority, setup: Setup, context: TokenContext, form: dict[str, str]
) -> Issued:
    url = authority.metadata["token_endpoint"]
    destination = (await guard.check_url(url, context.egress)).destination
    records: list[dict[str, str]] = []
    if "client_id" not in setup.auth:
        client = _registered(authority)
    elif "secret_id" not in setup.auth:
        client = {"client_id": setup.auth["client_id"], "client_auth": "none"}
    else:
        [secret_id] = [one.id for one in context.secrets.values() if one.name == setup.auth["secret_id"]]
        released = await resolve_secrets(context.secrets, [secret_id], destination.host, destination.port)
        records, supported = released.records, authority.metadata.get("client_auths", [])
        only_posts = "client_secret_post" in supported and "client_secret_basic" not in supported
        method = setup.auth.get("client_auth", "client_secret_post" if only_posts else "client_secret_basic")
        client = {
            "client_id": setup.auth["client_id"],
            "client_secret": released.values[secret_id],
            "client_auth": method,
        }
    headers, proof = _proof(client, authority.metadata["issuer"] or url)
    resource = {"resource": authority.metadata["resource"]} if authority.metadata["resource"] else {}
    status, body = await fetch(
        context.egress, "POST", url, headers=headers, data={**form, **resource, **proof}
    )
    if status == 200 and isinstance(access := body.get("access_token"), str) and _TOKEN.fullmatch(access):
        refresh, scope = str(body.get("refresh_token") or ""), body.get("scope")
        seconds = (
            float(life)
            if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", life := str(body.get("expires_in")))
            else None
        )
        # Scopes are stored in the clear, so one that echoes a credential is dropped.
        sent = [*headers.values(), *(form.get(part) for part in ("refresh_token", "code", "code_verifier"))]
        hidden = [
            one.split()[-1]
            for one in (SCRUBBED, access, refresh, client.get("client_secret"), *sent)
            if one and one.strip()
        ]
        scopes = (
            [
                one
                for one in re.split("[ ,]", scope)
                if _TOKEN.fullmatch(one) and not any(part in one for part in hidden)
            ]
            if isinstance(scope, str)
            else None
        )
        return Issued(access, refresh if _TOKEN.fullmatch(refresh) else "", seconds, scopes, records)
    code = error if _ERROR_CODES.fullmatch(error := str(body.get("error"))) else ""
    message = f"{destination} gave no token: it answered {status}{f' {code}' if code else ''}."
    if code == "invalid_client" and "client_id" not in setup.auth:
        await in_database(Authority.objects.filter(id=authority.id).update, sealed_client=None)
    elif code != "invalid_grant" or not setup.is_personal:
        raise failed(message + (" An owner can check the client's id, secret and scopes." if code else ""))
    raise Revoked(Code.FORBIDDEN, message)


def _proof(client: dict[str, str], audience: str) -> tuple[dict[str, str], dict[str, str]]:
    """The headers and the form fields that say who the client is."""
    client_id, secret = client["client_id"], client.get("client_secret", "")
    match client["client_auth"]:
        case "none":
            return {}, {"client_id": client_id}
        case "client_secret_post":
            return {}, {"client_id": client_id, "client_secret": secret}
        case "private_key_jwt":
            kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
            return {}, {
                "client_assertion_type": kind,
                "client_assertion": _assertion(client_id, secret, audience),
            }
    pair = f"{quote_plus(client_id)}:{quote_plus(secret, errors='replace')}"
    return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}, {}


def _assertion(client_id: str, pem: str, audience: str) -> str:
    try:
        key: Any = load_pem_private_key(pem.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    is_p256 = isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name == "secp256r1"
    if not (is_p256 or isinstance(key, rsa.RSAPrivateKey)):
        raise SoitError(
            Code.VALIDATION_ERROR, "For private_key_jwt, the secret must be an RSA or P-256 key in PEM."
        )
    now = int(time.time())
    claims = {"iss": client_id, "sub": client_id, "aud": audience, "iat": now, "exp": now + 120}
    return jwt.encode({**claims, "jti": secrets.token_urlsafe()}, key, "ES256" if is_p256 else "RS256")
