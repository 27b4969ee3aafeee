"""Judges a call by the rules. It reads only `Facts`, so a backtest judges a recorded call in the same way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from django.utils import timezone

from apps.core.bounded.evaluators import TooCostly
from apps.core.errors import Code, SoitError
from apps.policy.callers import Caller
from apps.policy.conditions import holds
from apps.policy.models import Rule
from apps.policy.past import Past, Unavailable


@dataclass(frozen=True)
class Facts:
    caller: Caller
    ref: str
    effect: str
    arguments: Any
    #: Whether the run had read untrusted text when the executor made the call.
    untrusted: bool
    past: Past
    now: datetime = field(default_factory=timezone.now)

    def for_conditions(self) -> dict[str, Any]:
        is_model = self.ref.startswith("model:")
        return {
            "tool": "" if is_model else self.ref,
            "model": self.ref.removeprefix("model:") if is_model else "",
            "args": self.arguments,
            "effect": str(self.effect),
            **self.caller.describe(untrusted=self.untrusted),
            "now": self.now,
        }


class Objection(NamedTuple):
    """What a rule does about a call."""

    rule: Rule
    #: A `Rule.Action`. A condition that cannot be worked out denies, whatever the rule's own action.
    action: str
    reason: str
    #: Its condition is true. If not, that could not be worked out.
    applies: bool = False
    lacks_the_past: bool = False

    def denial(self, ref: str) -> SoitError:
        name, is_tenants = self.rule.name, self.rule.is_inherited
        message = f"{self.rule.title} denies {ref}: {self.reason}"
        return SoitError(
            Code.POLICY_DENIED, message, {"rule": name, **({"inherited": True} if is_tenants else {})}
        )


class Verdict(NamedTuple):
    #: The rules that require approval.
    asking: list[Rule]
    #: What the rules that only observe would have done.
    observed: list[Objection]


def judge(rules: Sequence[Rule], facts: Facts) -> Verdict:
    """Raises if an enforced rule denies the call or cannot be evaluated."""
    verdict = Verdict([], [])
    for objection in objections(rules, facts):
        rule = objection.rule
        if rule.only_observes:
            verdict.observed.append(objection)
        elif objection.action == Rule.Action.DENY:
            raise objection.denial(facts.ref)
        else:
            verdict.asking.append(rule)
    return verdict


def objections(rules: Sequence[Rule], facts: Facts) -> Iterator[Objection]:
    covering = [rule for rule in rules if rule.covers(facts.ref)]
    values = facts.for_conditions() if covering else {}
    return filter(None, (_objection_by(rule, values, facts.past) for rule in covering))


def _objection_by(rule: Rule, values: dict[str, Any], past: Past) -> Objection | None:
    try:
        applies = holds(rule.when, values, past)
    except TooCostly as cost:
        return Objection(rule, Rule.Action.DENY, f"its condition takes {cost}. An owner can simplify it.")
    except Unavailable as why:
        return Objection(
            rule, Rule.Action.DENY, f"it reads the conversation, and {why}.", lacks_the_past=True
        )
    if applies is None:
        reason = (
            "its condition cannot be worked out for this call. "
            "An argument may be missing, or of another type."
        )
        return Objection(rule, Rule.Action.DENY, reason)
    page = "Tenant policy" if rule.is_inherited else "Rules"
    reason = rule.description or f"an owner can see it under Admin > {page}."
    return Objection(rule, rule.action, reason, applies=True) if applies else None
