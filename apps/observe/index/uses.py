"""When a call last used each secret, grant and entry of the egress list."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import cache
from typing import Any

from django.db.models import QuerySet

from apps.core.crypto import keyring
from apps.core.crypto.fields import is_token
from apps.core.http.hosts import HostPattern
from apps.egress.services import workspace_lists
from apps.ledger.models import Step
from apps.observe.models import LastUse
from apps.observe.seal.records import in_batches

Kind = LastUse.Kind
#: By kind and name.
Uses = Mapping[tuple[str, str], datetime]

_DECIDED = ("egress__host", "egress__argument_hosts", "secrets", "permission__grant_ids")


def covers(entry: str, host: HostPattern) -> bool:
    """A default port is not written, so any port on the host counts then."""
    pattern = HostPattern.parse(entry)
    return pattern.matches(host.host, host.port or pattern.port or 0)


def in_steps(steps: QuerySet[Step]) -> Uses:
    """A host among a call's arguments is content, so only the entries that now allow it are named."""
    lists, column = workspace_lists(), Step._meta.get_field("decisions")

    @cache
    def entries_for(host: str) -> list[str]:
        parsed = HostPattern.parse(host)
        return [entry for entry in (*lists.allow, *lists.allow_private) if covers(entry, parsed)]

    def used(host: Any, named: Any, secrets: Any, grant_ids: Any) -> Iterator[tuple[str, str]]:
        for one in (*([host] if host else ()), *_decrypted(column, named)):
            yield from ((Kind.HOST, entry) for entry in entries_for(one))
        yield from ((Kind.SECRET, secret["secret_id"]) for secret in secrets or ())
        yield from ((Kind.GRANT, grant_id) for grant_id in grant_ids or ())

    rows = steps.order_by().values_list("created_at", *(f"decisions__{path}" for path in _DECIDED))
    return _latest((key, time) for time, *decided in rows.iterator() for key in used(*decided))


def store(uses: Uses) -> None:
    """Lock the index first."""
    for keys in in_batches(list(uses)):
        rows = LastUse.objects.filter(name__in=[name for _, name in keys])
        stored = {(kind, name): time for kind, name, time in rows.values_list("kind", "name", "used_at")}
        LastUse.objects.bulk_create(
            [
                LastUse(kind=key[0], name=key[1], used_at=uses[key])
                for key in keys
                if key not in stored or stored[key] < uses[key]
            ],
            update_conflicts=True,
            unique_fields=["workspace", "name", "kind"],
            update_fields=["used_at"],
        )


def _decrypted(column: Any, named: Any) -> Iterable[str]:
    try:
        hosts: Iterable[str] = column.value_in(named) if is_token(named) else named or ()
    except keyring.Undecryptable:
        # One run must not keep all later ones out of the index.
        return ()
    return hosts


def _latest(times: Iterable[tuple[tuple[str, str], datetime]]) -> Uses:
    latest: dict[tuple[str, str], datetime] = {}
    for key, time in times:
        latest[key] = max(time, latest.get(key, time))
    return latest
