"""Validates and saves the egress lists of workspaces and tenants."""

from typing import Any

from django.conf import settings
from django.db import transaction

from apps.audit import services as audit
from apps.core.drf.serializers import Distinct, Host, Strict
from apps.core.http.hosts import HostPattern, as_address
from apps.egress.addresses import judge_address
from apps.egress.models import Lists, TenantLists, WorkspaceLists
from apps.egress.verdicts import REASONS, Verdict
from apps.tenancy.actors import Actor
from apps.tenancy.changes import policy_changed, tenant_policy_changed
from apps.tenancy.definitions import Setting
from apps.tenancy.models import Tenant
from apps.tenancy.roles import Action


def _address_verdict(pattern: HostPattern, *, private_allowed: bool) -> Verdict:
    address = as_address("127.0.0.1" if pattern.host == "localhost" else pattern.host)
    if address is None:
        return Verdict.ALLOWED
    return judge_address(address, private_allowed=private_allowed, networks=settings.SOIT_PRIVATE_NETWORKS)


class PublicHost(Host):
    def problem(self, pattern: HostPattern) -> str | None:
        verdict = _address_verdict(pattern, private_allowed=False)
        if verdict is Verdict.PRIVATE:
            return f"{pattern} is a private address. List it in allow_private, as host:port."
        return None if verdict.allows else f"{pattern} cannot be listed: {REASONS[verdict]}"


class PrivateHost(Host):
    def problem(self, pattern: HostPattern) -> str | None:
        if not (verdict := _address_verdict(pattern, private_allowed=True)).allows:
            return f"{pattern} cannot be listed: {REASONS[verdict]}"
        if pattern.wildcard or pattern.port is None:
            return "Give an exact host:port, such as 127.0.0.1:11434."
        return None


class EgressSerializer(Strict):
    allow = Distinct(
        child=PublicHost(), default=list, help_text="Public hosts. *.example.com covers subdomains."
    )
    allow_private = Distinct(
        child=PrivateHost(), default=list, help_text="Exact host:port on a private network."
    )
    block = Distinct(child=Host(), default=list, help_text="Wins over both other lists.")


def workspace_lists() -> WorkspaceLists:
    return WorkspaceLists.objects.first() or WorkspaceLists()


def tenant_lists(tenant: Tenant) -> TenantLists:
    return TenantLists.objects.filter(tenant=tenant).first() or TenantLists(tenant=tenant)


class _Egress(Setting):
    def describe(self) -> dict[str, Any]:
        return dict(self.serializer(workspace_lists()).data)

    def differs(self, values: dict[str, Any], before: dict[str, Any]) -> bool:
        """Ignores the order of each list."""
        return any(set(entries) != set(before[name]) for name, entries in values.items())

    def store(self, actor: Actor, values: dict[str, Any], before: dict[str, Any]) -> None:
        lists = workspace_lists()
        changes = _assign(lists, values)
        lists.save()
        audit.record(actor, "egress.updated", lists, changes)
        actor.workspace.raise_revision()
        policy_changed(actor, actor.workspace)


EGRESS = _Egress("egress", EgressSerializer, Action.GOVERN)


@transaction.atomic
def replace_tenant_lists(actor: Actor, tenant: Tenant, data: Any) -> None:
    actor.require_instance_admin()
    tenant.lock()
    lists = tenant_lists(tenant)
    if changes := _assign(lists, EGRESS.validate(data)):
        lists.save()
        tenant_policy_changed(actor, tenant, "tenant_egress.updated", lists, changes)


def _assign(lists: Lists, values: dict[str, Any]) -> dict[str, Any]:
    """Sets the lists, and returns what was added to and removed from each."""
    changes = {}
    for name, entries in values.items():
        old, new = set(getattr(lists, name)), set(entries)
        if old != new:
            changes[name] = {"added": sorted(new - old), "removed": sorted(old - new)}
            setattr(lists, name, entries)
    return changes
