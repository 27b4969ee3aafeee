"""Spans and metrics about calls."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

from apps.core.telemetry import metrics, tracing
from apps.ledger.commit.telemetry import place_of
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.models import StepType
from apps.ledger.outcomes import AttemptResult
from apps.ports.clearance import Clearance
from apps.ports.refusals import Refusal
from apps.ports.targets import Asking, Failure, Reply

_USAGE = {
    "gen_ai.usage.input_tokens": ("input_tokens", "cache_read_tokens", "cache_write_tokens"),
    "gen_ai.usage.cache_read.input_tokens": ("cache_read_tokens",),
    "gen_ai.usage.cache_creation.input_tokens": ("cache_write_tokens",),
    "gen_ai.usage.output_tokens": ("output_tokens",),
}


async def attempt(
    recorder: CallRecorder, clearance: Clearance, send: Callable[[], Awaitable[Reply | Failure]]
) -> Reply | Failure:
    started, step = time.monotonic(), recorder.step
    with tracing.span(_name(recorder), "CLIENT" if clearance.route else "INTERNAL") as span:
        span.set(_about(recorder) if span.is_recording else {})
        answer = await send()
        attempt_result = answer.ending if isinstance(answer, Failure) else AttemptResult.SUCCEEDED
        if span.is_recording:
            span.set(_about_the_attempt(recorder, clearance, answer) | {"soit.outcome": str(attempt_result)})
        if isinstance(answer, Failure) and not isinstance(answer, Asking):
            span.fail(answer.error.code)
    metrics.ATTEMPTS.labels(step.type, attempt_result).inc()
    metrics.ATTEMPT_SECONDS.labels(step.type).observe(time.monotonic() - started)
    return answer


def refused(recorder: CallRecorder, refusal: Refusal) -> None:
    with tracing.span(_name(recorder), "INTERNAL") as span:
        span.set({**_about(recorder), "soit.outcome": "refused", "soit.gate": refusal.gate.value})
        span.fail(refusal.error.code)


def _name(recorder: CallRecorder) -> str:
    return f"soit.{recorder.step.type}.invoke"


def _about(recorder: CallRecorder) -> dict[str, Any]:
    step = recorder.step
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": step.id}
    return {
        **place_of(recorder.run),
        "soit.step.id": step.id,
        "soit.step.key": step.key,
        **(tool if step.type == StepType.TOOL else {}),
    }


def _about_the_attempt(
    recorder: CallRecorder, clearance: Clearance, answer: Reply | Failure
) -> dict[str, Any]:
    """Returns a sent attempt's span attributes.

    Only these name the target: a refused ref may be any text that a model or a caller wrote.
    """
    step, charge = recorder.step, answer.charge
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
