"""Hands out secrets' values, for one destination at a time."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar, cast

from apps.core.errors import Code, SoitError
from apps.core.http.hosts import HostPattern, join_host
from apps.core.loop import in_threads
from apps.secrets import store, vault
from apps.secrets.models import Secret
from apps.secrets.scrubber import Scrubber
from apps.tenancy.models import Workspace
from apps.tenancy.snapshots import per_revision

T = TypeVar("T")

_readers = ThreadPoolExecutor(vault.THREADS, thread_name_prefix="vault")


@dataclass(frozen=True)
class ResolvedSecrets:
    values: Mapping[str, str] = field(repr=False)
    #: For the ledger: each secret's id and name, and the host binding that allowed sending it.
    records: list[dict[str, str]]
    scrubber: Scrubber


NOTHING = ResolvedSecrets({}, [], Scrubber([]))


@per_revision
def secrets_snapshot(workspace: Workspace) -> Mapping[str, Secret]:
    """The workspace's secrets by id, still encrypted. A value is decrypted only for a call to its hosts."""
    return {secret.id: secret for secret in Secret.objects.all()}


async def resolve_secrets(
    stored: Mapping[str, Secret], secret_ids: Iterable[str], host: str, port: int
) -> ResolvedSecrets:
    """Reads the values to send to a host. They are never cached, so sealing Vault stops them at once."""
    destination = join_host(host, port)
    sent, records = [stored[secret_id] for secret_id in secret_ids], []
    for secret in sent:
        if (binding := secret.binding_for(host, port)) is None:
            raise SoitError(
                Code.SECRET_NOT_FOR_HOST,
                f"The secret {secret.name!r} is not bound to {destination}. "
                "An owner can add the host to it under Admin > Secrets.",
                {"secret_id": secret.id, "host": destination},
            )
        records.append(
            {"secret_id": secret.id, "name": secret.name, "host": destination, "bound_to": binding}
        )
    # A host can echo any secret that it was ever sent, not only this call's.
    others = [
        secret
        for secret in stored.values()
        if secret not in sent and any(HostPattern.parse(entry).host == host for entry in secret.hosts)
    ]

    def opened() -> ResolvedSecrets:
        values = {secret.id: store.read(secret) for secret in sent}
        return ResolvedSecrets(values, records, Scrubber([*values.values(), *_to_scrub(others)]))

    if any(secret.vault_version for secret in sent) or not all(map(store.is_at_hand, others)):
        return await in_threads(_readers, opened)
    return opened()


def scrub_all(value: T) -> T:
    """Takes every secret of the workspace out of what a person has written."""
    return cast(T, Scrubber(_to_scrub(Secret.objects.all())).value(value)) if value else value


def _to_scrub(secrets: Iterable[Secret]) -> Iterable[str]:
    return filter(None, map(store.to_scrub, secrets))
