"""Describes what deleting or revoking an object, or leaving a workspace, will affect."""

from collections.abc import Mapping
from datetime import timedelta
from functools import singledispatch
from typing import Any

from django.db.models import QuerySet, Sum
from django.utils import timezone

from apps.approvals.models import Approval
from apps.console.confirmations import Confirmation
from apps.core.data import money
from apps.evals.models import Suite
from apps.knowledge import readers
from apps.knowledge.models import KnowledgeBase, Note, Reader
from apps.ledger.access.runs import visible_runs
from apps.ledger.access.targets import present_grants
from apps.ledger.actions import control
from apps.ledger.models import GroupGrant, MemberGrant, Run, Spend, Subject
from apps.llm.models import Model
from apps.notifications.models import Webhook
from apps.oversight.models import SiemStream
from apps.oversight.siem import backlog
from apps.policy.budgets import Coverage
from apps.policy.models import Budget, Targeted
from apps.schedules.models import Schedule, Starter
from apps.secrets.models import Secret
from apps.tenancy import keys
from apps.tenancy.actors import Actor
from apps.tenancy.groups import groups_of
from apps.tenancy.models import (
    ApiKey,
    DirectoryUser,
    Group,
    Invitation,
    Membership,
    ScimToken,
    ServiceAccount,
)
from apps.tenancy.tenants import workspaces_of
from apps.tools.models import ClientTool, McpServer, Plugin, Skill, Tool
from apps.tools.parts import parts_of

#: A summary, and the counts by their labels.
Effects = tuple[str, Mapping[str, int | str]]

_RUNS_NAMED = 20
_RECENT_DAYS = 7
_FOR_GOOD = "This cannot be undone. The ledger keeps what it recorded."
_OF_POLICY = "It stops applying at once. An earlier revision can bring it back."
_STOPPED = "Open runs, which stop at their next call"


def of_removing(actor: Actor, row: Any, verb: str = "Delete") -> Confirmation:
    if isinstance(row, KnowledgeBase):
        readers.require(actor, base=row)
    summary, counts = _effects_of_removing(row)
    runs = _first_of(actor, _runs_stopped_with(row))
    admitted = list(keys.admitted_by(row)) if isinstance(row, ApiKey) else []
    return Confirmation(f"{verb} {row}?", verb, summary, counts, runs, admitted=admitted)


def of_leaving(actor: Actor) -> Confirmation:
    summary = "You lose access at once. To come back you need a new invitation."
    runs = _first_of(actor, _runs_stopped_with(actor.membership))
    return Confirmation(f"Leave {actor.workspace.title}?", "Leave", summary, _held_by(actor.membership), runs)


def of_leaving_suspended(member: Membership) -> Confirmation:
    summary = "To come back you need a new invitation."
    counts = {label: count for label, count in _held_by(member).items() if count}
    return Confirmation(f"Leave {member.workspace}?", "Leave", summary, counts)


@singledispatch
def _effects_of_removing(row: Any) -> Effects:
    return _FOR_GOOD, {}


@_effects_of_removing.register
def _(row: Subject) -> Effects:
    runs = control.open_runs_of(row)
    pending = Approval.objects.filter(Approval.having(Approval.State.PENDING), run__lineage__contains=row.id)
    return "Nobody will be able to run it. Its runs stay in the ledger.", {
        "Open runs, which are canceled": runs.count(),
        "Approvals, which are withdrawn": pending.count(),
        "Grants, which are deleted": row.member_grants.count() + row.group_grants.count(),
    }


@_effects_of_removing.register
def _(row: KnowledgeBase) -> Effects:
    return "Its documents are removed for good. Its runs stay in the ledger.", {
        "Documents": row.documents.count(),
        "Grants": row.member_grants.count() + row.group_grants.count(),
    }


@_effects_of_removing.register
def _(row: Suite) -> Effects:
    gate = f" It will no longer hold back a bad version of {row.subject_name}." if row.gate else ""
    return f"Its cases go with it, and its reports stay.{gate}", {
        "Cases": len(row.cases),
        "Reports under way, which are canceled": row.reports.filter(ended_at=None).count(),
    }


@_effects_of_removing.register
def _(row: Starter) -> Effects:
    started = row.firings.exclude(run=None) if isinstance(row, Schedule) else row.receipts  # type: ignore[attr-defined]
    recent = started.filter(created_at__gte=timezone.now() - timedelta(days=_RECENT_DAYS))
    address = "" if isinstance(row, Schedule) else " Its URL stops working, and a new trigger gets another."
    return f"It starts no more runs.{address} Its runs stay in the ledger.", {
        f"Runs that it started in the last {_RECENT_DAYS} days": recent.count(),
        "Its open runs, which go on": started.filter(run__ended_at=None).count(),
    }


@_effects_of_removing.register
def _(row: Membership) -> Effects:
    return "They lose access at once. To come back they need a new invitation.", _held_by(row)


@_effects_of_removing.register
def _(row: ServiceAccount) -> Effects:
    counts = {label: count for label, count in _held_by(row.member).items() if count or label == _STOPPED}
    return "Its keys stop working at once. The ledger keeps its name.", counts


@_effects_of_removing.register
def _(row: ApiKey) -> Effects:
    groups = ", ".join(keys.groups_mapped_by(row))
    return "It stops working at once, and cannot be brought back.", {
        _STOPPED: _runs_stopped_with(row).count(),
        **_recent_calls(key_line=row.line),
        **({"SSO groups that it mapped, which stay mapped": groups} if groups else {}),
    }


