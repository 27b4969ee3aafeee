"""What a run reads beyond its version, fixed when it is created."""

from typing import Any

from apps.core.data.text import as_utc
from apps.ledger.models import Origin, Run
from apps.llm.models import Model
from apps.tools.schemas.validation import checked_object


def read_input(run: Run, given: Any) -> dict[str, Any]:
    assert run.version is not None
    return checked_object(run.version.spec["input_schema"], given, "")


def pin(run: Run, of_source: dict[str, Any] | None) -> dict[str, Any]:
    assert run.version is not None
    names = [ref.removeprefix("model:") for ref in run.version.allowlist if ref.startswith("model:")]
    models = list(Model.objects.filter(name__in=names).select_related("provider")) if names else []
    own = {"id": run.id, "started_at": as_utc(run.created_at)}
    # A run that reuses recorded answers must make the same calls, so it sees its source's `run` values.
    is_afresh = run.origin == Origin.LIVE and not run.from_step
    return {
        "run": own if is_afresh or of_source is None else of_source["run"],
        "scheduled_for": of_source["scheduled_for"] if of_source else None,
        "fallbacks": {model.ref: model.fallback_refs for model in models},
        "schemaless": [
            model.ref for model in models if not all(one.upstream.takes_schema for one in model.deployed)
        ],
    }
