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

    kind = models.CharField(max_length=16, choices=Kind, default=Kind.HTTP)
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
    url_arguments = models.CharField(max_length=8, choices=UrlArguments, default=UrlArguments.CHECK)

    @property
    def ref(self) -> str:
        return f"tool:{self.kind}:{self.name}"

    @property
    def secret_names(self) -> list[str]:
        return [self.auth["secret_id"]] if self.auth else []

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
