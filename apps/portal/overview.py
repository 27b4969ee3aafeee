"""The admin's first page: what needs its reader, what was stopped, what it costs and what changed.

Sums come from rollups and events from partial indexes, so it does not slow as the ledger grows.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

from django.db.models import Exists, OuterRef, QuerySet
from django.urls import reverse
from django.utils import timezone
from django.utils.timesince import timesince

from apps.accounts.models import name_for_reading
from apps.audit.models import ABOUT_NO_RUN, DENIED, AuditEvent
from apps.console.presenters import overview
from apps.console.presenters.audit_sentences import Sentence, sentence_of
from apps.core.data.text import as_utc
from apps.core.drf.serializers import validated
from apps.core.errors import SoitError
from apps.core.ids import first_id
from apps.core.scope import in_workspace, unscoped
from apps.ledger.access.audited_refusals import GATE_NAMES
from apps.ledger.models import Run
from apps.observe.costs import reports
from apps.observe.costs.reading import midnight
from apps.observe.metrics import budget_forecast, summaries
from apps.oversight import tenant_audit
from apps.oversight.reports.activity import is_a_change
from apps.tenancy.actors import Actor
from apps.tenancy.tenant_workspaces import summaries_of

_CHANGES, _REFUSALS, _SPENDERS, _BUDGETS = 5, 3, 3, 3
_CHANGES_SINCE = timedelta(days=30)


def of_workspace(actor: Actor) -> dict[str, Any]:
    return {
        "notices": overview.notices(actor),
        "stopped": _stopped(actor),
        "costs": _costs(actor, {"agent": "Agents", "member": "Members"}),
        "budgets": budget_forecast.of_budgets()[:_BUDGETS],
        "changes": _shown(latest_changes()),
    }


def of_tenant(actor: Actor) -> dict[str, Any]:
    """Its workspaces' events are shown as in the tenant's audit, without content."""
    workspaces = summaries_of(actor.workspace.tenant_id)
    workspace_ids, now = [one.workspace.id for one in workspaces], timezone.now()
    refusals: list[AuditEvent] = []
    for workspace_id in workspace_ids:
        with in_workspace(workspace_id):
            refusals += latest_refusals(now - timedelta(days=7))
    with unscoped():
        to_workspaces = _since(now - _CHANGES_SINCE).filter(
            ABOUT_NO_RUN, workspace_id__in=workspace_ids, action__startswith="workspace."
        )
        changes = tenant_audit.shown(actor, to_workspaces[:_CHANGES])
        refusals = tenant_audit.shown(actor, _newest(refusals, _REFUSALS))
    return {
        "notices": overview.tenant_notices(actor),
        "refusals": _shown(refusals),
        "costs": _costs(actor, {"workspace": "Workspaces"}),
        "budgets": budget_forecast.of_budgets()[:_BUDGETS],
        "changes": _shown(_newest([*latest_changes(), *changes], _CHANGES)),
        "summaries": workspaces,
    }


def latest_changes() -> QuerySet[AuditEvent]:
    return _since(timezone.now() - _CHANGES_SINCE).filter(ABOUT_NO_RUN, is_a_change())[:_CHANGES]


def latest_refusals(since: datetime) -> QuerySet[AuditEvent]:
    in_a_sandbox = Exists(Run.objects.filter(id=OuterRef("run_id"), sandbox=True))
    return _since(since).filter(DENIED, ~in_a_sandbox, action="call.refused")[:_REFUSALS]


def _newest(events: list[AuditEvent], count: int) -> list[AuditEvent]:
    return sorted(events, key=lambda event: event.id, reverse=True)[:count]


def _since(time: datetime) -> QuerySet[AuditEvent]:
    return AuditEvent.objects.filter(id__gte=first_id(AuditEvent.id_prefix, time.timestamp())).order_by("-id")


def _shown(events: Iterable[AuditEvent]) -> list[tuple[AuditEvent, Sentence, str, str]]:
    """Each event with its sentence, its page and its age."""
    return [
        (one, sentence_of(one), reverse("admin:audit_auditevent_change", args=[one.id]), _age(one.created_at))
        for one in events
    ]


def _age(time: datetime) -> str:
    return "just now" if timezone.now() - time < timedelta(minutes=1) else f"{timesince(time, depth=1)} ago"


def _stopped(actor: Actor) -> dict[str, Any]:
    asked = {"period": "7d", "timezone": timezone.get_current_timezone_name()}
    figures = summaries.metrics_for(actor, validated(summaries.FiguresQuery, asked))
    total, since = figures["total"], figures["since"]

    def runs(**filters: str) -> str:
        return _url("console:runs", {**filters, "sandbox": "false"})

    return {
        "count": sum(total["refusals"].values()),
        "gates": [
            (GATE_NAMES.get(gate, gate), count, runs(gate=gate, active_from=since))
            for gate, count in total["refusals"].items()
        ],
        "failed": total["failed"],
        "failed_url": runs(failed="true", **{"from": since}),
        "uncounted_runs": figures["uncounted_runs"],
        "latest": _shown(latest_refusals(datetime.fromisoformat(since))),
    }


def _costs(actor: Actor, dimensions: dict[str, str]) -> dict[str, Any]:
    """Its months are those of budgets and statements, whose sums are stored."""
    month = timezone.now().date().replace(day=1)
    before = (month - timedelta(days=1)).replace(day=1)
    so_far = {"from": as_utc(midnight(month))}
    last_month = {"from": as_utc(midnight(before)), "to": so_far["from"]}

    def report(filters: dict[str, str]) -> dict[str, Any]:
        return reports.report(actor, validated(reports.CostQuery, {"limit": _SPENDERS, **filters}))

    def page(filters: dict[str, str]) -> str:
        return _url("admin:observe_costsum_changelist", filters)

    spenders = []
    for name, heading in dimensions.items():
        try:
            rows = [row for row in report({**so_far, "group_by": name})["results"] if Decimal(row["amount"])]
        except SoitError:
            # There are too many to rank. The rest of the page is still of use.
            continue
        rows.sort(key=lambda row: -Decimal(row["amount"]))
        lines = [
            (name_for_reading(row[name] or ""), row["amount"], page({**so_far, name: row[name]}))
            for row in rows
        ]
        spenders.append((heading, lines))
    return {
        "month": month,
        "so_far": report(so_far),
        "url": page(so_far),
        "before": before,
        "total_before": report(last_month)["total"],
        "url_before": page(last_month),
        "spenders": [(heading, rows) for heading, rows in spenders if rows],
    }


def _url(page: str, filters: dict[str, str]) -> str:
    return f"{reverse(page)}?{urlencode(filters)}"
