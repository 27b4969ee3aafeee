"""Canned results that a sandbox run is started with, and gets in place of an upstream's or a person's."""

from collections.abc import Mapping, Sequence
from typing import Any

from apps.core.errors import Code, SoitError
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Step
from apps.ledger.outcomes import Outcome

#: The key of the recordings in the run's pinned data.
#: Each has `tool` and perhaps `arguments`, or `node`; and `result` or `error`.
RECORDED = "recorded"


def brought_by(journal: Journal) -> dict[str, Any]:
    """Returns the run's recordings as pinned data, in the form that its child runs inherit."""
    is_there = journal.run.sandbox and isinstance(journal.pinned, dict) and RECORDED in journal.pinned
    return {RECORDED: journal.pinned[RECORDED]} if is_there else {}


def for_call(journal: Journal, step: Step, arguments: Any) -> Outcome | None:
    """Returns the recording for a tool call, if any.

    Equal calls get their recordings in order, and then the last one again.
    """
    of_tool = [one for one in brought_by(journal).get(RECORDED, ()) if one.get("tool") == step.target]
    if not of_tool:
        return None
    ended = [one for one in list(journal.steps.values()) if one.has_ended and one.target == step.target]
    if exact := [one for one in of_tool if one.get("arguments") == arguments]:
        return _nth(exact, sum(one.request_hash == step.request_hash for one in ended))
    return _nth([one for one in of_tool if "arguments" not in one], len(ended))


def for_node(journal: Journal, key: str) -> Outcome | None:
    return _nth([one for one in brought_by(journal).get(RECORDED, ()) if one.get("node") == key], 0)


def _nth(recordings: Sequence[Mapping[str, Any]], earlier: int) -> Outcome | None:
    if not recordings:
        return None
    chosen = recordings[min(earlier, len(recordings) - 1)]
    if "error" in chosen:
        return Outcome(error=SoitError(Code.TOOL_ERROR, chosen["error"]))
    return Outcome(chosen.get("result"))
