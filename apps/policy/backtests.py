"""Works out what a draft policy would have done to past calls. It sends nothing."""

import heapq
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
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
from apps.core.scope import in_workspace, unscoped
from apps.egress import guard
from apps.egress.urls import Destination, destination_of
from apps.egress.verdicts import EgressDenied
from apps.ledger.charges import Charge
from apps.ledger.decisions import EgressDecision
from apps.ledger.models import Step, metered_as_handed_over
from apps.ledger.storage.content import Contents
from apps.policy import budget_replay, limits, recorded_calls, rules, windows
from apps.policy.budget_replay import BudgetReplay
from apps.policy.conditions import reads_arguments
from apps.policy.definitions import LIMITS
from apps.policy.models import Limit, Rule
from apps.policy.past import Backtesting
from apps.policy.recorded_calls import CannotJudge
from apps.policy.snapshot import Policy, load
from apps.tenancy.actors import Actor
from apps.tenancy.models import Workspace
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


#: A policy that is not in force, for each workspace that it would bind.
Draft = Mapping[Workspace, Policy]


def preview_policy_change(actor: Actor, change: Callable[[], T]) -> tuple[T, Draft]:
    """Runs `change` and rolls it back. Returns its result, and the policy as the change left it."""
    governed = actor.workspace.governed()

    def draft() -> Draft:
        return {one: _policy_of(one) for one in governed.filter(is_management=False)}

    return long_transactions.run(lambda: (change(), draft()), governed, commits=False)


def _policy_of(workspace: Workspace) -> Policy:
    with in_workspace(workspace.id):
        return load(workspace)


def run_backtest(
    actor: Actor, draft: Draft, days: int, other_refusal: Callable[[Step], str] = lambda step: ""
) -> Report:
    """Judges the calls of the last `days` by the draft, oldest first, in all of its workspaces together.

    Unchanged limits and budgets are skipped, because the calls already passed them. For a change outside the
    policy, `other_refusal` says why it would have refused a call, or returns "".
    """
    actor.require(Action.GOVERN)
    report, since = Report(days), timezone.now() - timedelta(days=days)
    with unscoped():
        sent = Step.objects.filter(workspace__in=list(draft), created_at__gte=since).exclude(attempts=[])
        found = list(sent.order_by("-id").values_list("workspace_id", "id")[:MAX_JUDGED])
        report.not_judged = max(0, sent.count() - len(found)) if len(found) == MAX_JUDGED else 0
    ids: dict[str, list[str]] = defaultdict(list)
    for workspace_id, step_id in reversed(found):
        ids[workspace_id].append(step_id)
    # One for all, since a tenant's budget is spent by all of its workspaces.
    spending = BudgetReplay()
    trials = {one.id: _Trial(one, policy, spending) for one, policy in draft.items() if one.id in ids}
    calls = (trial.oldest_first(ids[workspace_id]) for workspace_id, trial in trials.items())
    until = time.monotonic() + MAX_SECONDS
    for done, (step, contents) in enumerate(heapq.merge(*calls, key=lambda call: call[0].id)):
        if time.monotonic() > until:
            report.not_judged += len(found) - done
            break
        with in_workspace(step.workspace_id):
            trials[step.workspace_id].judge(step, contents, report, other_refusal)
    report.calls = deque(_as_shown_to(actor, report.calls))
    return report


def _as_shown_to(actor: Actor, calls: Sequence[ChangedCall]) -> list[ChangedCall]:
    if actor.workspace.is_management:
        # A model may have chosen the host, which makes that content.
        hidden = "Egress to one of its hosts would be denied."
        return [
            replace(call, reason=hidden) if call.reason.startswith("Egress to") else call for call in calls
        ]
    shown = recorded_calls.arguments_to_show(actor, [(call.step, [call.condition]) for call in calls])
    return [replace(call, arguments=its) for call, its in zip(calls, shown, strict=True)]


