"""Where a secret's value is: in its row, encrypted, or in Vault.

A row names one version in Vault. So a value and its hosts change together, in the row's commit.
"""

from apps.core.crypto import keyring
from apps.core.errors import Code, SoitError
from apps.core.scope import current_workspace_id
from apps.secrets import vault
from apps.secrets.models import Secret

#: By a secret's id, the version and the value that were last read. Only for scrubbing, never for sending.
_last_read: dict[str, tuple[int, str]] = {}


class Lost(SoitError):
    def __init__(self, secret: Secret) -> None:
        super().__init__(
            Code.SERVICE_UNAVAILABLE,
            f"Vault does not have the value of the secret {secret.name!r}. "
            "An owner can enter it again under Admin > Secrets.",
            {"secret_id": secret.id},
        )


def read(secret: Secret) -> str:
    if secret.vault_version is None:
        return keyring.decrypt(secret.ciphertext, owner=secret.id).decode()
    if (present := vault.present()) is None:
        raise vault.VaultDown("is not configured", "SOIT_VAULT_URL is off")
    if (value := present.read(secret.vault_path, secret.vault_version)) is None:
        raise Lost(secret)
    _last_read[secret.id] = secret.vault_version, value
    return value


def to_scrub(secret: Secret) -> str:
    """A secret's value for scrubbing, from the cache if possible. Empty if Vault has lost it."""
    version, value = _last_read.get(secret.id, (0, ""))
    try:
        return value if version == secret.vault_version else read(secret)
    except Lost:
        return ""


def is_at_hand(secret: Secret) -> bool:
    """Whether `to_scrub` can answer without asking Vault."""
    return secret.vault_version in (None, _last_read.get(secret.id, (0,))[0])


def write(secret: Secret, value: str, *, in_database: bool = False) -> None:
    """Stores a new value, which takes effect when the caller saves the row."""
    secret.workspace_id = secret.workspace_id or current_workspace_id()
    if in_database or (present := vault.present()) is None:
        secret.ciphertext, secret.vault_version = keyring.encrypt(value.encode(), owner=secret.id), None
    else:
        secret.ciphertext, secret.vault_version = b"", present.write(secret.vault_path, value)
