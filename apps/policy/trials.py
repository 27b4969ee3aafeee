"""Tries a rule that is being written on recent calls, and finds the arguments that it could read."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from apps.core.data.redaction import redact
from apps.ledger.access import readings
from apps.ledger.models import Step, StepType
from apps.ledger.storage.content import Contents
from apps.policy import arguments, recorded_calls, rules
from apps.policy.conditions import reads_arguments
from apps.policy.models import Rule
from apps.policy.past import Backtesting
from apps.policy.recorded_calls import CannotJudge
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

#: Recent calls are looked for among so many of the workspace's last steps.
_LOOKED_AT = 5000
MOST_TRIED = 5
_MOST_ARGUMENTS = 200
_JSON_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}


@dataclass(frozen=True)
class Trial:
    step: Step
    arguments: dict[str, str]
    #: None if the rule lets the call pass.
    objection: rules.Objection | None


class RecentCalls:
    def __init__(self, actor: Actor) -> None:
        actor.require(Action.AUDIT)
        self._actor = actor
        steps = Step.objects.order_by("-id").values_list("id", "target", "refused_at", "ended_at")[
            :_LOOKED_AT
        ]
        self._steps = [
            (step_id, str(target)) for step_id, target, refused, ended in steps if ended and not refused
        ]

    def covered_by(self, rule: Rule) -> list[tuple[Step, Contents]]:
        """The newest first. A rule that covers tools and models is tried on tools, if any has been called."""
        covered = {target for target in {target for _, target in self._steps} if rule.covers(target)}
        tools = {target for target in covered if target.startswith(("tool:", "mcp_tool:"))}
        ids = [step_id for step_id, target in self._steps if target in (tools or covered)][: 4 * MOST_TRIED]
        rows = Step.objects.filter(id__in=ids, run__erased_at=None).select_related(
            "run__version", "tool_call"
        )
        steps = [step for step in rows.order_by("-id") if step.attempts][:MOST_TRIED]
        contents = Contents([step.run for step in steps], [step.input_digest for step in steps])
        return [(step, contents) for step in steps]

    def try_out(self, rule: Rule) -> Iterator[Trial]:
        backtesting, covered = Backtesting(), self.covered_by(rule)
        readings.record(self._actor, [step.run for step, _ in covered], readings.Via.BACKTEST)
        for step, contents in covered:
            with suppress(CannotJudge):
                is_needed = step.type != StepType.MODEL or reads_arguments(rule.when)
                given = recorded_calls.arguments_of(step, contents) if is_needed else {}
                facts = recorded_calls.facts_of(step, given, backtesting)
                shown = recorded_calls.those_that_matter(redact(given), [rule.when])
                yield Trial(step, shown, next(rules.objections([rule], facts), None))

    def arguments_of(self, rule: Rule, signatures: Sequence[arguments.Signature]) -> dict[str, str]:
        """The JSON type of each, or "". No definition lists a client's tool's, so its calls are read too."""
        found: dict[str, str] = {}
        for step, contents in self.covered_by(rule):
            with suppress(CannotJudge):
                given: Any = recorded_calls.arguments_of(step, contents) if step.type == StepType.TOOL else {}
                if isinstance(given, dict):
                    found |= {name: _JSON_TYPES.get(type(value), "") for name, value in given.items()}
        covered = [one for one in signatures if rule.covers(one.ref)]
        for signature in [one for one in covered if not one.ref.startswith("model:")] or covered:
            found |= {name: kind or found.get(name, "") for name, kind in signature.types.items()}
        return dict(sorted(found.items())[:_MOST_ARGUMENTS])
