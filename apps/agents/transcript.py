"""The conversation that a model sees, in OpenAI's format, built from steps' outcomes alone."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from apps.core.canonical import digest
from apps.core.documents import read_json
from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.content import Contents
from apps.ledger.journal import Outcome, outcome_of
from apps.ledger.models import Run, Step

_USABLE_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
_NOT_CALLED = Outcome(error=SoitError(Code.CONFLICT, "The run ended without a result for this call."))


def model_key(turn: int) -> str:
    return f"turn-{turn}/model"


def tool_key(turn: int, number: int) -> str:
    return f"turn-{turn}/tool-{number}"


class Transcript:
    def __init__(self, instructions: str) -> None:
        self.messages: list[dict[str, Any]] = (
            [{"role": "system", "content": instructions}] if instructions else []
        )
        self._call_ids: set[str] = set()

    def add_user(self, text: str) -> None:
        self.messages.append({"role": "user", "content": text})

    def add_turn(self, answer: dict[str, Any], results: Sequence[Outcome]) -> None:
        """A model's answer, and the outcome of each tool call in it."""
        message: dict[str, Any] = {"role": "assistant", "content": answer["text"]}
        calls = [self._call(call) for call in answer["tool_calls"]]
        if calls:
            message |= {"content": answer["text"] or None, "tool_calls": calls}
            if "reasoning" in answer:
                message["reasoning_content"] = answer["reasoning"]
        self.messages.append(message)
        for call, outcome in zip(calls, results, strict=True):
            self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": _as_text(outcome)})

    def add_history(self, run_ids: Sequence[str]) -> None:
        """Failed runs too: the model should know of a write that was made before the failure."""
        runs = list(Run.objects.filter(id__in=run_ids).order_by("id"))
        contents = Contents(runs)
        outcomes: dict[str, dict[str, Outcome]] = {run.id: {} for run in runs}
        for step in Step.objects.filter(run__in=runs, ended_at__isnull=False):
            outcomes[step.run_id][step.key] = outcome_of(step, contents)
        for run in runs:
            # A message that no model ever took would only be turned down again.
            if (first := outcomes[run.id].get(model_key(1))) is not None and first.error is None:
                self.add_user(contents.value(run.id, run.input_digest))
                self._add_recorded(outcomes[run.id])

    def _add_recorded(self, outcomes: Mapping[str, Outcome]) -> None:
        turn = 1
        while (outcome := outcomes.get(model_key(turn))) is not None and outcome.error is None:
            numbers = range(1, len(outcome.result["tool_calls"]) + 1)
            self.add_turn(
                outcome.result, [outcomes.get(tool_key(turn, number), _NOT_CALLED) for number in numbers]
            )
            turn += 1

    def _call(self, call: dict[str, Any]) -> dict[str, Any]:
        call_id = call["id"]
        if call_id in self._call_ids or not _USABLE_ID.fullmatch(call_id):
            # Nine letters and digits suit the strictest servers.
            call_id = digest([len(self._call_ids), call_id])[:9]
        self._call_ids.add(call_id)
        # Servers parse the calls of earlier turns, and refuse the whole request over a broken one.
        arguments = (
            call["arguments"] if isinstance(arguments_of(call), dict) and call["arguments"].strip() else "{}"
        )
        name = re.sub("[^a-zA-Z0-9_-]", "_", call["name"])[:64] or "_"
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def arguments_of(call: dict[str, Any]) -> Any:
    """Text that is not JSON stays text, for the schema gate to refuse."""
    try:
        return read_json(call["arguments"].strip() or "{}")
    except Invalid:
        return call["arguments"]


def _as_text(outcome: Outcome) -> str:
    value = outcome.result if outcome.error is None else {"error": outcome.error.as_json()}
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
