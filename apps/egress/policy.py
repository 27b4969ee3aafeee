"""A workspace's lists joined with its tenant's, and the decision about a host."""

from dataclasses import dataclass

from apps.core.http.hosts import Address, HostPattern, as_address
from apps.egress.addresses import unwrap
from apps.egress.models import Lists, TenantLists, WorkspaceLists
from apps.egress.urls import Destination
from apps.egress.verdicts import Verdict
from apps.tenancy.models import Workspace


@dataclass(frozen=True)
class EgressPolicy:
    allow: tuple[HostPattern, ...] = ()
    allow_private: tuple[HostPattern, ...] = ()
    block: tuple[HostPattern, ...] = ()

    @classmethod
    def of(cls, *lists: Lists) -> "EgressPolicy":
        def joined(name: str) -> tuple[HostPattern, ...]:
            return tuple(HostPattern.parse(entry) for row in lists for entry in getattr(row, name))

        return cls(joined("allow"), joined("allow_private"), joined("block"))

    def judge_host(self, destination: Destination) -> Verdict:
        host, port = destination.host, destination.port
        if any(pattern.matches(host, port) for pattern in self.block):
            return Verdict.BLOCKED
        if any(pattern.matches(host, port) for pattern in self.allow_private):
            return Verdict.ALLOWED_PRIVATE
        return (
            Verdict.ALLOWED
            if any(pattern.matches(host, port) for pattern in self.allow)
            else Verdict.NOT_LISTED
        )

    def blocks_address(self, address: Address, port: int) -> bool:
        """A blocked address stays blocked under any name and in any spelling."""
        blocked = ((as_address(pattern.host), pattern.port) for pattern in self.block)
        return any(
            entry and unwrap(entry) == unwrap(address) and only in (None, port) for entry, only in blocked
        )


def load_policy(workspace: Workspace) -> EgressPolicy:
    return EgressPolicy.of(
        *WorkspaceLists.objects.all(), *TenantLists.objects.filter(tenant_id=workspace.tenant_id)
    )
