"""How an MCP client finds the OAuth server, and how it names the address that it wants a token for."""

import re
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpRequest

from apps.accounts.models import TokenScope
from apps.authserver.redirects import LOOPBACK

DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
AUTH_METHODS = ["none", "client_secret_basic", "client_secret_post"]

_MCP_PATH = re.compile(r"/mcp(?:/(?P<server>[\w.-]{0,64}))?", re.ASCII)
_DEFAULT_PORTS = {"http": 80, "https": 443}


def issuer_for(request: HttpRequest) -> str:
    """The public URL. An instance with only a local one has several names, and a client checks its own."""
    if urlsplit(settings.SOIT_PUBLIC_URL).hostname in (*LOOPBACK, "0.0.0.0", "::"):  # noqa: S104
        return f"{urlsplit(settings.SOIT_PUBLIC_URL).scheme}://{request.get_host()}"
    return settings.SOIT_PUBLIC_URL


def challenge_for(request: HttpRequest) -> str:
    """The `WWW-Authenticate` of a 401 from the gateway."""
    fields = {"realm": "soit"}
    if "Authorization" in request.headers:
        fields["error"] = "invalid_token"
    if _MCP_PATH.fullmatch(request.path):
        metadata = f"{issuer_for(request)}/.well-known/oauth-protected-resource{request.path}"
        fields |= {"resource_metadata": metadata, "scope": TokenScope.MCP}
    return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in fields.items())


def resource_metadata(issuer: str, path: str) -> dict[str, Any] | None:
    """RFC 9728. It is the same whether or not a workspace has an MCP server of that name."""
    if not _MCP_PATH.fullmatch(path):
        return None
    return {
        "resource": issuer + path,
        "resource_name": "SOIT",
        "authorization_servers": [issuer],
        "scopes_supported": [TokenScope.MCP],
        "bearer_methods_supported": ["header"],
    }


def server_metadata(issuer: str) -> dict[str, Any]:
    """RFC 8414."""
    return {
        "issuer": issuer,
        "authorization_endpoint": f"{issuer}/oauth/authorize",
        "token_endpoint": f"{issuer}/oauth/token",
        "registration_endpoint": f"{issuer}/oauth/register",
        "revocation_endpoint": f"{issuer}/oauth/revoke",
        "device_authorization_endpoint": f"{issuer}/oauth/device-authorization",
        "scopes_supported": [TokenScope.MCP],
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["authorization_code", "refresh_token", DEVICE_GRANT],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "authorization_response_iss_parameter_supported": True,
    }


def mcp_server_in(resource: str, issuer: str) -> str | None:
    """The MCP server that a resource indicator names: "" for all of /mcp, and None if it is not ours."""
    try:
        if "#" in resource or _origin_of(resource) != _origin_of(issuer):
            return None
    except ValueError:
        return None
    if (path := urlsplit(resource).path) in ("", "/"):
        return ""
    return (match["server"] or "") if (match := _MCP_PATH.fullmatch(path)) else None


def _origin_of(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)
