"""The conversation that a model sees, in OpenAI's format, built from steps' outcomes alone."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from apps.agents.pins import CLIENT
from apps.core.data.canonical import digest
from apps.core.data.documents import read_json
from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.models import Origin, Run, Step
from apps.ledger.outcomes import Outcome, outcome_of, with_left_out
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents
from apps.ledger.storage.run_files import ATTACHMENTS, Reference
from apps.tools.mcp.results import without_meta
from apps.tools.results import files_in, may_have_files, without_bytes

Message = dict[str, Any]

#: The type of a message's part that stands for a kept file, until `file_parts` opens it.
KEPT_FILE = "kept_file"

DROPPED = "[This call was made. Its result was dropped to fit the model's context.]"

#: How format 1 stored a provider's state, as it did a call's `signature`. No provider is sent these, but a
#: recorded step is found by its request, which has them.
_FORMAT_1_FIELDS = {"reasoning": "reasoning_content", "thinking": "thinking_blocks"}
_USABLE_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
_IN_DOUBT = "This call was sent and no clear answer came, so it may have happened. Do not repeat it unasked."
_NOT_CALLED = Outcome(error=SoitError(Code.CONFLICT, "The run ended without a result for this call."))


def model_key(turn: int) -> str:
    return f"turn-{turn}/model"


def tool_key(turn: int, number: int) -> str:
    return f"turn-{turn}/tool-{number}"


class Transcript:
    def __init__(self, instructions: str) -> None:
        self._system = [{"role": "system", "content": instructions}] if instructions else []
        #: The messages of each run of the thread. This run's come last.
        self._runs: list[list[Message]] = []
        self._call_ids: set[str] = set()
        #: The run that the newest messages are from, and that has their files.
        self._run_id = ""

    @property
    def messages(self) -> list[Message]:
        return [*self._system, *(message for run in self._runs for message in run)]

    def begin_run(
        self,
        text: str,
        earlier: Sequence[Message] = (),
        context: str = "",
        *,
        run_id: str = "",
        attached: Sequence[Reference] = (),
        are_required: bool = False,
    ) -> None:
        """Starts a run's messages. The caller's `context` goes in as user text, never as instructions."""
        self._run_id = run_id
        self._runs += [list(earlier), []] if earlier else [[]]
        self.add_user(f"{context}\n\n{text}" if context else text)
        if attached:
            message = self._runs[-1][-1]
            said = {"type": "text", "text": message["content"]}
            message["content"] = [*self._kept(attached, are_required=are_required), said]

    def add_user(self, text: str) -> None:
        self._runs[-1].append({"role": "user", "content": text})

    def add_turn(
        self, answer: dict[str, Any], results: Sequence[Outcome] = (), *, shows_files: bool = True
    ) -> None:
        """Adds a model's answer, and the outcome of each tool call in it."""
        message: Message = {"role": "assistant", "content": answer["text"]}
        if calls := [self._call(call) for call in answer["tool_calls"]]:
            message |= {"content": answer["text"] or None, "tool_calls": calls}
        if "state" in answer:
            message["state"] = answer["state"]
        elif calls:
            message |= {sent: answer[stored] for stored, sent in _FORMAT_1_FIELDS.items() if stored in answer}
        self._runs[-1].append(message)
        for call, outcome in zip(calls, results, strict=True):
            text = _as_text(outcome) + _note_on(outcome.left_out)
            files = files_in(outcome.stored) if shows_files and may_have_files(text) else []
            parts = [{"type": "text", "text": text}, *self._kept(files, are_required=False)]
            self._runs[-1].append(
                {"role": "tool", "tool_call_id": call["id"], "content": parts if files else text}
            )

    def _kept(self, files: Sequence[Reference], *, are_required: bool) -> list[dict[str, Any]]:
        return [
            {**file, "type": KEPT_FILE, "run_id": self._run_id, "is_required": are_required} for file in files
        ]

    def shorten(self) -> bool:
        """Drops the older half of the earlier runs or, once they are gone, of this run's earlier results.

        This run's calls always stay, or the model might make a write again. False if nothing more can go.
        """
        if len(self._runs) > 1:
            del self._runs[: len(self._runs) // 2]
            return True
        run = self._runs[0]
        latest = max((place for place, message in enumerate(run) if "tool_calls" in message), default=0)
        results = [
            place
            for place in range(latest)
            if run[place]["role"] == "tool"
            and (isinstance(run[place]["content"], list) or len(run[place]["content"]) > len(DROPPED))
        ]
        for place in results[: (len(results) + 1) // 2]:
            run[place] = {**run[place], "content": DROPPED}
        return bool(results)

    def add_history(self, run_ids: Sequence[str]) -> bool:
        """Adds the messages of the thread's earlier runs. Returns False if some have been erased.

        Failed runs count too: the model should know of a write that was made before the failure. No more of
        these runs are erased while the current run lasts.
        """
        runs = list(Run.objects.filter(id__in=run_ids, erased_at=None).order_by("id"))
        contents = Contents(runs)
        outcomes: dict[str, dict[str, Outcome]] = {run.id: {} for run in runs}
        for step in Step.objects.filter(run__in=runs).prefetch_related("source"):
            # Of a turn's model steps (its fallbacks and shorter tries), the one that answered counts.
            key = "/".join(step.key.split("/")[:2])
            if not step.has_ended:
                # Even if a person resolves the call later, each resume must see the same history.
                outcomes[step.run_id][key] = Outcome(error=SoitError(Code.TOOL_CALL_IN_DOUBT, _IN_DOUBT))
            elif step.status == Status.SUCCEEDED or not key.endswith("/model"):
                outcomes[step.run_id][key] = with_left_out(outcome_of(step, contents), step)
        # A retry replaces its source run, and keeps the source's steps that it never reached.
        for run in runs:
            if run.origin == Origin.RETRY and run.source_id in outcomes:
                outcomes[run.id] = {**outcomes.pop(run.source_id or ""), **outcomes[run.id]}
        # Skip runs whose message no model accepted: it would only be refused again.
        for run in (run for run in runs if model_key(1) in outcomes.get(run.id, ())):
            pinned = contents.value(run.id, run.pinned_digest)
            self.begin_run(
                contents.value(run.id, run.input_digest),
                pinned.get(CLIENT, {}).get("earlier", []),
                run_id=run.id,
                attached=pinned.get(ATTACHMENTS, []),
            )
            self._add_recorded(outcomes[run.id], has_answer=run.status == Status.SUCCEEDED)
        return len(runs) == len(run_ids)

    def _add_recorded(self, outcomes: Mapping[str, Outcome], *, has_answer: bool) -> None:
        """Adds an earlier run's turns, without the answers that failed verification."""
        turn = 1
        while (outcome := outcomes.get(model_key(turn))) is not None:
            numbers = range(1, len(outcome.result["tool_calls"]) + 1)
            if numbers or (has_answer and model_key(turn + 1) not in outcomes and outcome.result["text"]):
                results = [outcomes.get(tool_key(turn, number), _NOT_CALLED) for number in numbers]
                # A file that no model accepted may be what it refused, and would be refused again.
                self.add_turn(outcome.result, results, shows_files=model_key(turn + 1) in outcomes)
            turn += 1

    def _call(self, call: dict[str, Any]) -> dict[str, Any]:
        call_id = call["id"]
        if call_id in self._call_ids or not _USABLE_ID.fullmatch(call_id):
            # Nine letters and digits suit the strictest servers.
            call_id = digest([len(self._call_ids), call_id])[:9]
        self._call_ids.add(call_id)
        # Servers parse the calls of earlier turns, and refuse the whole request over a broken one.
        is_readable = isinstance(arguments_of(call), dict) and call["arguments"].strip()
        function = {
            "name": re.sub("[^a-zA-Z0-9_-]", "_", call["name"])[:64] or "_",
            "arguments": call["arguments"] if is_readable else "{}",
        }
        signed = (
            {"provider_specific_fields": {"thought_signature": call["signature"]}}
            if "signature" in call
            else {}
        )
        return {"id": call_id, "type": "function", "function": function, **signed}


def kept_files_in(messages: Sequence[Message]) -> list[dict[str, Any]]:
    parts = (part for one in messages if isinstance(one["content"], list) for part in one["content"])
    return [part for part in parts if part["type"] == KEPT_FILE]


def arguments_of(call: dict[str, Any]) -> Any:
    """Parses a tool call's arguments. Text that is not JSON stays text, for the schema gate to refuse."""
    try:
        return read_json(call["arguments"].strip() or "{}")
    except Invalid:
        return call["arguments"]


def _note_on(left_out: Sequence[str]) -> str:
    """A model that sent `[]` to clear a field would otherwise take it as cleared."""
    names = ", ".join(name.replace("*", "another field") for name in left_out)
    return f"\n\n[This tool cannot send an empty list. The call was made without: {names}.]" if names else ""


def _as_text(outcome: Outcome) -> str:
    result = without_meta(outcome.stored)
    if outcome.error is not None:
        return json.dumps({"error": result}, ensure_ascii=False)
    if isinstance(result, str):
        return result
    text = json.dumps(result, ensure_ascii=False)
    return json.dumps(without_bytes(result), ensure_ascii=False) if may_have_files(text) else text
