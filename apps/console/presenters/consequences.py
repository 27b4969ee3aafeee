"""Describes what a change that needs a confirmation will affect. `removals` does so for deletions."""

from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.models import SignIn
from apps.audit.models import AuditEvent
from apps.console.confirmations import Confirmation
from apps.console.presenters.removals import live_keys, open_runs
from apps.core.scope import in_workspace, unscoped
from apps.evals import reach
from apps.evals.models import Release, Suite
from apps.knowledge.models import Note
from apps.ledger.access import grants
from apps.ledger.models import CallGrant, Grant, Run, Subject, emails_of
from apps.ledger.subjects.versions import find_version
from apps.observe.models import Erasure
from apps.observe.retention import erasures
from apps.observe.retention.periods import content_lifetime
from apps.policy import revisions
from apps.policy.models import Revision
from apps.schedules.models import Schedule, Trigger
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Change
from apps.tenancy.models import (
    ApiKey,
    Membership,
    Workspace,
)
from apps.tools.models import Plugin
from apps.tools.plugins import installer


def of_revoking_grant(grant: Grant) -> Confirmation:
    summary = "Runs that rely on it stop at their next call. What a role or another grant allows stays."
    holders = emails_of(grant)
    user_ids = Membership.objects.filter(user__email__in=holders).values("user_id")
    counts = {"People or programs that hold it": len(holders)}
    if not isinstance(grant, CallGrant):
        runs = open_runs().filter(principal_id__in=user_ids, lineage__contains=grant.content_object_id)
        counts["Their open runs of it"] = runs.count()
    name = grants.name_of(grants.describe(grant))
    return Confirmation(f"Revoke the grant {name}?", "Revoke", summary, counts)


def of_ending_sessions(question: str, sessions: QuerySet[SignIn]) -> Confirmation:
    summary = "Whoever uses one must sign in again, as must the apps it let in. No run and no API key stops."
    devices = Counter(f"Sessions on {session.device or 'an unknown device'}" for session in sessions)
    return Confirmation(question, "End", summary, dict(devices) or {"Sessions": 0})


def of_stopping_everything(workspace: Workspace) -> Confirmation:
    where = "any workspace of the tenant" if workspace.is_management else "this workspace"
    summary = (
        f"No model or tool is called in {where} until the hold is lifted. Calls in flight finish, "
        "runs pause, and direct calls are refused."
    )
    counts = Counter[str]()
    for one in workspace.governed().filter(is_management=False):
        with in_workspace(one.id):
            counts["Open runs, which pause at their next call"] += open_runs().count()
            counts["Live API keys, whose calls are refused"] += live_keys(ApiKey.objects.all()).count()
            counts["Schedules and triggers, whose runs pause"] += sum(
                model.objects.filter(enabled=True).count() for model in (Schedule, Trigger)
            )
    return Confirmation("Stop everything?", "Stop everything", summary, dict(counts))


def of_restoring(actor: Actor, revision: Revision) -> Confirmation:
    differences = revisions.differences_if_restored(actor.workspace, revision)
    actions = Counter(one.action for one in differences)
    counts = {
        "Rules, limits and budgets that are deleted": actions[Change.DELETED],
        "That are brought back": actions[Change.CREATED],
        "Settings that are changed": actions[Change.UPDATED],
    }
    summary = "This is how the policy in force now would change. It applies at once, as a new revision."
    return Confirmation(
        f"Restore revision {revision.number}?", "Restore", summary, counts, differences=differences
    )


def of_rolling_back(subject: Subject, number: int) -> Confirmation:
    gained = reach.compare(subject.published, find_version(subject, number).spec)["whole"]
    counts: dict[str, int | str] = {
        f"Gains {part.replace('_', ' ')}": ", ".join(found["added"])
        for part, found in gained.items()
        if found["added"]
    }
    counts["Pending releases, which are withdrawn"] = Release.objects.filter(
        subject=subject, ended_at=None
    ).count()
    summary = (
        "New runs use it at once, with no suite and no review. Open runs and the draft stay as they are."
    )
    return Confirmation(f"Roll {subject} back to version {number}?", "Roll back", summary, counts)


