"""The admin's overview: whatever is refusing, stuck or waiting for a person now."""

from collections.abc import Iterator

from django.db.models import Count
from django.urls import reverse

from apps.approvals.models import Approval
from apps.console.presenters import attention, obstacles, refusals, stuck
from apps.console.presenters.attention import Notice
from apps.egress.policy import load_policy
from apps.evals.models import Release
from apps.ledger.models import Run, ToolCall
from apps.ledger.statuses import Status
from apps.llm.models import Provider
from apps.policy.holds import of_tenant
from apps.policy.models import Hold, HostRequest
from apps.tenancy.actors import Actor
from apps.tenancy.directory.owners import ownerless
from apps.tenancy.models import Membership
from apps.tools.models import McpServer, Tool

_RELEASES = {Release.State.AWAITING_REVIEW: "waits for a review", Release.State.BLOCKED: "is blocked"}


def notices(actor: Actor) -> list[Notice]:
    """Errors come first."""
    found = [
        *_on_hold(actor),
        *_waiting_for_people(actor),
        *stuck.now(actor),
        *refusals.by_budgets(actor.workspace),
        *refusals.by_limits(actor.workspace),
        *_unreachable(actor),
        *attention.matters(),
    ]
    return sorted(found, key=lambda notice: notice.tone != "error")


def tenant_notices(actor: Actor) -> list[Notice]:
    found = [*_on_hold(actor), *refusals.by_budgets(actor.workspace), *attention.failing_streams()]
    if names := [one.title for one in ownerless(actor.workspace.tenant)]:
        link = f"{_counted(len(names), 'workspace has', 'workspaces have')} no owner"
        found.append(Notice(link, _list_of("tenancy_directoryuser"), f": {', '.join(names)}."))
    return found


def _on_hold(actor: Actor) -> Iterator[Notice]:
    if holds := [*of_tenant(actor.workspace), *Hold.objects.order_by("id")]:
        yield Notice("On hold", _list_of("policy_hold"), f": {', '.join(map(str, holds))}.", "error")


def _waiting_for_people(actor: Actor) -> Iterator[Notice]:
    """Each count is that of the rows which its link opens."""
    if count := Approval.objects.filter(Approval.having(Approval.State.PENDING)).count():
        url = _list_of("approvals_approval", "?status=pending")
        yield Notice(f"{_counted(count, 'call waits', 'calls wait')} for approval", url, ".")
    if count := HostRequest.objects.filter(status=HostRequest.State.PENDING).count():
        url = _list_of("policy_hostrequest", "?status__exact=pending")
        yield Notice(f"{_counted(count, 'request', 'requests')} for a host", url, " to decide.")
    if count := ToolCall.objects.filter(status=ToolCall.State.IN_DOUBT).count():
        text = ". Only an owner or admin can say what happened."
        yield Notice(
            f"{_counted(count, 'call is', 'calls are')} in doubt", _list_of("ledger_callindoubt"), text
        )
    runs = dict(Run.objects.filter(ended_at=None).values_list("status").annotate(Count("id")).order_by())
    if count := runs.get(Status.WAITING_INPUT, 0):
        url = _list_of("ledger_run", f"?status__exact={Status.WAITING_INPUT}")
        yield Notice(f"{_counted(count, 'run waits', 'runs wait')} for an answer", url, ".")
    if count := runs.get(Status.PAUSED, 0):
        url = _list_of("ledger_run", f"?status__exact={Status.PAUSED}")
        text = ", by a person, a hold or a call in doubt."
        yield Notice(f"{_counted(count, 'run is', 'runs are')} paused", url, text)
    for release in Release.objects.filter(ended_at=None, status__in=_RELEASES).order_by("id"):
        url = reverse("console:release", args=[release.id])
        yield Notice(f"A release of {release.subject}", url, f" {_RELEASES[Release.State(release.status)]}.")
    if actor.workspace.requires_mfa and (
        lacking := Membership.of_people().filter(user__mfa_since=None).count()
    ):
        text = f" lack the second factor that is required: {lacking}. They and their keys are refused."
        yield Notice("Some members", _list_of("tenancy_membership"), text)


def _unreachable(actor: Actor) -> Iterator[Notice]:
    policy = load_policy(actor.workspace)
    drifted = set(Tool.objects.exclude(drift="").values_list("server_id", flat=True))
    blocked = " cannot be called, because of the egress lists or its secret's hosts."
    for provider in Provider.objects.order_by("name"):
        if any(obstacles.obstacles_to(provider, policy)):
            url = reverse("admin:llm_provider_change", args=[provider.id])
            yield Notice(f"The provider {provider}", url, blocked, "error")
    for server in McpServer.objects.exclude(plugin__enabled=False).order_by("name"):
        name, url = f"The MCP server {server}", reverse("admin:tools_mcpserver_change", args=[server.id])
        if server.id in drifted:
            yield Notice(name, url, " has tools that have changed, and are refused until you review them.")
        if any(obstacles.obstacles_to(server, policy)):
            yield Notice(name, url, blocked, "error")
        elif server.last_error:
            yield Notice(name, url, " did not give its tools when they were last read.")


def _list_of(section: str, query: str = "") -> str:
    return reverse(f"admin:{section}_changelist") + query


def _counted(count: int, one: str, several: str) -> str:
    return f"{count} {one if count == 1 else several}"
