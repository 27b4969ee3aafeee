"""Validates and saves the egress lists of workspaces and tenants."""

from typing import Any

from django.conf import settings
from django.db import transaction

from apps.audit import services as audit
from apps.core.drf.serializers import Distinct, Host, Strict, validated
from apps.core.http.hosts import HostPattern, as_address
from apps.egress.addresses import judge_address
from apps.egress.models import Lists, TenantLists, WorkspaceLists
from apps.egress.verdicts import REASONS, Verdict
from apps.tenancy.actors import Actor
from apps.tenancy.changes import policy_changed, tenant_policy_changed
from apps.tenancy.definitions import Change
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


def present_lists() -> dict[str, Any]:
    return dict(EgressSerializer(workspace_lists()).data)


def tenant_lists(tenant: Tenant) -> TenantLists:
    return TenantLists.objects.filter(tenant=tenant).first() or TenantLists(tenant=tenant)


def would_change(data: Any) -> bool:
    return bool(_assign(workspace_lists(), data))


@transaction.atomic
def replace_lists(actor: Actor, data: Any) -> Change:
    actor.require(Action.GOVERN)
    actor.workspace.lock()
    lists = workspace_lists()
    if not (changes := _assign(lists, data)):
        return Change.UNCHANGED
    lists.save()
    audit.record(actor, "egress.updated", lists, changes)
    actor.workspace.raise_revision()
    policy_changed(actor, actor.workspace)
    return Change.UPDATED


@transaction.atomic
def replace_tenant_lists(actor: Actor, tenant: Tenant, data: Any) -> None:
    actor.require_instance_admin()
    Tenant.objects.select_for_update(no_key=True).get(id=tenant.id)
    lists = tenant_lists(tenant)
    if changes := _assign(lists, data):
        lists.save()
        tenant_policy_changed(actor, tenant, "tenant_egress.updated", lists, changes)


def _assign(lists: Lists, data: Any) -> dict[str, Any]:
    """Sets the lists, and returns what was added to and removed from each."""
    changes = {}
    for name, entries in validated(EgressSerializer, data).items():
        old, new = set(getattr(lists, name)), set(entries)
        if old != new:
            changes[name] = {"added": sorted(new - old), "removed": sorted(old - new)}
            setattr(lists, name, entries)
    return changes
