"""What a budget covers, what has been spent under it, and whether one more call fits."""

import calendar
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from django.db.models import DecimalField, Func, Q, QuerySet
from django.utils import timezone

from apps.accounts.models import User
from apps.core.data import money
from apps.core.db.reads import read
from apps.core.db.statements import CompiledQuery
from apps.core.errors import Code, SoitError
from apps.core.scope import in_workspace
from apps.ledger import digest_keys
from apps.ledger.charges import Charge
from apps.ledger.commit.checks import Check
from apps.ledger.models import KINDS, ConversationSpend, CostEntry, Run, Step, Subject, TreeSpend
from apps.ledger.spend_dimensions import dimensions_of, listed
from apps.policy.deferrals import Deferral
from apps.policy.meters import CounterGone, Meter, Reading, Sums, values_of
from apps.policy.models import Budget, is_targeted
from apps.tenancy.inheritance import inherited
from apps.tenancy.models import ApiKey, ServiceAccount, Workspace

#: A call that would fit but for other calls' reservations waits this long for those to settle.
WAIT_SECONDS = 5
_RETRY_SECONDS = 2
#: No stored budget can have this name.
_CALLERS = "this task"

_MAX_SURPLUS_FRACTION = Decimal("0.2")
_AMPLE_ROOM_FACTOR = 100
#: A process remembers the remainders of at most so many shares of one budget.
_MOST_REMEMBERED = 10_000
#: The column of `Spend` that divides a budget. Calls with no cost centre, or no end user, are one more share.
_PER: dict[str | None, tuple[str, ...]] = {
    None: (),
    Budget.Per.MEMBER: ("principal_id",),
    Budget.Per.COST_CENTER: ("cost_center",),
    Budget.Per.END_USER: ("end_user_digest",),
    Budget.Per.MODEL: ("target",),
    Budget.Per.WORKSPACE: ("workspace_id",),
}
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
    subject_ids: Collection[str] = ()
    principal_ids: Collection[str] | None = None
    key_lines: Collection[str] | None = None
    #: For a tenant's budget, that tenant. Otherwise "".
    tenant_id: str = ""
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
        if budget.member or budget.service_account:
            users = User.objects.filter(**({"email": budget.member} if budget.member else {}))
            if budget.service_account:
                accounts = ServiceAccount.objects.filter(name=budget.service_account)
                users = users.filter(id__in=accounts.values("member__user_id"))
            principal_ids = set(users.values_list("id", flat=True))
        if budget.api_key:
            key_lines = set(keys_named(budget.api_key).values_list("line", flat=True))
        tenant_id = budget.workspace.tenant_id if budget.workspace.is_management else ""
        return cls(budget, subject_ids, principal_ids, key_lines, tenant_id)

    @classmethod
    def set_by_the_caller_of(cls, run: Run) -> list["Coverage"]:
        """The budget that the run's caller gave its conversation, if it did."""
        if not run.conversation_budget:
            return []
        fields = {"amount": run.conversation_budget, "period": Budget.Period.CONVERSATION}
        return [cls(Budget(workspace_id=run.workspace_id, name=_CALLERS, **fields))]

    def covers(self, run: Run) -> bool:
        """Whether it covers the run's calls, or those of them that go to its models."""
        budget = self.budget
        return (
            self.covers_lineage(run.lineage)
            and (self.principal_ids is None or run.principal_id in self.principal_ids)
            and self.covers_key(run.key_line)
            and budget.only_workspace_id in (None, run.workspace_id)
            and budget.cost_center in (None, run.cost_center)
            and budget.end_user in (None, run.end_user)
            and (budget.group is None or budget.group in run.groups)
            and (budget.tag is None or budget.tag in run.tags)
        )

    def claim_on(self, run: Run, ref: str) -> "Claim | None":
        """What a call must fit. None if the budget does not cover the call, or only alerts."""
        if self.budget.only_alerts or not (self.covers(run) and is_targeted(ref, (), self._model_patterns)):
            return None
        return Claim(self, run, dimensions_of(run, ref))

    def covers_key(self, key_line: str) -> bool:
        return self.key_lines is None or key_line in self.key_lines

    def covers_lineage(self, lineage: str) -> bool:
        return all(subject_id in lineage for subject_id in self.subject_ids)

    def first_day(self, today: date) -> date:
        return days_of(self.budget.period, today)[0]

    def meter(self, today: date) -> Meter:
        """What it covers in the period that `today` is in. A budget without a total has no use for one."""
        if (meter := self._meters.get(today)) is None:
            budget = self.budget
            single = {
                "workspace_id": budget.only_workspace_id,
                "cost_center": budget.cost_center,
                "end_user_digest": digest_keys.of_end_user(budget.end_user or ""),
            }
            among = {"principal_id": self.principal_ids, "key_line": self.key_lines}
            among |= {column: [value] for column, value in single.items() if value}
            names = {"groups": budget.group, "tags": budget.tag}
            self._meters.clear()
            meter = self._meters[today] = Meter(
                *days_of(budget.period, today),
                among=tuple((name, tuple(sorted(ids))) for name, ids in among.items() if ids is not None),
                containing=(
                    *(("lineage", subject_id) for subject_id in self.subject_ids),
                    *((column, listed([name])) for column, name in names.items() if name),
                ),
                model_patterns=self._model_patterns,
                per=_PER[budget.per],
                tenant_id=self.tenant_id,
            )
        return meter

    def meters(self, today: date) -> set[Meter]:
        """Those that should have counters."""
        return {self.meter(today), self._meter_for_total(today)} if self.budget.has_a_total else set()

    def usage(self) -> Usage:
        """The usage of all its shares together, in the present period."""
        return _usage(self._meter_for_total(timezone.now().date()).total())

    def spent_by_share(self) -> dict[str, Decimal]:
        """What each share has spent in the present period, by `Claim.share`.

        End users are too many to list, so of those it has only the one who has spent most.
        """
        meter = self.meter(timezone.now().date())
        totals = meter.largest_shares(1) if self.budget.per == Budget.Per.END_USER else meter.by_share()
        return {" ".join(values_of(share)): sums.amount for share, sums in totals.items()}

    def largest_shares(self, count: int) -> dict[str, Usage]:
        """The shares that have spent most in the present period, in falling order, by `Claim.share`."""
        totals = self.meter(timezone.now().date()).largest_shares(count)
        return {" ".join(values_of(share)): _usage(sums) for share, sums in totals.items()}

    def _meter_for_total(self, today: date) -> Meter:
        meter = self.meter(today)
        return replace(meter, per=()) if self.budget.per == Budget.Per.END_USER else meter

    @property
    def _model_patterns(self) -> tuple[str, ...]:
        return tuple(self.budget.model_patterns) or (("*",) if self.budget.per == Budget.Per.MODEL else ())


