"""A workspace's lists joined with its tenant's, and the decision about a host."""

from collections.abc import Sequence
from dataclasses import dataclass

from apps.core.http.hosts import Address, HostPattern, as_address
from apps.egress.addresses import unwrap
from apps.egress.models import WorkspaceLists
from apps.egress.urls import Destination
from apps.egress.verdicts import Verdict
from apps.tenancy.inheritance import inherited
from apps.tenancy.models import Workspace


@dataclass(frozen=True)
class EgressPolicy:
    allow: tuple[HostPattern, ...] = ()
    allow_private: tuple[HostPattern, ...] = ()
    block: tuple[HostPattern, ...] = ()
    #: The verdict on a host that is on no list.
    otherwise: Verdict = Verdict.NOT_LISTED

    @classmethod
    def of(cls, *lists: WorkspaceLists) -> "EgressPolicy":
        closed = [row for row in lists if row.is_inherited and not row.workspaces_may_add]

        def joined(name: str, rows: Sequence[WorkspaceLists]) -> tuple[HostPattern, ...]:
            return tuple(HostPattern.parse(entry) for row in rows for entry in getattr(row, name))

        return cls(
            allow=joined("allow", closed or lists),
            allow_private=joined("allow_private", closed or lists),
            block=joined("block", lists),
            otherwise=Verdict.NOT_LISTED_BY_TENANT if closed else Verdict.NOT_LISTED,
        )

    def judge_host(self, destination: Destination) -> Verdict:
        host, port = destination.host, destination.port
        if any(pattern.matches(host, port) for pattern in self.block):
            return Verdict.BLOCKED
        if any(pattern.matches(host, port) for pattern in self.allow_private):
            return Verdict.ALLOWED_PRIVATE
        return (
            Verdict.ALLOWED if any(pattern.matches(host, port) for pattern in self.allow) else self.otherwise
        )

    def blocks_address(self, address: Address, port: int) -> bool:
        """A blocked address stays blocked under any name and in any spelling."""
        blocked = ((as_address(pattern.host), pattern.port) for pattern in self.block)
        return any(
            entry and unwrap(entry) == unwrap(address) and only in (None, port) for entry, only in blocked
        )


def load_policy(workspace: Workspace) -> EgressPolicy:
    return EgressPolicy.of(*WorkspaceLists.objects.all(), *inherited(WorkspaceLists, workspace))
