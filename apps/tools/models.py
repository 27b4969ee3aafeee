from typing import Self

from django.db import models

from apps.core.models import JSONText
from apps.egress.urls import UrlArguments
from apps.ledger.models import Effect
from apps.secrets.models import Secret
from apps.tenancy.models import Named


class Tool(Named):
    id_prefix = "tool"

    class Kind(models.TextChoices):
        HTTP = "http", "HTTP"
        FUNCTION = "function", "Function"

    kind = models.CharField(max_length=16, choices=Kind, default=Kind.HTTP)
    function = models.CharField(max_length=64, null=True)  # noqa: DJ001
    description = models.TextField(blank=True)
    effect = models.CharField(max_length=16, choices=Effect, default=Effect.WRITE)
    input_schema = JSONText()
    http = JSONText(null=True)
    #: Its `secret_id` is the secret's name, which never changes.
    auth = models.JSONField(null=True)
    timeout_seconds = models.FloatField(default=30)
    #: Null leaves it to the effect.
    max_attempts = models.PositiveSmallIntegerField(null=True)
    price = models.JSONField(null=True)
    untrusted = models.BooleanField(default=False)
    url_arguments = models.CharField(max_length=8, choices=UrlArguments, default=UrlArguments.CHECK)

    @property
    def ref(self) -> str:
        return f"tool:{self.kind}:{self.name}"

    @property
    def secret_headers(self) -> dict[str, dict[str, str]]:
        headers = (self.http or {}).get("headers", {})
        return {name: value for name, value in headers.items() if isinstance(value, dict)}

    @property
    def secret_names(self) -> list[str]:
        return [
            reference["secret_id"] for reference in (self.auth, *self.secret_headers.values()) if reference
        ]

    @classmethod
    def lookup(cls, name_or_id: str) -> Self | None:
        """A ref will do as well."""
        tool = super().lookup(name_or_id.rpartition(":")[2])
        return tool if tool is None or ":" not in name_or_id or tool.ref == name_or_id else None


def users_of(ref: str) -> list[str]:
    kind, _, name = ref.partition(":")
    if kind != Secret._meta.verbose_name:
        return []
    return [f"tool {tool}" for tool in Tool.objects.all() if name in tool.secret_names]