class Claim(NamedTuple):
    """One call under one budget."""

    coverage: Coverage
    run: Run
    #: The call's columns in `Spend`.
    dimensions: Mapping[str, str]

    @property
    def budget(self) -> Budget:
        return self.coverage.budget

    @property
    def share(self) -> str:
        """What the call is charged to: a conversation, a root run, its value of the budget's `per`, or ""."""
        budget, run = self.budget, self.run
        if budget.period == Budget.Period.CONVERSATION and run.spending_thread_id:
            return run.spending_thread_id
        if not budget.has_a_total:
            return run.root_id or run.id
        return " ".join(self.dimensions[column] for column in _PER[budget.per])

    def gauge(self, today: date) -> Gauge:
        """How to read its share."""
        coverage, run = self.coverage, self.run
        if self.budget.has_a_total:
            reading = Reading(coverage.meter(today), self.dimensions)
            return Gauge(reading.query, reading.parameters, lambda rows: _usage(reading.total(rows)))
        if self.budget.period == Budget.Period.CONVERSATION and (thread_id := run.spending_thread_id):
            return Gauge(
                _OF_CONVERSATION,
                (thread_id, Run.id_of_opener(thread_id)),
                lambda rows: _added_up(
                    [
                        sums
                        for line, lineage, *sums in rows
                        if coverage.covers_key(line) and coverage.covers_lineage(lineage)
                    ]
                ),
            )
        if run.is_direct:
            return Gauge(_OF_DIRECT_CALL, (run.id,), _added_up)
        # A tree's runs have one caller and the same labels, so only their lineages differ in being covered.
        return Gauge(
            _OF_TREE,
            (self.share,),
            lambda rows: _added_up([sums for lineage, *sums in rows if coverage.covers_lineage(lineage)]),
        )


def of_tenant(workspace: Workspace) -> list[Coverage]:
    """All the budgets of the workspace's tenant, whichever workspaces they bind."""
    with in_workspace(workspace.management_id):
        return list(map(Coverage.of, Budget.objects.select_related("workspace")))


def binding(workspace: Workspace) -> list[Coverage]:
    """The budgets of the workspace in scope, and then those that it inherits."""
    own = Budget.objects.select_related("workspace").order_by("name")
    return list(map(Coverage.of, [*own, *inherited(Budget, workspace)]))


def days_of(period: str, today: date) -> tuple[date, date]:
    """The first and the last day of the period that `today` is in."""
    if period == Budget.Period.DAY:
        return today, today
    if period == Budget.Period.WEEK:
        monday = today - timedelta(days=today.weekday())
        return monday, monday + timedelta(days=6)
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


