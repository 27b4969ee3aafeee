"""Hands out secrets' values, for one destination at a time."""

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar, cast

from apps.core.errors import Code, SoitError
from apps.core.http.hosts import HostPattern, join_host
from apps.core.loop import in_database, in_threads
from apps.secrets import former_values, store, vault
from apps.secrets.models import Secret
from apps.secrets.scrubber import Scrubber
from apps.tenancy.inheritance import inherited, workspace_in_scope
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
    """The secrets by id, still encrypted. A value is decrypted only for a call to its hosts."""
    return {secret.id: secret for secret in _own_and_tenants(workspace)}


def _own_and_tenants(workspace: Workspace) -> list[Secret]:
    """The tenant's are for its providers and its classifier, and for scrubbing."""
    tenants = inherited(Secret, workspace)
    for secret in tenants:
        # No definition of the workspace's can give such a name.
        secret.name = secret.full_name
    return [*Secret.objects.all(), *tenants]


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
    return await _opened(stored.values(), sent, records, host)


async def scrubber_for(host: str) -> Scrubber:
    """Scrubs all that a host may have been sent by the workspace that is in scope."""
    stored = await in_database(lambda: _own_and_tenants(workspace_in_scope()))
    return (await _opened(stored, [], [], host)).scrubber


async def _opened(
    stored: Collection[Secret], sent: list[Secret], records: list[dict[str, str]], host: str
) -> ResolvedSecrets:
    # A host can echo any secret that it was ever sent, not only this call's.
    others = [
        secret
        for secret in stored
        if secret not in sent and any(HostPattern.parse(entry).host == host for entry in secret.hosts)
    ]
    changed = [secret for secret in stored if host in secret.former_hosts]

    def opened() -> ResolvedSecrets:
        values = {secret.id: store.read(secret) for secret in sent}
        former = [value for secret in changed for value in former_values.known_to(secret, host) if value]
        return ResolvedSecrets(values, records, Scrubber([*values.values(), *_to_scrub(others), *former]))

    is_at_hand = vault.present() is None or (
        not any(secret.vault_version for secret in sent)
        and all(map(store.is_at_hand, others))
        and all(former_values.are_at_hand(secret, host) for secret in changed)
    )
    return opened() if is_at_hand else await in_threads(_readers, opened)


def scrub_all(value: T) -> T:
    """Takes every secret of the workspace out of what a person has written."""
    if not value:
        return value
    stored = list(Secret.objects.all())
    former = {
        one
        for secret in stored
        for host in secret.former_hosts
        for one in former_values.known_to(secret, host)
    }
    return cast(T, Scrubber(_to_scrub(stored)).also(former).value(value))


def _to_scrub(secrets: Iterable[Secret]) -> Iterable[str]:
    return filter(None, map(store.to_scrub, secrets))
