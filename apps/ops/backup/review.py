"""What an owner reviews before lifting a restore hold: everything that may have changed since the backup."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q
from django.utils import timezone

from apps.approvals.models import OPEN, Approval
from apps.ledger.access import readings
from apps.ledger.models import Effect, Run, ToolCall
from apps.outbox import backup_guard
from apps.outbox.models import Delivery
from apps.policy.models import Budget, Hold
from apps.schedules.models import Schedule
from apps.tenancy.actors import Actor
from apps.tenancy.models import ApiKey, Membership
from apps.tools.models import Tool

#: The most runs, and the most approvals, that are listed.
MOST_SHOWN = 500

State = ToolCall.State

_UNSETTLED = (State.SENT, State.IN_DOUBT, State.RESEND, State.WAITING_APPROVAL, State.WAITING_INPUT)


@dataclass(frozen=True)
class Interrupted:
    run: Run
    #: The tool calls that had started and had no outcome.
    calls: Sequence[ToolCall]
    #: The refs on its allowlist that change things, or that start other runs.
    may_have_called: Sequence[str]

    @property
    def resumes_when_lifted(self) -> bool:
        """Whether the run will continue: the restore did not stop it, or someone has resumed it since."""
        return not (self.run.has_ended or self.run.halt or self.run.is_direct)


@dataclass(frozen=True)
class Review:
    backup_at: datetime
    restored_at: datetime
    seal_faults: int
    run_count: int
    runs: Sequence[Interrupted]
    #: How many runs were started after the restore, and wait for the hold to be lifted.
    new_runs: int
    api_keys: Sequence[ApiKey]
    members: Sequence[Membership]
    approvals: Sequence[Approval]
    invitations: Sequence[str]
    lost_secrets: Sequence[str]
    schedules: Sequence[str]
    budgets: Sequence[str]
    deliveries: int


def review_of(actor: Actor, hold: Hold) -> Review | None:
    """Builds a restore hold's review, or None for other holds.

    Show it only to people who may see every run.
    """
    if (facts := hold.restore) is None:
        return None
    backup_at, now = datetime.fromisoformat(facts["backup_at"]), timezone.now()
    runs = Run.objects.filter(Q(ended_at=None) | Q(ended_at__gte=backup_at), created_at__lt=hold.created_at)
    keys = ApiKey.objects.filter(
        Q(revoked_at=None) | Q(revoked_at__gte=backup_at),
        expires_at__gt=backup_at,
        created_at__lt=hold.created_at,
    )
    approvals = Approval.objects.filter(state__in=OPEN, used_at=None, expires_at__gt=now)
    interrupted = _interrupted(list(runs.select_related("version").order_by("sandbox", "id")[:MOST_SHOWN]))
    readings.record(actor, [one.run for one in interrupted if one.calls], readings.Via.TOOL_CALL)
    return Review(
        backup_at=backup_at,
        restored_at=hold.created_at,
        seal_faults=facts["seal_faults"],
        run_count=runs.count(),
        runs=interrupted,
        new_runs=Run.objects.filter(created_at__gte=hold.created_at, ended_at=None, parent=None, halt="")
        .exclude(sandbox=True)
        .count(),
        api_keys=list(keys.select_related("holder__user").order_by("id")),
        members=list(Membership.of_people().order_by("user__email")),
        approvals=list(approvals.order_by("id")[:MOST_SHOWN]),
        invitations=facts["invitations"],
        lost_secrets=facts["lost_secrets"],
        schedules=sorted(Schedule.objects.filter(next_at__lte=now).values_list("name", flat=True)),
        budgets=sorted(
            Budget.objects.exclude(period__in=Budget.WITHOUT_A_TOTAL).values_list("name", flat=True)
        ),
        deliveries=Delivery.objects.filter(status=Delivery.State.PENDING, created_at__lt=hold.created_at)
        .exclude(consumer=backup_guard.CONSUMER)
        .count(),
    )


def _interrupted(runs: list[Run]) -> list[Interrupted]:
    harmless = {tool.ref for tool in Tool.present() if tool.effect == Effect.READ}
    calls = defaultdict(list)
    # Include direct calls even if closed: the restore canceled them, but they may have been sent.
    wanted = Q(status__in=_UNSETTLED) | Q(run__version=None)
    for call in ToolCall.objects.filter(wanted, run__in=runs).select_related("step").order_by("id"):
        calls[call.run_id].append(call)
    return [
        Interrupted(
            run,
            calls[run.id],
            [
                ref
                for ref in (run.version.allowlist if run.version and not run.sandbox else ())
                if ref.startswith(("tool:", "mcp_tool:", "agent:", "workflow:")) and ref not in harmless
            ],
        )
        for run in runs
    ]
