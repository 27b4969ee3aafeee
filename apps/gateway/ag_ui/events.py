"""Translates a run's events into AG-UI events, leaving out what the client already has.

A message's id is its step's, and so is a tool call's, so they are the same on every connection.
"""

import json
from collections.abc import Iterator
from typing import Any

from apps.approvals.models import Approval
from apps.core.data.redaction import redact
from apps.gateway import waits
from apps.gateway.ag_ui.inputs import Input
from apps.gateway.ag_ui.run_control import DECISION
from apps.ledger.models import CLIENT_TOOL_PREFIX, Run, Step, StepType
from apps.ledger.outcomes import outcome_of
from apps.ledger.statuses import ENDED, Status
from apps.ledger.storage.content import Contents
from apps.tools.client import targets as client_tools
from apps.tools.mcp.results import without_meta

Event = dict[str, Any]

VERSION = "1.0"


class EventTranslator:
    def __init__(self, run: Run, given: Input, skip_count: int) -> None:
        """The first `skip_count` of the run's events belong to earlier inputs."""
        self._run, self._given, self._skip_count = run, given, skip_count
        self._ids = {"threadId": given.thread_id, "runId": given.run_id}
        self._open_steps: list[str] = []
        self._open_message = ""
        self._last_message = ""
        self._calls = set(given.call_ids)
        self._names: dict[str, str] = {}
        #: Maps a step's id to the step that first produced its outcome: after a retry, the client knows that
        #: id.
        self._originals: dict[str, str] = {}

    def knows(self, step_id: str) -> bool:
        return step_id in self._originals or self._run.source_id is None

    def look_up(self, step_id: str) -> str:
        if not self.knows(step_id):
            self._originals[step_id] = (
                Step.objects.values_list("source_id", flat=True).get(id=step_id) or step_id
            )
        return self._originals.get(step_id, step_id)

    def started(self) -> Event:
        return {
            "type": "RUN_STARTED",
            **self._ids,
            "protocolVersion": VERSION,
            "metadata": {"soit_run_id": self._run.id},
        }

    def of_text(self, delta: Event) -> Iterator[Event]:
        # The text of an attempt that failed cannot be taken back, so the next one's is a new message.
        message_id = self.look_up(delta["step_id"]) + (f"-{delta['attempt']}" if delta["attempt"] > 1 else "")
        self._last_message = message_id
        had = len(self._given.texts.get(message_id, ""))
        if not (text := delta["text"][max(0, had - delta["offset"]) :]):
            return
        if self._open_message != message_id:
            yield from self._end_message()
            self._open_message = message_id
            yield {"type": "TEXT_MESSAGE_START", "messageId": message_id, "role": "assistant"}
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": message_id, "delta": text}

    def of_step(self, event: Event) -> list[Event]:
        """The AG-UI events for a step's event. Queries the ledger."""
        step, has_ended, events = event["step"], event["status"] in ENDED, []
        if event["id"] > self._skip_count and step["key"] not in self._open_steps:
            self._open_steps.append(step["key"])
            events.append({"type": "STEP_STARTED", "stepName": step["key"]})
        if step["type"] == StepType.MODEL:
            events += self._end_message() if has_ended else []
            if has_ended and not self._last_message.startswith(original := self.look_up(step["id"])):
                self._last_message = original
        elif not step["target"].startswith(CLIENT_TOOL_PREFIX):
            events += self._of_call(step["id"], has_ended=has_ended)
        if has_ended and step["key"] in self._open_steps:
            self._open_steps.remove(step["key"])
            events.append({"type": "STEP_FINISHED", "stepName": step["key"]})
        return events

    def waiting(self, found: list[waits.Wait]) -> Iterator[Event]:
        """Ends the AG-UI run with an interrupt or a pending tool call for each wait.

        A front end runs its tool as soon as it sees the call, so the call is sent only here, past the gates.
        """
        pending = []
        for wait in found:
            if wait.reason == waits.CLIENT and wait.step is not None:
                pending.append(wait.step.id)
                name = wait.step.target.removeprefix(CLIENT_TOOL_PREFIX)
                yield from self._call(wait.step.id, name, wait.row.asks[client_tools.ASK]["arguments"])
        interrupts = [self._interrupt(wait) for wait in found if wait.reason != waits.CLIENT]
        outcome = (
            {"type": "interrupt", "interrupts": interrupts}
            if interrupts
            else {"type": "success", "pendingToolCallIds": pending}
        )
        yield from self._finished(outcome)

    def ended(self, event: Event) -> Iterator[Event]:
        if event["status"] == Status.SUCCEEDED:
            return self._finished({"type": "success"}, result=event.get("output", ""))
        if event["status"] == Status.CANCELED:
            return self._finished({"type": "cancelled"})
        return self.failed(event["error"])

    def failed(self, error: dict[str, Any]) -> Iterator[Event]:
        yield from self._close()
        yield {"type": "RUN_ERROR", "message": error["message"], "code": error["code"]}

    def _finished(self, outcome: dict[str, Any], **more: Any) -> Iterator[Event]:
        yield from self._close()
        yield {"type": "RUN_FINISHED", **self._ids, "outcome": outcome, **more}

    def _close(self) -> Iterator[Event]:
        yield from self._end_message()
        while self._open_steps:
            yield {"type": "STEP_FINISHED", "stepName": self._open_steps.pop()}

    def _end_message(self) -> Iterator[Event]:
        if self._open_message:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._open_message}
        self._open_message = ""

    def _of_call(self, step_id: str, *, has_ended: bool) -> Iterator[Event]:
        call_id = self.look_up(step_id)
        if call_id in self._given.results or (call_id in self._calls and not has_ended):
            return
        step, run = Step.objects.get(id=step_id), self._run
        contents = Contents(
            [run], [step.input_digest, step.output_digest, "" if self._names else run.pinned_digest]
        )
        self._names = self._names or {
            tool["ref"]: tool["name"] for tool in contents.value(run.id, run.pinned_digest)["tools"]
        }
        # A refused call of a name that was never offered must not pass for one of the front end's.
        name = self._names.get(step.target) or step.target
        yield from self._call(call_id, name, redact(contents.value(run.id, step.input_digest)))
        if has_ended:
            outcome = outcome_of(step, contents)
            shown = without_meta(outcome.stored)
            result = redact({"error": shown} if outcome.error else shown)
            ids = {"messageId": f"{call_id}-result", "toolCallId": call_id}
            yield {"type": "TOOL_CALL_RESULT", **ids, "role": "tool", "content": _as_text(result)}

    def _call(self, call_id: str, name: str, arguments: Any) -> Iterator[Event]:
        if call_id in self._calls:
            return
        self._calls.add(call_id)
        yield from self._end_message()
        parent = {"parentMessageId": self._last_message} if self._last_message else {}
        yield {"type": "TOOL_CALL_START", "toolCallId": call_id, "toolCallName": name, **parent}
        yield {
            "type": "TOOL_CALL_ARGS",
            "toolCallId": call_id,
            "delta": json.dumps(arguments, ensure_ascii=False),
        }
        yield {"type": "TOOL_CALL_END", "toolCallId": call_id}

    def _interrupt(self, wait: waits.Wait) -> dict[str, Any]:
        interrupt: dict[str, Any] = {
            "id": wait.id,
            "reason": wait.reason,
            "message": wait.message,
            "metadata": {"url": wait.url},
        }
        if wait.step is not None and wait.step.id in self._calls:
            interrupt["toolCallId"] = wait.step.id
        if isinstance(wait.row, Approval):
            interrupt["responseSchema"] = DECISION
        elif wait.reason == waits.INPUT:
            interrupt["responseSchema"] = wait.row.schema
        return interrupt


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