@_effects_of_removing.register
def _(row: ScimToken) -> Effects:
    return "It stops working at once. The people and groups that it has provisioned stay as they are.", {}


@_effects_of_removing.register
def _(row: DirectoryUser) -> Effects:
    return (
        "They can then join again, by invitation or single sign-on, though they were deactivated.",
        {},
    )


@_effects_of_removing.register
def _(row: Invitation) -> Effects:
    return "Its link stops working.", {}


@_effects_of_removing.register
def _(row: Group) -> Effects:
    return "Its members stay in the workspace, and lose what was granted to the group.", {
        "Members": len(row.principals),
        "Grants, which are deleted": GroupGrant.objects.filter(group__wrapper=row).count()
        + present_grants().filter(group=row).count(),
        "Documents that it may read, which stay closed to others": Reader.objects.filter(group=row).count(),
    }


@_effects_of_removing.register
def _(row: Targeted) -> Effects:
    return _OF_POLICY, {
        "Tools that it covers": sum(row.covers(tool.ref) for tool in Tool.present()),
        "Models that it covers": sum(row.covers(model.ref) for model in Model.present()),
    }


@_effects_of_removing.register
def _(row: Budget) -> Effects:
    if row.workspace.is_management and not row.has_a_total:
        workspaces = 1 if row.only_workspace_id else workspaces_of(row.workspace.tenant_id).count()
        return _OF_POLICY, {"Workspaces that it binds": workspaces}
    if not row.has_a_total:
        return _OF_POLICY, {"Open runs that it caps": sum(map(Coverage.of(row).covers, open_runs()))}
    return _OF_POLICY, {"Spent under it in this period": f"${money.as_text(Coverage.of(row).usage().spent)}"}


@_effects_of_removing.register
def _(row: Tool | Model | Skill) -> Effects:
    given = present_grants().filter(target_id=row.id).count()
    return _FOR_GOOD, {
        **_recent_calls(target=row.ref),
        **({"Grants, which are deleted": given} if given else {}),
    }


@_effects_of_removing.register
def _(row: ClientTool) -> Effects:
    return "It goes back to SOIT's own setting for it, or else counts as an untrusted write.", _recent_calls(
        target=row.ref
    )


@_effects_of_removing.register
def _(row: McpServer) -> Effects:
    refs = [tool.ref for tool in row.pinned.all()]
    return _FOR_GOOD, {"Its tools, which go with it": len(refs), **_recent_calls(target__in=refs)}


@_effects_of_removing.register
def _(row: Plugin) -> Effects:
    return _FOR_GOOD, {
        "Its tools, servers and skills, which go with it": len(parts_of(row)),
        "Its stored versions": row.versions.count(),
    }


@_effects_of_removing.register
def _(row: Secret) -> Effects:
    return "Its value is destroyed, and cannot be brought back.", {
        "Hosts that it is bound to": len(row.hosts)
    }


@_effects_of_removing.register
def _(row: Webhook) -> Effects:
    return "Nothing more is announced to it.", {"Topics that it is told of": len(row.topics)}


@_effects_of_removing.register
def _(row: SiemStream) -> Effects:
    waiting = backlog.status_of(row).waiting_records
    return "Nothing more is sent to it.", {"Records that it has not got to, and never will": waiting}


def _held_by(member: Membership) -> dict[str, int]:
    return {
        _STOPPED: _runs_stopped_with(member).count(),
        "Live API keys, which stop working": live_keys(member.api_keys.all()).count(),
        "Grants, which are deleted": MemberGrant.objects.filter(user_id=member.user_id).count()
        + present_grants().filter(member=member).count(),
        "Places in groups": len(groups_of(member.user.email)),
        "Open invitations, which stop working": Invitation.objects.filter(
            invited_by=member, expires_at__gt=timezone.now()
        ).count(),
        "Agents' notes, which are erased": Note.objects.filter(principal_id=member.user_id).count(),
    }


def _runs_stopped_with(row: Any) -> QuerySet[Run]:
    match row:
        case KnowledgeBase():
            return Run.objects.none()
        case Subject():
            return control.open_runs_of(row)
        case Membership():
            return open_runs().filter(principal_id=row.user_id)
        case ServiceAccount():
            return _runs_stopped_with(row.member)
        case ApiKey():
            return open_runs().filter(api_key_id=row.id)
    return Run.objects.none()


def _first_of(actor: Actor, runs: QuerySet[Run]) -> list[Run]:
    return list(visible_runs(actor).filter(id__in=runs.values("id")).order_by("id")[:_RUNS_NAMED])


def open_runs() -> QuerySet[Run]:
    return Run.objects.filter(ended_at=None)


def live_keys(keys: QuerySet[ApiKey]) -> QuerySet[ApiKey]:
    return keys.filter(revoked_at=None, expires_at__gt=timezone.now())


def _recent_calls(**narrowing: Any) -> dict[str, int]:
    rows = Spend.objects.filter(day__gt=timezone.now().date() - timedelta(days=_RECENT_DAYS), **narrowing)
    return {f"Calls in the last {_RECENT_DAYS} days": rows.aggregate(calls=Sum("calls"))["calls"] or 0}
