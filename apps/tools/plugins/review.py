"""Validates a plugin package: its signature, its definitions, and the hosts and secrets that it declares."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings
from rest_framework import serializers

from apps.core.drf.serializers import Definition, Distinct, Host, Name, Prose, validated
from apps.core.errors import Code, Invalid, SoitError
from apps.core.http.hosts import HostPattern
from apps.egress.urls import destination_of
from apps.tenancy.definitions import NamedDefinition
from apps.tools.definitions import ToolSerializer
from apps.tools.mcp.definitions import McpServerSerializer
from apps.tools.models import McpServer, Tool
from apps.tools.plugins import packages
from apps.tools.plugins.packages import DESCRIPTOR, Package
from apps.tools.skills.definitions import SkillSerializer

MAX_PARTS = 500

_SERIALIZERS: dict[str, type[NamedDefinition]] = {
    "tools": ToolSerializer,
    "mcp_servers": McpServerSerializer,
    "skills": SkillSerializer,
}


class Version(serializers.RegexField):
    def __init__(self, **kwargs: Any) -> None:
        messages = {"invalid": "Give a version such as 1.2.0."}
        super().__init__(r"\A[A-Za-z0-9][A-Za-z0-9.+_-]*\Z", max_length=64, error_messages=messages, **kwargs)


class NeededSecret(Definition):
    name = Name()
    description = Prose(max_length=500, allow_blank=True, default="")


class Descriptor(Definition):
    plugin = serializers.IntegerField()
    name = Name()
    version = Version()
    description = Prose(max_length=2000, allow_blank=True, default="")
    hosts = Distinct(child=Host(), default=list)
    secrets = serializers.ListField(child=NeededSecret(), max_length=50, default=list)
    tools = serializers.ListField(child=serializers.DictField(), max_length=MAX_PARTS, default=list)
    mcp_servers = serializers.ListField(child=serializers.DictField(), max_length=50, default=list)


@dataclass(frozen=True)
class Review:
    package: Package
    name: str
    version: str
    description: str
    #: The fingerprint of the trusted key that signed it, or nothing.
    signed_by: str
    hosts: list[str]
    #: Each with `name`, `description` and `sent_to`.
    secrets: list[dict[str, Any]]
    #: By section, its definitions with their defaults filled in.
    parts: dict[str, list[dict[str, Any]]]


def review(package: Package) -> Review:
    signed_by = _trusted_signer(package)
    try:
        facts = validated(Descriptor, package.descriptor)
        declared = {secret["name"]: {**secret, "sent_to": []} for secret in facts["secrets"]}
        parts = {
            key: _checked(key, _numbered(key, facts[key]), set(declared)) for key in ("tools", "mcp_servers")
        }
        for key, model in (("tools", Tool), ("mcp_servers", McpServer)):
            for index, values in enumerate(parts[key]):
                _note_needs(f"{key}[{index}]", model(**values), facts["hosts"], declared)
    except Invalid as error:
        raise error.under(DESCRIPTOR) from None
    parts["skills"] = _checked("skills", package.skills, set())
    return Review(
        package,
        facts["name"],
        facts["version"],
        facts["description"],
        signed_by,
        facts["hosts"],
        list(declared.values()),
        parts,
    )


def _trusted_signer(package: Package) -> str:
    if (key := packages.signer_of(package)) is not None and key in settings.SOIT_PLUGIN_KEYS:
        return packages.fingerprint(key)
    if settings.SOIT_PRODUCTION or settings.SOIT_PLUGIN_SIGNATURES:
        why = (
            f"is signed by the key {packages.fingerprint(key)}, which is not trusted"
            if key
            else "is not signed"
        )
        raise SoitError(
            Code.FORBIDDEN, f"This plugin {why}. The operator lists trusted keys in SOIT_PLUGIN_KEYS."
        )
    return ""


def _numbered(key: str, items: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {f"{key}[{index}]": item for index, item in enumerate(items)}


def _checked(key: str, items: dict[str, dict[str, Any]], secrets: set[str]) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for place, item in items.items():
        try:
            if key == "tools" and item.get("kind", Tool.Kind.HTTP) != Tool.Kind.HTTP:
                raise Invalid({"kind": "A plugin holds no code, so its tools are all of kind http."})
            if key == "mcp_servers" and item.get("tools"):
                raise Invalid({"tools": "Only an owner sets these, once it is installed. Leave them out."})
            values = validated(_SERIALIZERS[key], item, only_secrets=secrets)
            if found.setdefault(values["name"], values) is not values:
                raise Invalid({"name": f"{values['name']!r} appears twice. Keep one."})
        except Invalid as error:
            raise error.under(place) from None
    return list(found.values())


def _note_needs(
    place: str, row: Tool | McpServer, hosts: list[str], secrets: dict[str, dict[str, Any]]
) -> None:
    url, auth = row.url if isinstance(row, McpServer) else row.http["url"], row.auth or {}
    for one in [url, *(auth[part] for part in ("issuer", "token_url", "authorize_url") if part in auth)]:
        to = destination_of(one)
        if not any(HostPattern.parse(host).matches(to.host, to.port) for host in hosts):
            raise Invalid({place: f"It uses {to}, which is not among the plugin's hosts. List it there."})
    for name in row.secret_names:
        if not (goes_to := url if name in row.sent_secret_names else auth.get("token_url")):
            raise Invalid({f"{place}.auth.token_url": "A plugin must say where its client's secret is sent."})
        host = str(destination_of(goes_to))
        secrets[name]["sent_to"] += [host] if host not in secrets[name]["sent_to"] else []
