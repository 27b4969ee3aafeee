"""Spans, metrics and log lines about runs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from apps.core.http import request_context
from apps.core.models import Row
from apps.core.telemetry import metrics, tracing
from apps.core.telemetry.logs import activity
from apps.ledger.models import CostEntry, Run

_OPERATIONS = {"agent": "invoke_agent", "workflow": "invoke_workflow", "knowledge_base": "retrieval"}
_NAMED_AS = {
    "agent": "gen_ai.agent.name",
    "workflow": "gen_ai.workflow.name",
    "knowledge_base": "gen_ai.data_source.id",
}


@contextmanager
def working_on(run: Run) -> Iterator[None]:
    """Sets the log context, and opens a span for as long as this process works on the run.

    A new direct call gets only its call's span.
    """
    with (
        request_context.setting(request_context.run_id, run.id),
        request_context.setting(request_context.request_id, run.request_id),
    ):
        if run._state.adding:
            yield
            return
        name = "soit.run.resume" if run.is_direct else f"soit.{run.mode}.run"
        with tracing.span(name, "INTERNAL", trace=run.trace_id, parent=run.parent_span_id) as span:
            try:
                yield
            finally:
                span.set(_attributes_of(run) if span.is_recording else {})
                if run.error_code:
                    span.fail(run.error_code)


def place_of(run: Run) -> dict[str, Any]:
    return {
        "soit.tenant.id": run.tenant_id,
        "soit.workspace.id": run.workspace_id,
        "soit.run.id": run.id,
        "soit.run.sandbox": run.sandbox,
        "gen_ai.conversation.id": run.conversation_id or run.thread_id,
    }


def note_commit(run: Run, rows: Iterable[Row], *, ends_it: bool) -> None:
    for cost in (row for row in rows if isinstance(row, CostEntry) and not run.sandbox):
        metrics.COST.labels(cost.source_kind).inc(float(cost.amount or 0))
        for kind in ("input", "cache_read", "cache_write", "output"):
            if count := cost.quantities.get(f"{kind}_tokens"):
                metrics.TOKENS.labels(kind).inc(count)
    if ends_it:
        metrics.RUNS.labels(run.mode, run.status).inc()
        ids = {"run_id": run.id, "request_id": run.request_id, "trace_id": run.trace_id}
        facts = {
            "mode": run.mode,
            "status": run.status,
            "code": run.error_code,
            "duration_ms": run.duration_ms,
        }
        activity.info("run ended", extra={"facts": ids | facts})


def _attributes_of(run: Run) -> dict[str, Any]:
    return {
        **place_of(run),
        "soit.run.status": str(run.status),
        "soit.run.parent_id": run.parent_id,
        "gen_ai.operation.name": _OPERATIONS.get(run.mode),
        _NAMED_AS.get(run.mode, "soit.run.name"): run.name,
        "gen_ai.agent.id": run.subject_id if run.mode == "agent" else None,
    }
