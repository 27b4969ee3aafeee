"""Works out what a draft policy would have done to past calls. It sends nothing."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from ipaddress import ip_address
from itertools import islice
from typing import NamedTuple, TypeVar

from django.conf import settings
from django.db.models import prefetch_related_objects
from django.utils import timezone

from apps.core import long_transactions
from apps.core.errors import Code, SoitError
from apps.core.http.hosts import as_address
from apps.egress import guard
from apps.egress.urls import Destination
from apps.egress.verdicts import EgressDenied
from apps.ledger.charges import Charge
from apps.ledger.decisions import EgressDecision
from apps.ledger.models import Step, metered_as_handed_over
from apps.ledger.storage.content import Contents
from apps.policy import budget_replay, limits, recorded_calls, rules, windows
from apps.policy.conditions import reads_arguments
from apps.policy.definitions import LIMITS
from apps.policy.models import Limit, Rule
from apps.policy.past import Backtesting
from apps.policy.recorded_calls import CannotJudge
from apps.policy.snapshot import Policy, load
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

T = TypeVar("T")

DEFAULT_DAYS, MAX_DAYS = 7, 90
MAX_SECONDS = 60
MAX_JUDGED = 50_000
MAX_LISTED = 200
_BATCH = 500


@dataclass(frozen=True)
class ChangedCall:
    step: Step
    #: `deny`, `require_approval`, or `delay` for a limit.
    outcome: str
    reason: str
    #: The condition of the rule that would have stopped it, if one would, and the arguments that matter.
    condition: str = ""
    arguments: Mapping[str, str] = field(default_factory=dict)

    @property
    def url(self) -> str:
        return f"{settings.SOIT_PUBLIC_URL}/console/runs/{self.step.run_id}/#{self.step.id}"


@dataclass
class Report:
    days: int
    checked: int = 0
    not_judged: int = 0
    #: Of the calls whose outcome would change, those that the policy in force would change as well.
    already_so: int = 0
    #: The calls that only a rule which observes would have stopped.
    only_observed: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    calls: deque[ChangedCall] = field(default_factory=lambda: deque(maxlen=MAX_LISTED))

    @property
    def summary(self) -> str:
        of = f"of {self.checked:,} call{'s' if self.checked != 1 else ''}"
        parts = [
            f"In the last {self.days} day{'s' if self.days != 1 else ''}, {self.outcomes['deny']:,} {of} "
            "would have been "
            f"denied, and {self.outcomes['require_approval']:,} would have needed approval."
        ]
        parts += [f"{self.outcomes['delay']:,} would have met a limit."] if self.outcomes["delay"] else []
        parts += (
            [f"For {self.already_so:,} of those, the present policy would do the same."]
            if self.already_so
            else []
        )
        if self.only_observed:
            parts.append(f"For {self.only_observed:,} of those, the rule must first be enforced.")
        return " ".join([*parts, f"{self.not_judged:,} could not be judged."])


class _Outcome(NamedTuple):
    #: As `ChangedCall.outcome`, or "" if the call passes.
    name: str = ""
    reason: str = ""
    rule: Rule | None = None


def preview_policy_change(actor: Actor, change: Callable[[], T]) -> tuple[T, Policy]:
    """Runs `change` and rolls it back. Returns its result, and the policy as the change left it."""
    return long_transactions.run(lambda: (change(), load(actor.workspace)), actor.workspace, commits=False)


def run_backtest(
    actor: Actor, draft: Policy, days: int, other_refusal: Callable[[Step], str] = lambda step: ""
) -> Report:
    """Judges the calls of the last `days` by the draft.

    Unchanged limits and budgets are skipped, because the calls already passed them. For a change outside the
    policy, `other_refusal` says why it would have refused a call, or returns "".
    """
    actor.require(Action.GOVERN)
    report, since = Report(days), timezone.now() - timedelta(days=days)
    sent = Step.objects.filter(created_at__gte=since).exclude(attempts=[])
    ids = list(sent.order_by("-id").values_list("id", flat=True)[:MAX_JUDGED])
    report.not_judged = max(0, sent.count() - len(ids)) if len(ids) == MAX_JUDGED else 0
    meters = _Meters(draft, present := load(actor.workspace))
    until, denied = time.monotonic() + MAX_SECONDS, set[str]()
    # A call that the draft denies would not have been in later calls' history.
    under_draft = Backtesting(denied)
    under_present = Backtesting(read=under_draft.read)
    for done, (step, contents) in enumerate(_oldest_first(ids, draft, present)):
        if time.monotonic() > until:
            report.not_judged += len(ids) - done
            break
        try:
            outcome, reason, rule = _judge(draft, meters, step, contents, under_draft)
        except CannotJudge:
            report.not_judged += 1
            continue
        if refusal := other_refusal(step):
            outcome, reason, rule = _Outcome("deny", refusal)
        report.checked += 1
        report.outcomes[outcome] += 1
        if outcome == "deny":
            denied.add(step.id)
        if not outcome or (outcome == "require_approval" and "approval" in step.decisions):
            continue
        if rule is not None and rule.only_observes:
            report.only_observed += 1
            reason += " It only observes for now."
        with suppress(CannotJudge):
            if _judge(trying_only(present, ()), None, step, contents, under_present).name == outcome:
                report.already_so += 1
                reason += " The present policy would do so too."
        report.calls.appendleft(ChangedCall(step, outcome, reason, rule.when if rule else ""))
    shown = recorded_calls.arguments_to_show(actor, [(call.step, [call.condition]) for call in report.calls])
    report.calls = deque(replace(call, arguments=its) for call, its in zip(report.calls, shown, strict=True))
    return report


def trying_only(draft: Policy, rule_names: Container[str]) -> Policy:
    """Leaves out the rules that only observe, but for those named, so that a backtest is about a change."""
    return replace(
        draft, rules=[one for one in draft.rules if one.name in rule_names or not one.only_observes]
    )


def _oldest_first(ids: list[str], *policies: Policy) -> Iterator[tuple[Step, Contents]]:
    remaining = reversed(ids)
    while batch := list(islice(remaining, _BATCH)):
        steps = list(
            Step.objects.filter(id__in=batch).select_related("run__version", "tool_call").order_by("id")
        )
        prefetch_related_objects(steps, "costs")
        opened = [step for step in steps if any(_needs_arguments(policy, step) for policy in policies)]
        contents = Contents([step.run for step in opened], [step.input_digest for step in opened])
        yield from ((step, contents) for step in steps)


def _needs_arguments(draft: Policy, step: Step) -> bool:
    return any(rule.covers(step.target) and reads_arguments(rule.when) for rule in draft.rules)


def _judge(
    draft: Policy, meters: "_Meters | None", step: Step, contents: Contents, backtesting: Backtesting
) -> _Outcome:
    """A rule that only observes counts as enforced, unless an enforced one does as much."""
    arguments = recorded_calls.arguments_of(step, contents) if _needs_arguments(draft, step) else {}
    facts = recorded_calls.facts_of(step, arguments, backtesting)
    try:
        _judge_egress(draft, step.decisions.get("egress"))
        found = sorted(rules.objections(draft.rules, facts), key=lambda one: one.rule.only_observes)
        if any(one.lacks_the_past for one in found):
            raise CannotJudge
        if denial := next((one for one in found if one.action == Rule.Action.DENY), None):
            return _Outcome("deny", denial.denial(facts.ref).message, denial.rule)
        if meters is not None:
            meters.count(step)
    except SoitError as error:
        return _Outcome("delay" if error.code is Code.RATE_LIMITED else "deny", error.message)
    if not found:
        return _Outcome()
    return _Outcome("require_approval", f"The rule {found[0].rule.name!r} wants an approval.", found[0].rule)


def _judge_egress(draft: Policy, decided: EgressDecision | None) -> None:
    """Raises if the draft denies the call's egress. Uses the recorded addresses, to avoid DNS look-ups."""
    for place, (scheme, host, port) in enumerate(decided["destinations"] if decided else ()):
        assert decided is not None
        destination = Destination(str(scheme), str(host), int(port))
        literal = as_address(destination.host)
        addresses = [literal] if literal else [] if place else map(ip_address, decided["addresses"])
        if not (verdict := guard.judge(destination, addresses, draft.egress)).allows:
            raise EgressDenied(verdict, str(destination))