def title_of(budget: Budget) -> str:
    """Such as "tenant's budget 'all'", for a sentence to a workspace's members."""
    return f"tenant's budget {budget.name!r}" if budget.is_inherited else f"budget {budget.name!r}"


def _details_of(budget: Budget) -> dict[str, Any]:
    return {"budget": budget.name, **({"inherited": True} if budget.is_inherited else {})}


class Exceeded(SoitError):
    def __init__(self, claim: Claim, usage: Usage, worst_case: Decimal) -> None:
        budget = claim.budget
        self.claim, self.spent, self._worst_case = claim, usage.spent, worst_case
        #: True if the call would not fit even if every call in flight cost nothing.
        self.is_spent = usage.spent + worst_case > budget.ceiling
        each = f" for each {budget.per_label}" if budget.per and budget.has_a_total else ""
        held = f", ${money.as_text(usage.reserved)} is reserved" if usage.reserved else ""
        remedy = "An owner can raise it under Admin > Budgets."
        if budget.is_inherited:
            remedy = "Only an admin of the tenant can raise it."
        elif budget.name == _CALLERS:
            remedy = "Its caller set it, with X-Soit-Budget."
        super().__init__(
            Code.BUDGET_EXCEEDED,
            f"The {title_of(budget)} is ${budget.amount}{each}. ${money.as_text(usage.spent)} is "
            f"spent{held}, and this call could cost ${money.as_text(worst_case)}. {remedy}",
            _details_of(budget),
        )

    async def is_decided(self) -> bool:
        """Whether the call now fits, or now would not even if every call in flight cost nothing."""
        usage = await _read_usage(self.claim, timezone.now().date())
        left = self.claim.budget.ceiling - usage.spent - self._worst_case
        return left < 0 or left >= usage.reserved

    def as_deferral(self) -> Deferral:
        message = (
            f"Calls in flight have reserved what is left of the {title_of(self.claim.budget)}, and "
            f"this call could cost ${money.as_text(self._worst_case)}. Try again once they have ended."
        )
        return Deferral(Code.RATE_LIMITED, message, self.details, _RETRY_SECONDS)


def require_price(budget: Budget, ref: str, worst_case: Charge) -> Decimal:
    if worst_case.amount is None:
        message = (
            f"{ref} has no known price, so it cannot be held to the {title_of(budget)}. An owner can set "
            "one, or 0."
        )
        raise SoitError(Code.PRICE_REQUIRED, message, _details_of(budget))
    return worst_case.amount


def had_ample_room(claims: Collection[Claim], amount: Decimal) -> bool:
    """Whether each budget had so much left at its last admission that the exact remainder cannot matter."""
    return all(one.coverage.last_left.get(one.share, 0) > amount * _AMPLE_ROOM_FACTOR for one in claims)


async def remainder(claims: Collection[Claim]) -> Decimal:
    """The least that any of these budgets has left for the call, beyond what is spent and reserved."""
    left, today = [], timezone.now().date()
    for claim in claims:
        usage = await _read_usage(claim, today)
        left.append(claim.budget.ceiling - usage.spent - usage.reserved)
    return min(left)


async def _read_usage(claim: Claim, today: date) -> Usage:
    while True:
        gauge = claim.gauge(today)
        with suppress(CounterGone):
            return gauge.usage(await read(gauge.query, *gauge.parameters))


def check(
    claim: Claim, day: date, worst_case: Decimal, surplus: Decimal, note_left: Callable[[Decimal], None]
) -> Check:
    """Builds the budget check for the admission commit, which has reserved `worst_case` on `day`.

    `surplus` is the part of `worst_case` that the call sized from the budget's remainder. Concurrent calls
    that read the same remainder could take all of it, so a call whose surplus is now too large a fraction is
    refused, and sizes itself again. `note_left` is told what the budget had left for a call that fits.
    """
    budget, share, gauge, last_left = claim.budget, claim.share, claim.gauge(day), claim.coverage.last_left

    def judge(rows: list[Any]) -> None:
        usage = gauge.usage(rows)
        left = budget.ceiling - usage.spent - usage.reserved
        if budget.has_a_total:
            if len(last_left) >= _MOST_REMEMBERED:
                last_left.clear()
            last_left[share] = left
        if left < 0 or surplus > (left + worst_case) * _MAX_SURPLUS_FRACTION:
            raise Exceeded(claim, Usage(usage.spent, usage.reserved - worst_case), worst_case)
        note_left(left + worst_case)

    # Lock by name, so that processes with different revisions of a budget still take turns. A tenant's
    # budget is its management workspace's, so the calls of all its workspaces do too.
    return Check(gauge.query, gauge.parameters, judge, f"{budget.workspace_id} {budget.name} {share}")
