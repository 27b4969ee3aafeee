from django.db import models

from apps.core.hosts import HostPattern
from apps.tenancy.models import Named


class Secret(Named):
    id_prefix = "sec"

    ciphertext = models.BinaryField()
    hosts = models.JSONField()

    def binding_for(self, host: str, port: int) -> str | None:
        """The entry of `hosts` that covers a destination."""
        return next((entry for entry in self.hosts if HostPattern.parse(entry).matches(host, port)), None)
