"""Reads how an operation is authenticated."""

from dataclasses import dataclass, field
from typing import Any

from apps.tools.openapi.description import Description


@dataclass
class Security:
    #: Each way that a tool's `auth` can carry, without its secret. The description's first choice is first.
    ways: list[dict[str, Any]] = field(default_factory=list)
    #: The place and the lower-case name of each parameter that is a credential.
    credentials: set[tuple[str, str]] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)


def security_of(description: Description, operation: dict[str, Any]) -> Security:
    root, found = description.root, Security()
    components = root.get("components") or {}
    schemes = root.get("securityDefinitions") or components.get("securitySchemes") or {}
    #: For each alternative, what a tool's `auth` leaves unmet.
    gaps = []
    for alternative in operation.get("security", root.get("security")) or ():
        ways: list[dict[str, Any]] = []
        unmet = []
        for name in alternative:
            description.count(10)
            scheme = description.follow(schemes.get(name)) or {}
            if scheme.get("type") == "apiKey":
                found.credentials.add((scheme["in"], scheme["name"].lower()))
            if (way := _way(scheme)) and not ways:
                ways.append(way)
            else:
                unmet.append(_what_to_do(name, scheme, way))
        found.ways += ways
        gaps.append(unmet)
    found.warnings = min(gaps, key=len, default=[])
    return found


def _way(scheme: dict[str, Any]) -> dict[str, Any] | None:
    kind = str(scheme.get("scheme") if scheme.get("type") == "http" else scheme.get("type")).lower()
    if kind == "apikey" and scheme["in"] == "header":
        return {"type": "api_key", "header": scheme["name"]}
    if kind in ("oauth2", "openidconnect"):
        return {"type": "oauth2"}
    return {"type": kind} if kind in ("basic", "bearer") else None


def _what_to_do(name: str, scheme: dict[str, Any], way: dict[str, Any] | None) -> str:
    needs = f"It needs the credential {name[:100]}"
    if way:
        header = way.get("header", "Authorization")[:100]
        return f"{needs} as well. After the import, add the header {header} with a secret."
    if scheme.get("in") == "cookie":
        prefix = f"{scheme['name'][:100]}="
        return (
            f"{needs} in a cookie. After the import, add the header Cookie with a secret, after {prefix!r}."
        )
    if scheme.get("in") == "query":
        return f"{needs} in the URL, where no secret is sent. It works only if the API takes a header too."
    return f"{needs}, of a kind that a tool cannot send. It works only if the API takes another."
