"""Streams a run's events to one watcher: first the recorded events, then live ones, until the run ends."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator
from typing import Any

from apps.core import loop
from apps.core.db import outages
from apps.core.errors import Invalid, SoitError
from apps.core.http import load
from apps.core.loop import in_database
from apps.core.scope import in_workspace
from apps.ledger import implied_events
from apps.ledger.access import readings
from apps.ledger.access.runs import find_run, may_read_content
from apps.ledger.access.withholding import withhold
from apps.ledger.commit import live
from apps.ledger.models import Run, RunEvent, Step, StepType, Work
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents
from apps.llm.protocols import PROTOCOLS
from apps.tenancy import revocations
from apps.tenancy.actors import Actor
from apps.tenancy.identity import require_still

Event = dict[str, Any]

BATCH = 200
IDLE_SECONDS = 15


def last_event_id(given: str | None) -> int:
    text = (given or "0").strip()
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise Invalid({"last_event_id": "Give the id of the last event that you received: a whole number."})
    return int(text)


async def watch(
    actor: Actor, run_id: str, after: int, until: threading.Event = loop.stopping
) -> AsyncGenerator[Event | None]:
    """Yields a run's events, and ends with `error` if access is lost.

    It yields None when the run has changed in a way that has no event, and after each `IDLE_SECONDS`.
    """
    watcher = _Watcher(actor, run_id, after)
    async with live.subscribe(run_id) as subscription:
        with revocations.watching(actor, subscription.note_change):
            message: live.Message | None = live.CHANGED
            while not (watcher.finished or until.is_set()):
                try:
                    events = await watcher.take(message) if message else []
                except SoitError as error:
                    yield {"type": "error", "run_id": run_id, **error.as_json()}
                    return
                except outages.ERRORS:
                    # Send nothing while access cannot be checked. The ledger keeps the missed events.
                    await asyncio.sleep(live.POLL_SECONDS)
                    message = live.CHANGED
                    yield None
                    continue
                for event in events:
                    yield event
                if not (events or watcher.finished) and message in (None, live.CHANGED):
                    yield None
                is_done_waiting = watcher.finished or watcher.is_behind
                message = live.CHANGED if is_done_waiting else await subscription.next(IDLE_SECONDS)


class _Watcher:
    def __init__(self, actor: Actor, run_id: str, after: int) -> None:
        self.finished = self.is_behind = False
        self._actor, self._run_id, self._last = actor, run_id, after
        self._sees_content = False
        self._read_at = 0.0
        #: By step id: the latest attempt and its text sent so far. None once the step has ended.
        self._texts: dict[str, tuple[int, str] | None] = {}

    async def take(self, message: live.Message) -> list[Event]:
        if message["type"] == "events":
            # Read no further than was announced, so that a step's text is sent before its end event.
            return await self._read_in_turn(message["through"])
        events = []
        if message["step_id"] not in self._texts or time.monotonic() - self._read_at > live.POLL_SECONDS:
            events = await self._read_in_turn(None)
        return events + self._new_text(
            message["step_id"], message["attempt"], message["offset"], message["text"]
        )

    async def _read_in_turn(self, through: int | None) -> list[Event]:
        async with load.another_turn():
            return await in_database(self._read, through)

    def _read(self, through: int | None) -> list[Event]:
        with in_workspace(self._actor.workspace.id):
            actor = require_still(self._actor)
            run = find_run(actor, self._run_id)
            sees_content = may_read_content(actor, run)
            if sees_content and not self._sees_content:
                readings.record(actor, [run], readings.Via.STREAM)
            self._sees_content, self._read_at = sees_content, time.monotonic()
            through = min(through or run.event_count, run.event_count)
            rows = run.events.filter(number__gt=self._last, number__lte=through).select_related("step")
            implied = [one for one in implied_events.of(run, self._last) if one.number <= through]
            found = [*implied, *rows.order_by("number")[: BATCH - len(implied)]]
            events = [event for row in found for event in self._describe(run, row)]
        self.is_behind = len(found) == BATCH
        self._last = found[-1].number if self.is_behind else max(self._last, through)
        self.finished = run.has_ended and self._last >= run.event_count
        return events

    def _describe(self, run: Run, row: RunEvent) -> list[Event]:
        if not self._sees_content:
            withhold(row, *filter(None, [row.step]))
        status = row.type.partition(".")[2]
        event = {"id": row.number, "type": row.type, "run_id": run.id, "status": status, **row.data}
        event["created_at"] = row.created_at.isoformat().replace("+00:00", "Z")
        if (step := row.step) is None:
            if status == Status.SUCCEEDED and self._sees_content:
                event["output"] = run.output_summary if run.is_direct else _output(run, run)
            return [event]
        event["step"] = {"id": step.id, "key": step.key, "type": step.type, "target": step.target}
        return [*self._add_content(run, step, event), event] if self._sees_content else [event]

    def _add_content(self, run: Run, step: Step, event: Event) -> list[Event]:
        """Adds the step's content to `event`, and returns a delta for any model text not sent yet."""
        is_end, rest = step.has_ended and event["status"] == step.status, []
        self._texts.setdefault(step.id, (0, ""))
        if step.type != StepType.MODEL:
            event |= {"input": step.input_summary, **({"output": step.output_summary} if is_end else {})}
        elif is_end and not (step.error or step.is_quiet) and isinstance(answer := _output(run, step), dict):
            event["text"] = answer.get("text") or "".join(
                one.text_and_tool_names(answer)[0] for one in PROTOCOLS.values()
            )
            rest = self._new_text(step.id, len(step.attempts), 0, event["text"])
        if is_end:
            self._texts[step.id] = None
        return rest

    def _new_text(self, step_id: str, attempt: int, offset: int, text: str) -> list[Event]:
        """Returns a delta for the part of `text` that is not sent yet.

        An attempt's deltas are contiguous: overlaps are trimmed, and text after a gap is not sent until the
        gap is filled.
        """
        sent = self._texts.setdefault(step_id, (0, ""))
        if not self._sees_content or sent is None or attempt < sent[0]:
            return []
        had = sent[1] if attempt == sent[0] else ""
        if offset > len(had) or not (new := text[len(had) - offset :]):
            return []
        self._texts[step_id] = attempt, had + new
        delta = {"step_id": step_id, "attempt": attempt, "offset": len(had), "text": new}
        return [{"type": "text.delta", "run_id": self._run_id, **delta}]


def _output(run: Run, work: Work) -> Any:
    try:
        return Contents([run], [work.output_digest]).value(run.id, work.output_digest)
    except SoitError:
        return work.output_summary
