from typing import Any, Self

from django.db import models

from apps.core.crypto.fields import EncryptedText
from apps.core.data.canonical import digest
from apps.core.models import JSONText
from apps.egress.urls import UrlArguments
from apps.ledger.models import Effect
from apps.tenancy.models import Membership
from apps.tools.models.plugins import Part

MCP_PREFIX = "mcp_tool:"


def is_oauth(auth: dict[str, Any] | None) -> bool:
    return auth is not None and auth["type"] == "oauth2"


class McpServer(Part):
    id_prefix = "mcp"

    description = models.TextField(blank=True)
    url = models.CharField("URL", max_length=2000)
    auth = models.JSONField(null=True)
    timeout_seconds = models.FloatField(default=30)
    untrusted = models.BooleanField(default=False)
    sync_seconds = models.PositiveIntegerField(default=300)
    #: The owner's overrides of the defaults, by the tool's name on the server.
    tool_settings = JSONText(default=dict)

    protocol = models.CharField(max_length=32, blank=True)
    #: The tool definitions that the server last listed, by name.
    offered = JSONText(default=dict)
    #: The reason why each unusable tool cannot be pinned, by name.
    unusable = JSONText(default=dict)
    pinned_at = models.DateTimeField(null=True)
    synced_at = models.DateTimeField("last read", null=True)
    next_sync_at = models.DateTimeField(null=True)
    last_error = EncryptedText(blank=True)
    #: The member whose OAuth connection the clock syncs with, if each member has their own.
    read_as = models.ForeignKey(Membership, models.SET_NULL, null=True, related_name="+")

    class Meta(Part.Meta):
        verbose_name = "MCP server"

    @property
    def ref(self) -> str:
        return f"mcp_server:{self.name}"

    @property
    def secret_names(self) -> list[str]:
        return [self.auth["secret_id"]] if self.auth and "secret_id" in self.auth else []

    @property
    def sent_secret_names(self) -> list[str]:
        """The secrets sent to the server's host.

        An OAuth client secret goes to the token endpoint instead.
        """
        return [] if is_oauth(self.auth) else self.secret_names


class Tool(Part):
    id_prefix = "tool"

    class Kind(models.TextChoices):
        HTTP = "http", "HTTP"
        FUNCTION = "function", "Function"
        MCP = "mcp", "MCP"

    class Drift(models.TextChoices):
        CHANGED = "changed"
        REMOVED = "removed"

    #: `SERVER:TOOL` for an MCP tool. No other tool's name can have a colon.
    name = models.CharField(max_length=200)
    kind = models.CharField(max_length=16, choices=Kind, default=Kind.HTTP)
    function = models.CharField(max_length=64, null=True)  # noqa: DJ001
    description = models.TextField(blank=True)
    effect = models.CharField(max_length=16, choices=Effect, default=Effect.WRITE)
    input_schema = JSONText()
    http = JSONText(null=True)
    #: Its `secret_id` is the secret's name, which never changes.
    auth = models.JSONField(null=True)
    timeout_seconds = models.FloatField(default=30)
    #: Null means 1 for a write, and 3 otherwise.
    max_attempts = models.PositiveSmallIntegerField(null=True)
    price = models.JSONField(null=True)
    untrusted = models.BooleanField(default=False)
    url_arguments = models.CharField(max_length=8, choices=UrlArguments, default=UrlArguments.CHECK)

    server = models.ForeignKey(McpServer, models.CASCADE, null=True, related_name="pinned", editable=False)
    #: An MCP tool's definition, as its server listed it and an owner accepted it.
    pin = JSONText(null=True)
    drift = models.CharField(max_length=8, choices=Drift, blank=True, default="", db_default="")

    @property
    def ref(self) -> str:
        return MCP_PREFIX + self.name if self.kind == Tool.Kind.MCP else f"tool:{self.kind}:{self.name}"

    @property
    def own_name(self) -> str:
        """The name without the `SERVER:` prefix."""
        return self.name.split(":", 1)[-1]

    @property
    def plain_name(self) -> str:
        return self.name.replace(":", "__", 1)

    @property
    def pin_digest(self) -> str:
        return digest(self.pin)

    @property
    def source_kind(self) -> str:
        return "plugin" if self.plugin_id else "mcp" if self.server_id else "builtin"

    @property
    def brought_by(self) -> str:
        return f"the MCP server {self.server}" if self.server else super().brought_by

    @property
    def secret_headers(self) -> dict[str, dict[str, str]]:
        headers = (self.http or {}).get("headers", {})
        return {name: value for name, value in headers.items() if isinstance(value, dict)}

    @property
    def secret_names(self) -> list[str]:
        return [
            one["secret_id"] for one in (self.auth or {}, *self.secret_headers.values()) if "secret_id" in one
        ]

    @property
    def sent_secret_names(self) -> list[str]:
        """The secrets sent to the tool's host. An OAuth client secret goes to the token endpoint instead."""
        if self.server is not None:
            return self.server.sent_secret_names
        return (
            [one["secret_id"] for one in self.secret_headers.values()]
            if is_oauth(self.auth)
            else self.secret_names
        )

    @classmethod
    def present(cls) -> models.QuerySet[Self]:
        return cls.objects.select_related("plugin").prefetch_related("server")

    @classmethod
    def lookup(cls, name_or_id: str) -> Self | None:
        """Finds a tool by name, id or ref."""
        tool = super().lookup(name_in(name_or_id))
        if tool is None:
            return None
        models.prefetch_related_objects([tool], "server")
        return tool if ":" not in name_or_id or tool.ref == name_or_id else None


def name_in(ref: str) -> str:
    return ref.removeprefix(MCP_PREFIX) if ref.startswith(MCP_PREFIX) else ref.rpartition(":")[2]


class Skill(Part):
    id_prefix = "skl"

    description = models.TextField()
    instructions = models.TextField()
    #: Text, by path.
    files = JSONText(default=dict)
