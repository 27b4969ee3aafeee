"""Filters for `templates/transcript.html`."""

from collections.abc import Sequence
from typing import Any

from django import template

from apps.core.data.documents import read_loosely
from apps.core.data.text import with_escapes
from apps.ledger.models import Run, Step, StepType
from apps.observe.index.texts import plain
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
def on_one_line(value: Any) -> str:
    """Redacts it, and writes its fields as "order: 7 · amount: 150"."""
    return with_escapes(plain([value]))


@register.filter
def read_if_json(result: Any) -> Any:
    """A client gives a tool's result as text. If that is a short JSON object, this returns the object."""
    if not isinstance(result, str) or len(result) > MOST_CHARACTERS:
        return result
    return read if has_fields(read := read_loosely(result, unique_keys=True)) else result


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