def of_switching(plugin: Plugin, version: str) -> Confirmation:
    changes = installer.changes_on_switching(plugin, version)
    counts = {
        action.value.capitalize(): ", ".join(refs)
        for action in Change
        if (refs := [f"{one['kind']}:{one['name']}" for one in changes if one["action"] == action])
    }
    summary = "Every agent and workflow that uses the plugin gets this version at once."
    return Confirmation(f"Switch {plugin} to {version}?", "Switch", summary, counts)


def of_erasing(erasure: Erasure) -> Confirmation:
    runs = Run.objects.filter(erasures.run_filter(erasure))
    sources = [case.get("source_run_id", "") for suite in Suite.objects.all() for case in suite.cases]
    erased_sources = set(runs.filter(id__in=set(sources)).values_list("id", flat=True))
    counts = {
        "Runs": runs.filter(depth=0).count(),
        "Agents' notes": Note.objects.filter(step__run__in=runs).count(),
        "Test cases": sum(source in erased_sources for source in sources),
    }
    summary = (
        "Their inputs, outputs and labels go for good, with those of their children, retries and replays. "
        "Costs and outcomes stay."
    )
    return Confirmation(f"Erase {erasure}?", "Erase", summary, counts)


def of_retention(
    workspace: Workspace, before: Mapping[str, Any], after: Mapping[str, Any]
) -> Confirmation | None:
    """None unless content or records will be kept for a shorter time."""
    now, counts = timezone.now(), {}
    with unscoped():
        runs = Run.objects.filter(workspace__in=workspace.governed())
        events = AuditEvent.objects.filter(workspace_id__in=workspace.governed().values("id"))
        if (lifetime := content_lifetime(after)) < content_lifetime(before):
            # Runs that are still within the grace period lose their content moments later.
            ended = runs.filter(ended_at__lte=now if after["content_free"] else now - lifetime)
            counts["Runs that lose their inputs and outputs now"] = ended.filter(erased_at=None).count()
            if after["content_free"]:
                counts["Open runs, which lose theirs when they end"] = runs.filter(ended_at=None).count()
        if (days := after["records_days"]) and (not before["records_days"] or days < before["records_days"]):
            oldest = now - timedelta(days=days)
            counts["Runs that are removed now, with their costs"] = runs.filter(ended_at__lt=oldest).count()
            counts["Audit events that are removed now"] = events.filter(created_at__lt=oldest).count()
    summary = (
        "It applies at once to what is stored already, and nothing that goes can be brought back. What an "
        "open run or a call in doubt still needs goes later."
    )
    return Confirmation("Shorten the retention?", "Shorten it", summary, counts) if counts else None


def of_sign_in_policy(
    actor: Actor, *, starts_requiring_mfa: bool, ended_sessions: int, removed_members: int
) -> Confirmation | None:
    """None if the change shuts nobody out."""
    lost = {"Sessions that end now": ended_sessions, "Members who are removed": removed_members}
    counts = {label: count for label, count in lost.items() if count}
    if not starts_requiring_mfa:
        question = "Apply this sign-in policy?"
        return Confirmation(question, "Apply it", "It applies at once.", counts) if counts else None
    lacking = Membership.of_people().filter(user__mfa_since=None)
    summary = "Members who have none are refused at once, until they have set one up."
    if lacking.filter(id=actor.membership.id).exists():
        summary += " You have none yourself."
    counts = {
        "Members without a second factor": lacking.count(),
        "Their live API keys, which are refused": live_keys(
            ApiKey.objects.filter(holder__in=lacking)
        ).count(),
        "Their open runs": open_runs().filter(principal_id__in=lacking.values("user_id")).count(),
        **counts,
    }
    return Confirmation("Require a second factor?", "Require it", summary, counts)


def of_tenant_groups(*, removed_mappings: int, removed_members: int) -> Confirmation | None:
    """None unless a workspace had mapped a group that is taken away."""
    summary = "The tenant's workspaces stop mapping them at once. Giving them back does not map them again."
    counts = {"Mappings that are removed": removed_mappings, "Members who are removed": removed_members}
    return (
        Confirmation("Take these groups away?", "Take them away", summary, counts)
        if removed_mappings
        else None
    )
