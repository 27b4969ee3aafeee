"""Validates and saves the egress lists of workspaces and tenants."""

from typing import Any

from django.conf import settings
from rest_framework import serializers

from apps.audit import services as audit
from apps.core.drf.serializers import Distinct, Host, Strict
from apps.core.errors import Invalid
from apps.core.http.hosts import HostPattern, as_address
from apps.egress.addresses import judge_address
from apps.egress.models import WorkspaceLists
from apps.egress.verdicts import REASONS, Verdict
from apps.tenancy.actors import Actor
from apps.tenancy.changes import policy_changed
from apps.tenancy.definitions import Setting
from apps.tenancy.inheritance import inherited
from apps.tenancy.models import Workspace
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


class TenantEgressSerializer(EgressSerializer):
    workspaces_may_add = serializers.BooleanField(
        default=True, help_text="With false, its workspaces can reach only the hosts that are listed here."
    )


def workspace_lists() -> WorkspaceLists:
    return WorkspaceLists.objects.first() or WorkspaceLists()


def tenant_lists(workspace: Workspace) -> WorkspaceLists:
    """The lists that a workspace inherits."""
    return next(iter(inherited(WorkspaceLists, workspace)), WorkspaceLists())


class _Egress(Setting):
    def describe(self) -> dict[str, Any]:
        return dict(self.serializer(workspace_lists()).data)

    def differs(self, values: dict[str, Any], before: dict[str, Any]) -> bool:
        """Ignores the order of each list."""
        return bool(_changes(before, values))

    def store(self, actor: Actor, values: dict[str, Any], before: dict[str, Any]) -> None:
        changes = _changes(before, values)
        _refuse_idle_additions(actor.workspace, changes)
        lists, _ = WorkspaceLists.objects.update_or_create(workspace=actor.workspace, defaults=values)
        audit.record(actor, "egress.updated", lists, changes)
        actor.workspace.raise_revision()
        policy_changed(actor, actor.workspace)


EGRESS = _Egress("egress", EgressSerializer, Action.GOVERN)
TENANT_EGRESS = _Egress("egress", TenantEgressSerializer, Action.GOVERN)


def egress_setting(workspace: Workspace) -> Setting:
    return TENANT_EGRESS if workspace.is_management else EGRESS


def _changes(before: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """For a list, what was added and removed. For any other field, its new value."""
    changes: dict[str, Any] = {}
    for name, new in values.items():
        if not isinstance(new, list):
            changes |= {name: new} if new != before[name] else {}
        elif (old := set(before[name])) != set(new):
            changes[name] = {"added": sorted(set(new) - old), "removed": sorted(old - set(new))}
    return changes


def _refuse_idle_additions(workspace: Workspace, changes: dict[str, Any]) -> None:
    """Refuses a host that the tenant would not let the workspace reach."""
    if (tenants := tenant_lists(workspace)).workspaces_may_add:
        return
    for name in changes.keys() & {"allow", "allow_private"}:
        if idle := [host for host in changes[name]["added"] if host not in getattr(tenants, name)]:
            raise Invalid({name: f"Only the tenant's admins can allow a host. Ask them to add {idle[0]}."})
