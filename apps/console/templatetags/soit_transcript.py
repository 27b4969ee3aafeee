"""Filters for `templates/transcript.html`."""

from collections.abc import Sequence
from typing import Any

from django import template

from apps.ledger.models import Run, Step, StepType
from apps.observe.runs.gates import Verdict

register = template.Library()

MOST_CHARACTERS = 8000
_MOST_FIELDS = 40
_KINDS: dict[str, str] = {
    StepType.MODEL: "Model",
    StepType.TOOL: "Tool",
    StepType.RETRIEVAL: "Search",
    StepType.MEMORY_WRITE: "Memory",
    StepType.NODE: "Node",
}


@register.filter
def shortened(text: str, whole: bool = False) -> str:
    if whole or len(text) <= MOST_CHARACTERS:
        return text
    return f"{text[:MOST_CHARACTERS]}… ({len(text) - MOST_CHARACTERS:,} more characters)"


@register.filter
def plain_name(ref: str) -> str:
    return ref.rpartition(":")[2]


@register.filter
def kind_of_direct_run(run: Run) -> str:
    return "Client's tool" if run.is_run_by_its_client else _KINDS.get(run.mode, run.mode.capitalize())


@register.filter
def has_fields(value: Any) -> bool:
    return isinstance(value, dict) and 0 < len(value) <= _MOST_FIELDS


@register.filter
def kind_of_step(step: Step) -> str:
    if step.is_quiet and step.key.split("/")[1:2] == ["verify"]:
        return "Checks its answer"
    if "/fallback-" in step.key:
        return "Fallback"
    return _KINDS.get(step.type) or step.target.partition(":")[0].replace("_", " ").capitalize()


@register.filter
def token_counts(tokens: dict[str, int]) -> str:
    """Takes what `totals.tokens_of` returns."""

    def among(**labels: str) -> str:
        found = [f"{tokens[name]:,} {label}" for name, label in labels.items() if tokens[name]]
        return f" ({', '.join(found)})" if found else ""

    cache = among(cache_read_tokens="from the cache", cache_write_tokens="into the cache")
    return (
        f"{tokens['input']:,} in{cache}, {tokens['output_tokens']:,} out{among(reasoning_tokens='reasoning')}"
    )


@register.filter
def gates_in_short(gates: Sequence[Verdict]) -> str:
    for one in gates:
        if one.status == "refused":
            return f"Gates: refused by {one.label.lower()}"
        if one.status != "passed":
            return "Gates: it needs an approval"
    return f"Gates: all {len(gates)} passed"
