import logging
from functools import partial

from django.db import models, transaction

from apps.core.http.hosts import HostPattern
from apps.secrets import vault
from apps.tenancy.models import Named

logger = logging.getLogger(__name__)


class Secret(Named):
    id_prefix = "sec"

    #: Empty for a value that is in Vault.
    ciphertext = models.BinaryField()
    vault_version = models.PositiveIntegerField(null=True)
    hosts = models.JSONField()
    #: See `former_values`. The hosts of them all are also kept in the clear, to save decrypting.
    sealed_formers = models.BinaryField(null=True)
    former_hosts = models.JSONField(default=list)

    @property
    def vault_path(self) -> str:
        return f"{self.workspace_id}/{self.id}"

    @property
    def store(self) -> str:
        return "database" if self.vault_version is None else "vault"

    def remove(self) -> None:
        path = self.vault_path
        super().remove()
        transaction.on_commit(partial(_destroy, path))

    def binding_for(self, host: str, port: int) -> str | None:
        """The entry of `hosts` that covers a destination."""
        return next((entry for entry in self.hosts if HostPattern.parse(entry).matches(host, port)), None)


def _destroy(path: str) -> None:
    """Deletes a value from Vault, or only warns: a leaked secret must be removable while Vault is down."""
    try:
        if (present := vault.present()) is not None:
            present.destroy(path)
    except vault.VaultDown:
        logger.warning("A deleted secret's value stays in Vault, at %s. Delete it there.", path)
