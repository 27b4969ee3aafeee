"""What a budget covers, what has been spent under it, and whether one more call fits."""

import calendar
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from django.db.models import DecimalField, Func, Q, QuerySet
from django.utils import timezone

from apps.core.data import money
from apps.core.db.reads import read
from apps.core.db.statements import CompiledQuery
from apps.core.errors import Code, SoitError
from apps.ledger.charges import Charge
from apps.ledger.commit.checks import Check
from apps.ledger.models import KINDS, ConversationSpend, CostEntry, Run, Step, Subject, TreeSpend
from apps.policy.deferrals import Deferral
from apps.policy.meters import CounterGone, Meter, Reading, Sums, values_of
from apps.policy.models import Budget
from apps.tenancy.models import ApiKey, Group, Membership

#: A call that would fit but for other calls' reservations waits this long for those to settle.
WAIT_SECONDS = 5
_RETRY_SECONDS = 2
#: No stored budget can have this name.
_CALLERS = "this task"

_MAX_SURPLUS_FRACTION = Decimal("0.2")
_AMPLE_ROOM_FACTOR = 100
_NOTHING = Func(template="0", output_field=DecimalField())


@dataclass(frozen=True)
class Usage:
    spent: Decimal
    reserved: Decimal


class Gauge(NamedTuple):
    """The one statement that reads a share's usage, so that a call which settles meanwhile counts once."""

    query: CompiledQuery
    parameters: tuple[str, ...]
    usage: Callable[[list[Any]], Usage]


@dataclass(frozen=True)
class Coverage:
    """A budget with its names resolved to ids. A filter of None matches all; an empty one matches nothing."""

    budget: Budget
    #: A run is covered only if each of these subjects is its own or an ancestor's.
    subject_ids: Collection[str]
    principal_ids: Collection[str] | None
    key_lines: Collection[str] | None
    _meters: dict[date, Meter] = field(default_factory=dict, compare=False, repr=False)
    #: The remainder that this process last saw, by share. It only saves a read: admission checks for itself.
    last_left: dict[str, Decimal] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, budget: Budget) -> "Coverage":
        principal_ids = key_lines = None
        subject_ids = [
            Subject.present().filter(kind=kind, name=name).values_list("id", flat=True).first() or "gone"
            for kind in KINDS
            if (name := getattr(budget, kind))
        ]
        if budget.group or budget.member or budget.service_account:
            members = Membership.objects.filter(**({"user__email": budget.member} if budget.member else {}))
            if budget.group:
                members = members.filter(user__email__in=Group.find(budget.group).members)
            if budget.service_account:
                members = members.filter(service_account__name=budget.service_account)
            principal_ids = set(members.values_list("user_id", flat=True))
        if budget.api_key:
            key_lines = set(keys_named(budget.api_key).values_list("line", flat=True))
        return cls(budget, subject_ids, principal_ids, key_lines)

    @classmethod
    def set_by_the_caller_of(cls, run: Run) -> list["Coverage"]:
        """The budget that the run's caller gave its conversation, if it did."""
        if not run.conversation_budget:
            return []
        budget = Budget(name=_CALLERS, amount=run.conversation_budget, period=Budget.Period.CONVERSATION)
        return [cls(budget, (), None, None)]

    def covers(self, run: Run) -> bool:
        return (
            self._covers_lineage(run.lineage)
            and (self.principal_ids is None or run.principal_id in self.principal_ids)
            and self._covers_key(run.key_line)
        )

    def share_of(self, run: Run) -> str:
        """Returns the share that the run is charged to: a conversation, a root run, a principal, or ""."""
        if self.budget.period == Budget.Period.CONVERSATION and run.spending_thread_id:
            return run.spending_thread_id
        if self.budget.period in Budget.WITHOUT_A_TOTAL:
            return run.root_id or run.id
        return run.principal_id if self.budget.per else ""

    def first_day(self, today: date) -> date:
        return days_of(self.budget.period, today)[0]

    def meter(self, today: date) -> Meter:
        """What it covers in the period that `today` is in. A budget without a total has no use for one."""
        if (meter := self._meters.get(today)) is None:
            among = {"principal_id": self.principal_ids, "key_line": self.key_lines}
            self._meters.clear()
            meter = self._meters[today] = Meter(
                *days_of(self.budget.period, today),
                among=tuple((name, tuple(sorted(ids))) for name, ids in among.items() if ids is not None),
                containing=tuple(("lineage", subject_id) for subject_id in self.subject_ids),
                per=("principal_id",) if self.budget.per else (),
            )
        return meter

    def usage(self) -> Usage:
        """The usage of all its shares together, in the present period."""
        return _usage(self.meter(timezone.now().date()).total())

    def spent_by_share(self) -> dict[str, Decimal]:
        """What each share has spent in the present period, by `share_of`."""
        totals = self.meter(timezone.now().date()).by_share()
        return {" ".join(values_of(share)): sums.amount for share, sums in totals.items()}

    def gauge(self, run: Run, today: date) -> Gauge:
        """How to read the share of a run that it covers."""
        if self.budget.period not in Budget.WITHOUT_A_TOTAL:
            reading = Reading(self.meter(today), run)
            return Gauge(reading.query, reading.parameters, lambda rows: _usage(reading.total(rows)))
        if self.budget.period == Budget.Period.CONVERSATION and (thread_id := run.spending_thread_id):
            return Gauge(
                _OF_CONVERSATION,
                (thread_id, Run.id_of_opener(thread_id)),
                lambda rows: _added_up(
                    [
                        sums
                        for line, lineage, *sums in rows
                        if self._covers_key(line) and self._covers_lineage(lineage)
                    ]
                ),
            )
        if run.is_direct:
            return Gauge(_OF_DIRECT_CALL, (run.id,), _added_up)
        # A tree has one principal and one key, so only its lineages can differ in being covered.
        return Gauge(
            _OF_TREE,
            (self.share_of(run),),
            lambda rows: _added_up([sums for lineage, *sums in rows if self._covers_lineage(lineage)]),
        )

    def _covers_key(self, key_line: str) -> bool:
        return self.key_lines is None or key_line in self.key_lines

    def _covers_lineage(self, lineage: str) -> bool:
        return all(subject_id in lineage for subject_id in self.subject_ids)