class _Meters:
    """Counts the calls against the new and changed limits and budgets."""

    def __init__(self, draft: Policy, present: Policy) -> None:
        same_limits = [LIMITS.describe(limit) for limit in present.limits]
        self._limits = [limit for limit in draft.limits if LIMITS.describe(limit) not in same_limits]
        self._budgets = budget_replay.changed(draft.budgets, present.budgets)
        #: When each attempt of the last minute began, with its tokens.
        self._minutes: dict[str, deque[tuple[datetime, int]]] = defaultdict(deque)
        self._ends: dict[str, list[datetime]] = defaultdict(list)
        self._days: Counter[tuple[str, date, str]] = Counter()
        self._spending = budget_replay.BudgetReplay()

    def count(self, step: Step) -> None:
        costs, run, day = list(step.costs.all()), step.run, step.created_at.date()
        tokens = sum(Charge("", "", None, cost.quantities).tokens for cost in costs)
        is_handed_over = "handed_over" in step.decisions
        target = metered_as_handed_over(step.target) if is_handed_over else step.target
        covering = {
            limits.counter_of(limit, run): limit
            for limit in self._limits
            if limit.covers(target) and limit.covers_key(run.key_line)
        }
        for counter, limit in covering.items():
            if self._is_reached(limit, counter, step.created_at):
                raise SoitError(Code.RATE_LIMITED, f"The limit {limit.name!r} was reached.")
        if not is_handed_over:
            self._spending.count(step, self._budgets)
        for counter in covering:
            self._minutes[counter] += [(step.created_at, 0)] * (len(step.attempts) - 1) + [
                (step.created_at, tokens)
            ]
            self._ends[counter].append(step.ended_at or timezone.now())
            self._days.update({(counter, day, "calls"): len(step.attempts), (counter, day, "tokens"): tokens})

    def _is_reached(self, limit: Limit, counter: str, at: datetime) -> bool:
        minute = self._minutes[counter]
        while minute and (at - minute[0][0]).total_seconds() >= windows.SECONDS:
            minute.popleft()
        in_flight = self._ends[counter] = [end for end in self._ends[counter] if end > at]
        used = {
            "per_minute": len(minute),
            "tokens_per_minute": sum(tokens for _, tokens in minute) if limit.tokens_per_minute else 0,
            "at_once": len(in_flight),
            "per_day": self._days[counter, at.date(), "calls"],
            "tokens_per_day": self._days[counter, at.date(), "tokens"],
        }
        return any(
            (size := getattr(limit, name)) is not None and count >= size for name, count in used.items()
        )
