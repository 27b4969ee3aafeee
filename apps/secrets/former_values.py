"""Remembers what a secret was before it was rotated or unbound, since its hosts can still echo that.

A former value is only ever scrubbed, and only from the hosts that it was bound to. Scrubbing it from another
would let that host's owner test guesses at it.
"""

import json
from dataclasses import asdict, dataclass, replace

from apps.core.crypto import keyring
from apps.core.http.hosts import HostPattern
from apps.secrets import store, vault
from apps.secrets.models import Secret

#: Fewer than the ten versions that Vault keeps by default.
KEPT = 5

#: What was read from Vault, by a secret's id and a version. Empty if Vault has lost it.
_from_vault: dict[tuple[str, int], str] = {}


@dataclass(frozen=True, repr=False)
class Former:
    #: With no ports.
    hosts: list[str]
    #: Empty for a value that is in Vault.
    value: str
    vault_version: int | None


def remember(secret: Secret) -> None:
    """Adds the present value and hosts to the former ones. Call it before changing either, and then save."""
    try:
        value = store.read(secret) if secret.vault_version is None else ""
    except keyring.Undecryptable:
        # Entering a value again is how an owner recovers from a lost key.
        return
    newest = Former(
        sorted({HostPattern.parse(entry).host for entry in secret.hosts}), value, secret.vault_version
    )
    _store(secret, [*(one for one in _stored(secret) if one != newest), newest][-KEPT:])


def move(secret: Secret, destination: str) -> None:
    """Moves the former values to Vault or to the database. Call it before writing the present one."""
    if formers := _stored(secret):
        moved = _in_vault if destination == "vault" else _in_database
        _store(secret, [moved(secret, one) for one in formers])


def known_to(secret: Secret, host: str) -> list[str]:
    return [_value(secret, one) for one in _bound_to(secret, host)]


def are_at_hand(secret: Secret, host: str) -> bool:
    """Whether `known_to` can answer without asking Vault."""
    versions = (one.vault_version for one in _bound_to(secret, host))
    return all(version is None or (secret.id, version) in _from_vault for version in versions)


def _bound_to(secret: Secret, host: str) -> list[Former]:
    return [one for one in _stored(secret) if host in one.hosts] if host in secret.former_hosts else []


def _value(secret: Secret, former: Former) -> str:
    if former.vault_version is None or (present := vault.present()) is None:
        return former.value
    if (key := (secret.id, former.vault_version)) not in _from_vault:
        _from_vault[key] = present.read(secret.vault_path, former.vault_version) or ""
    return _from_vault[key]


def _in_vault(secret: Secret, former: Former) -> Former:
    if not former.value or (present := vault.present()) is None:
        return former
    return replace(former, value="", vault_version=present.write(secret.vault_path, former.value))


def _in_database(secret: Secret, former: Former) -> Former:
    return replace(former, value=_value(secret, former), vault_version=None)


def _stored(secret: Secret) -> list[Former]:
    try:
        data = keyring.decrypt(secret.sealed_formers, owner=secret.id) if secret.sealed_formers else b"[]"
    except keyring.Undecryptable:
        return []
    return [Former(**fields) for fields in json.loads(data)]


def _store(secret: Secret, formers: list[Former]) -> None:
    secret.sealed_formers = keyring.encrypt(json.dumps(list(map(asdict, formers))).encode(), owner=secret.id)
    secret.former_hosts = sorted({host for one in formers for host in one.hosts})
