from django.db import models

from apps.ledger.models import CLIENT_TOOL_PREFIX, Effect
from apps.tenancy.models import Named


class ClientTool(Named):
    """A tool that clients run themselves. It has a row once a client offers it, or an owner sets it up."""

    id_prefix = "clt"

    name = models.CharField(max_length=128)
    #: Until an owner has set them, the next two fields do not count, and the row is only in the inventory.
    is_set = models.BooleanField(default=False)
    effect = models.CharField(max_length=16, choices=Effect, default=Effect.WRITE.value)
    untrusted = models.BooleanField(default=True)
    is_offered = models.BooleanField(default=False)

    @classmethod
    def present(cls) -> models.QuerySet["ClientTool"]:
        return cls.objects.filter(is_set=True)

    @property
    def ref(self) -> str:
        return CLIENT_TOOL_PREFIX + self.name

    def remove(self) -> None:
        if self.is_offered:
            ClientTool.objects.filter(id=self.id).update(is_set=False)
        else:
            self.delete()
