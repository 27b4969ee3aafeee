"""Spans and metrics about calls."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

from apps.core.telemetry import metrics, tracing
from apps.ledger.commit.telemetry import place_of
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.journal.outcomes import AttemptResult
from apps.ledger.models import StepType
from apps.ports.gates import Clearance
from apps.ports.refusals import Refusal
from apps.ports.targets import Asking, Failure, Reply

_USAGE = {
    "gen_ai.usage.input_tokens": ("input_tokens", "cache_read_tokens", "cache_write_tokens"),
    "gen_ai.usage.cache_read.input_tokens": ("cache_read_tokens",),
    "gen_ai.usage.cache_creation.input_tokens": ("cache_write_tokens",),
    "gen_ai.usage.output_tokens": ("output_tokens",),
}


async def attempt(
    entry: CallRecorder, clearance: Clearance, send: Callable[[], Awaitable[Reply | Failure]]
) -> Reply | Failure:
    started, step = time.monotonic(), entry.step
    with tracing.span(_name(entry), "CLIENT" if clearance.route else "INTERNAL") as span:
        span.set(_about(entry) if span.is_recording else {})
        answer = await send()
        ending = answer.ending if isinstance(answer, Failure) else AttemptResult.SUCCEEDED
        if span.is_recording:
            span.set(_about_the_attempt(entry, clearance, answer) | {"soit.outcome": str(ending)})
        if isinstance(answer, Failure) and not isinstance(answer, Asking):
            span.fail(answer.error.code)
    metrics.ATTEMPTS.labels(step.type, ending).inc()
    metrics.ATTEMPT_SECONDS.labels(step.type).observe(time.monotonic() - started)
    return answer


def refused(entry: CallRecorder, refusal: Refusal) -> None:
    with tracing.span(_name(entry), "INTERNAL") as span:
        span.set({**_about(entry), "soit.outcome": "refused", "soit.gate": refusal.gate})
        span.fail(refusal.error.code)


def _name(entry: CallRecorder) -> str:
    return f"soit.{entry.step.type}.invoke"


def _about(entry: CallRecorder) -> dict[str, Any]:
    step = entry.step
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": step.id}
    return {
        **place_of(entry.run),
        "soit.step.id": step.id,
        "soit.step.key": step.key,
        **(tool if step.type == StepType.TOOL else {}),
    }


def _about_the_attempt(entry: CallRecorder, clearance: Clearance, answer: Reply | Failure) -> dict[str, Any]:
    """Only here is the target named: one that was refused may be any text that a model or a caller wrote."""
    step, charge = entry.step, answer.charge
    # Other targets, such as the one that fetches pages, take their host from their arguments.
    route = clearance.route if step.target.startswith(("model:", "tool:http:", "mcp_tool:")) else None
    counts = charge.quantities if charge and step.type == StepType.MODEL else {}
    return {
        **({"gen_ai.tool.name": step.target} if step.type == StepType.TOOL else {}),
        **clearance.target.traits,
        **{name: sum(counts.get(one, 0) for one in parts) for name, parts in _USAGE.items() if counts},
        "soit.target": step.target,
        "soit.effect": str(clearance.target.effect),
        "soit.attempt": len(step.attempts),
        "soit.policy.revision": clearance.revision,
        "soit.cost.usd": float(charge.amount) if charge and charge.amount is not None else None,
        "server.address": route and route.destination.host,
        "server.port": route and route.destination.port,
    }