def days_of(period: str, today: date) -> tuple[date, date]:
    """The first and the last day of the period that `today` is in."""
    if period == Budget.Period.DAY:
        return today, today
    if period == Budget.Period.MONTH:
        return today.replace(day=1), today.replace(day=calendar.monthrange(today.year, today.month)[1])
    return date.min, date.max


def _usage(sums: Sums) -> Usage:
    return Usage(sums.amount, sums.reserved)


def _added_up(rows: list[Any]) -> Usage:
    return Usage(*(exact(sum(row[column] or 0 for row in rows)) for column in (0, 1)))


def _of_direct_call(run_id: str) -> QuerySet[Any, Any]:
    spent = CostEntry.objects.filter(run_id=run_id).values_list("amount", _NOTHING)
    return spent.union(Step.objects.filter(run_id=run_id).values_list(_NOTHING, "reserved"), all=True)


def _of_conversation(thread_id: str, opener_id: str) -> QuerySet[Any, Any]:
    rows = ConversationSpend.objects.filter(conversation_id=thread_id)
    spent = CostEntry.objects.filter(run_id=opener_id).values_list(
        "run__key_line", "run__lineage", "amount", _NOTHING
    )
    held = Step.objects.filter(run_id=opener_id).values_list(
        "run__key_line", "run__lineage", _NOTHING, "reserved"
    )
    return rows.values_list("key_line", "lineage", "amount", "reserved").union(spent, held, all=True)


_OF_CONVERSATION = CompiledQuery(_of_conversation, 2)
_OF_DIRECT_CALL = CompiledQuery(_of_direct_call, 1)
_OF_TREE = CompiledQuery(
    lambda root_id: TreeSpend.objects.filter(root_id=root_id).values_list("lineage", "amount", "reserved"), 1
)


def keys_named(name_or_id: str) -> QuerySet[ApiKey]:
    return ApiKey.objects.filter(Q(id=name_or_id) | Q(name=name_or_id))


def exact(amount: Decimal | int | None) -> Decimal:
    return money.rounded(Decimal(amount or 0))


