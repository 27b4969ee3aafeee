"""A recorded call as rules see it, and the arguments to show a person beside a rule's verdict."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from apps.core.data.redaction import redact
from apps.core.data.text import clip
from apps.core.errors import SoitError
from apps.ledger.access import readings
from apps.ledger.models import Effect, Step, StepType
from apps.ledger.storage.content import Contents
from apps.policy import joined_safety, rules, safety, screening
from apps.policy.callers import Caller
from apps.policy.conditions import arguments_named
from apps.policy.own_patterns import OwnPattern
from apps.policy.past import Backtesting, past_of
from apps.tenancy.actors import Actor

#: If a rule names no argument, so many of a tool's are shown.
_FIRST_FEW = 3
_SHOWN_BYTES = 200


class CannotJudge(Exception):
    """The recorded call lacks something that the policy needs to judge it."""


def facts_of(step: Step, arguments: Any, backtesting: Backtesting) -> rules.Facts:
    """For a step that was sent."""
    if "policy" not in (decided := step.decisions):
        raise CannotJudge
    permission = decided["permission"]
    return rules.Facts(
        caller=Caller(step.run, permission["role"], permission["groups"], permission["api_key"]),
        ref=step.target,
        effect=step.tool_call.effect if hasattr(step, "tool_call") else Effect.READ,
        arguments=arguments,
        untrusted=decided["policy"]["run_untrusted"],
        past=past_of(step.run, step, backtesting),
        now=datetime.fromisoformat(step.attempts[0]["started_at"]),
    )


def arguments_of(step: Step, contents: Contents) -> Any:
    """As they were sent."""
    # An agent's model step stores only the size of its request.
    if step.type == StepType.MODEL and not step.run.is_direct:
        raise CannotJudge
    try:
        asked = contents.value(step.run_id, step.input_digest)
    except SoitError:
        raise CannotJudge from None
    redacted = {
        found["kind"]: found["action"]
        for found in step.findings
        if (found["direction"], found["action"]) == ("outbound", screening.Action.REDACT)
    }
    if not redacted:
        return asked
    patterns = joined_safety.in_force(step.workspace)["patterns"]
    own = [OwnPattern.of(entry) for entry in patterns if entry["name"] in redacted]
    screen = screening.Screen("outbound", redacted, tuple(own))
    skipped = screening.PROTOCOL_FIELDS if step.type == StepType.MODEL else ()
    return safety.apply(screen, asked, skipped, are_arguments=True).value


def arguments_to_show(actor: Actor, judged: Sequence[tuple[Step, Sequence[str]]]) -> list[dict[str, str]]:
    """For each step, given with the conditions that stopped it, the arguments that matter to those."""
    telling = [step for step, conditions in judged if step.type != StepType.MODEL or names_in(conditions)]
    opened = set(readings.opened(actor, [step.run for step in telling], readings.Via.BACKTEST))
    wanted = {step for step in telling if step.run in opened}
    contents = Contents([step.run for step in wanted], [step.input_digest for step in wanted])

    def shown(step: Step, conditions: Sequence[str]) -> dict[str, str]:
        try:
            return (
                those_that_matter(redact(arguments_of(step, contents)), conditions) if step in wanted else {}
            )
        except CannotJudge:
            return {}

    return [shown(*one) for one in judged]


def those_that_matter(arguments: Any, conditions: Iterable[str]) -> dict[str, str]:
    if not isinstance(arguments, dict):
        return {}
    return {
        clip(name, 64): as_short_text(arguments[name]) for name in names_that_matter(arguments, conditions)
    }


def names_that_matter(arguments: dict[str, Any], conditions: Iterable[str]) -> list[str]:
    return [name for name in names_in(conditions) if name in arguments] or list(arguments)[:_FIRST_FEW]


def as_short_text(value: Any) -> str:
    return clip(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), _SHOWN_BYTES)


def names_in(conditions: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for condition in conditions for name in arguments_named(condition)))