class _Trial:
    """A backtest's progress through one workspace's calls."""

    def __init__(self, workspace: Workspace, draft: Policy, spending: BudgetReplay) -> None:
        self._workspace, self._draft, self._present = workspace, draft, _policy_of(workspace)
        self._meters = _Meters(draft, self._present, spending)
        # A call that the draft denies would not have been in later calls' history.
        self._denied = set[str]()
        self._under_draft = Backtesting(self._denied)
        self._under_present = Backtesting(read=self._under_draft.read)

    def oldest_first(self, ids: list[str]) -> Iterator[tuple[Step, Contents]]:
        remaining, policies = iter(ids), (self._draft, self._present)
        while batch := list(islice(remaining, _BATCH)):
            with in_workspace(self._workspace.id):
                chosen = Step.objects.filter(id__in=batch).select_related("run__version", "tool_call")
                prefetch_related_objects(steps := list(chosen.order_by("id")), "costs")
                opened = [step for step in steps if any(_needs_arguments(one, step) for one in policies)]
                contents = Contents([step.run for step in opened], [step.input_digest for step in opened])
            for step in steps:
                step.workspace = self._workspace
                yield step, contents

    def judge(
        self, step: Step, contents: Contents, report: Report, other_refusal: Callable[[Step], str]
    ) -> None:
        try:
            outcome, reason, rule = _judge(self._draft, self._meters, step, contents, self._under_draft)
        except CannotJudge:
            report.not_judged += 1
            return
        if refusal := other_refusal(step):
            outcome, reason, rule = _Outcome("deny", refusal)
        report.checked += 1
        report.outcomes[outcome] += 1
        if outcome == "deny":
            self._denied.add(step.id)
        if not outcome or (outcome == "require_approval" and "approval" in step.decisions):
            return
        if rule is not None and rule.only_observes:
            report.only_observed += 1
            reason += " It only observes for now."
        with suppress(CannotJudge):
            if (
                _judge(_enforcing(self._present, ()), None, step, contents, self._under_present).name
                == outcome
            ):
                report.already_so += 1
                reason += " The present policy would do so too."
        report.calls.appendleft(ChangedCall(step, outcome, reason, rule.when if rule else ""))


def with_only(draft: Draft, rules: Sequence[Rule]) -> Draft:
    return {workspace: replace(policy, rules=rules) for workspace, policy in draft.items()}


def trying_only(draft: Draft, rule_names: Container[str]) -> Draft:
    """Leaves out the rules that only observe, but for those named, so that a backtest is about a change."""
    return {workspace: _enforcing(policy, rule_names) for workspace, policy in draft.items()}


def _enforcing(policy: Policy, names: Container[str]) -> Policy:
    return replace(policy, rules=[one for one in policy.rules if one.name in names or not one.only_observes])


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
    return _Outcome("require_approval", f"{found[0].rule.title} wants an approval.", found[0].rule)


def _judge_egress(draft: Policy, decided: EgressDecision | None) -> None:
    """Raises if the draft denies the call's egress. Uses the recorded addresses, to avoid DNS look-ups."""
    for place, destination in enumerate(_destinations_in(decided) if decided else ()):
        assert decided is not None
        literal = as_address(destination.host)
        addresses = [literal] if literal else [] if place else map(ip_address, decided["addresses"])
        if not (verdict := guard.judge(destination, addresses, draft.egress)).allows:
            raise EgressDenied(verdict, str(destination))


def _destinations_in(decided: EgressDecision) -> list[Destination]:
    if "destinations" not in decided:
        return [destination_of(f"{decided['scheme']}://{decided['host']}")]
    return [Destination(str(scheme), str(host), int(port)) for scheme, host, port in decided["destinations"]]


class _Meters:
    """Counts the calls against the new and changed limits and budgets."""

    def __init__(self, draft: Policy, present: Policy, spending: BudgetReplay) -> None:
        same_limits = [LIMITS.describe(limit) for limit in present.limits]
        self._limits = [limit for limit in draft.limits if LIMITS.describe(limit) not in same_limits]
        self._budgets = budget_replay.changed(draft.budgets, present.budgets)
        #: When each attempt of the last minute began, with its tokens.
        self._minutes: dict[str, deque[tuple[datetime, int]]] = defaultdict(deque)
        self._ends: dict[str, list[datetime]] = defaultdict(list)
        self._days: Counter[tuple[str, date, str]] = Counter()
        self._spending = spending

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