class Exceeded(SoitError):
    def __init__(self, coverage: Coverage, run: Run, usage: Usage, worst_case: Decimal) -> None:
        budget = coverage.budget
        self.coverage, self.share, self.spent = coverage, coverage.share_of(run), usage.spent
        self._run, self._worst_case = run, worst_case
        #: True if the call would not fit even if every call in flight cost nothing.
        self.is_spent = usage.spent + worst_case > budget.ceiling
        held = f", ${money.as_text(usage.reserved)} is reserved" if usage.reserved else ""
        remedy = "An owner can raise it under Admin > Budgets."
        if budget.name == _CALLERS:
            remedy = "Its caller set it, with X-Soit-Budget."
        super().__init__(
            Code.BUDGET_EXCEEDED,
            f"The budget {budget.name!r} is ${budget.amount}. ${money.as_text(usage.spent)} is "
            f"spent{held}, and "
            f"this call could cost ${money.as_text(worst_case)}. {remedy}",
            {"budget": budget.name},
        )

    async def is_decided(self) -> bool:
        """Whether the call now fits, or now would not even if every call in flight cost nothing."""
        usage = await _read_usage(self.coverage, self._run, timezone.now().date())
        left = self.coverage.budget.ceiling - usage.spent - self._worst_case
        return left < 0 or left >= usage.reserved

    def as_deferral(self) -> Deferral:
        message = (
            f"Calls in flight have reserved what is left of the budget {self.coverage.budget.name!r}, and "
            f"this call could cost ${money.as_text(self._worst_case)}. Try again once they have ended."
        )
        return Deferral(Code.RATE_LIMITED, message, self.details, _RETRY_SECONDS)


def require_price(coverage: Coverage, ref: str, worst_case: Charge) -> Decimal:
    if worst_case.amount is None:
        name = coverage.budget.name
        message = (
            f"{ref} has no known price, so it cannot be held to the budget {name!r}. An owner can set "
            "one, or 0."
        )
        raise SoitError(Code.PRICE_REQUIRED, message, {"budget": name})
    return worst_case.amount


def had_ample_room(covering: Collection[Coverage], run: Run, amount: Decimal) -> bool:
    """Whether each budget had so much left at its last admission that the exact remainder cannot matter."""
    return all(one.last_left.get(one.share_of(run), 0) > amount * _AMPLE_ROOM_FACTOR for one in covering)


async def remainder(covering: Collection[Coverage], run: Run) -> Decimal:
    """The least that any of these budgets has left for the run, beyond what is spent and reserved."""
    left, today = [], timezone.now().date()
    for coverage in covering:
        usage = await _read_usage(coverage, run, today)
        left.append(coverage.budget.ceiling - usage.spent - usage.reserved)
    return min(left)


async def _read_usage(coverage: Coverage, run: Run, today: date) -> Usage:
    while True:
        gauge = coverage.gauge(run, today)
        with suppress(CounterGone):
            return gauge.usage(await read(gauge.query, *gauge.parameters))


def check(
    coverage: Coverage,
    run: Run,
    day: date,
    worst_case: Decimal,
    surplus: Decimal,
    note_left: Callable[[Decimal], None],
) -> Check:
    """Builds the budget check for the admission commit, which has reserved `worst_case` on `day`.

    `surplus` is the part of `worst_case` that the call sized from the budget's remainder. Concurrent calls
    that read the same remainder could take all of it, so a call whose surplus is now too large a fraction is
    refused, and sizes itself again. `note_left` is told what the budget had left for a call that fits.
    """
    share, gauge = coverage.share_of(run), coverage.gauge(run, day)

    def judge(rows: list[Any]) -> None:
        usage = gauge.usage(rows)
        left = coverage.budget.ceiling - usage.spent - usage.reserved
        if coverage.budget.period not in Budget.WITHOUT_A_TOTAL:
            coverage.last_left[share] = left
        if left < 0 or surplus > (left + worst_case) * _MAX_SURPLUS_FRACTION:
            raise Exceeded(coverage, run, Usage(usage.spent, usage.reserved - worst_case), worst_case)
        note_left(left + worst_case)

    # Lock by name, so that processes with different revisions of a budget still take turns.
    return Check(gauge.query, gauge.parameters, judge, f"{run.workspace_id} {coverage.budget.name} {share}")
