"""The workflow interpreter. It starts from the top whenever a worker takes the run.

Recorded steps return their outcomes from the journal. All of them are read before anything new begins, so a
recorded failure also stops a resumed run.
"""

import asyncio
import time
from collections import deque
from typing import Any

from apps.core import loop
from apps.core.errors import Code, Invalid, SoitError
from apps.core.loop import compute, compute_on, from_snapshots, in_database
from apps.ledger.journal.journal import Journal, Suspended, recorded_inputs
from apps.ledger.journal.replay_source import diverged
from apps.ledger.models import Origin, Step, StepType
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import CUT_SHORT, Halted, Status
from apps.ledger.worker.runner import INTERRUPTIONS, most_urgent
from apps.tools import results
from apps.workflows import answers, identity, requests, retry_reuse
from apps.workflows.dispatcher import Dispatcher
from apps.workflows.graphs import ANSWER, COMPUTED_TYPES, Graph, Type
from apps.workflows.jobs import Call, Job, cancel_children
from apps.workflows.step_recorder import Recorder
from apps.workflows.walk import Stop, Visit, Walk, is_handled, output_of

#: The most writes buffered for one commit, and the longest time between yields to the event loop.
MAX_UNWRITTEN = 400
MAX_BUSY_SECONDS = 0.02

#: These errors mean that the ledger cannot be relied on, so no error edge may handle them.
_LEDGER_ERRORS = (Code.REPLAY_DIVERGED, Code.SNAPSHOT_MISSING)


async def execute(journal: Journal) -> Any:
    steps = journal.steps
    unread = [
        one for key, one in steps.items() if one.type == StepType.MODEL and f"{key}/{ANSWER}" not in steps
    ]
    inputs = await from_snapshots(recorded_inputs, journal, unread)
    if journal.run.origin == Origin.LIVE and not steps:
        await in_database(retry_reuse.require_approvals_in_reach, journal.replay_source)
    past = (
        await in_database(retry_reuse.past_of, journal)
        if journal.has_new_input
        else retry_reuse.EarlierSteps()
    )
    is_recorded = journal.run.origin == Origin.RECORDED
    whose = await in_database(identity.recorded_run_of, journal.run) if is_recorded else journal.run
    values = {"input": journal.input, **identity.template_values(whose, journal.pinned)}
    return await _Execution(journal, inputs, past, values=values).run()


class _Execution:
    def __init__(
        self,
        journal: Journal,
        inputs: dict[str, Any],
        past: retry_reuse.EarlierSteps,
        *,
        values: dict[str, Any],
    ) -> None:
        assert journal.run.version is not None
        self.journal, self.inputs, self.past = journal, inputs, past
        self.is_recorded = journal.run.origin == Origin.RECORDED
        self.recorder, self.dispatcher = Recorder(journal), Dispatcher(journal)
        #: Nodes that are ready and have no recorded outcome.
        self.fresh: deque[Visit] = deque()
        #: A recorded replay puts off failures, and then calls that its source never made, until nothing
        #: else is left. Which branch got how far before a failure was a matter of timing.
        self.failures: list[tuple[Visit, Outcome]] = []
        self.unrecorded_calls: list[Call] = []
        self.walk = Walk(Graph(journal.run.version.spec), values, self.recorder, self._stop)
        journal.is_unwanted = self.walk.is_stopped

    async def run(self) -> Any:
        try:
            outcome = await self._drive()
        except Exception as error:
            stop = most_urgent([error, *await self.dispatcher.drain()])
            if not isinstance(stop, INTERRUPTIONS):
                await self.recorder.flush()
            if not isinstance(stop, (Suspended, Halted, *INTERRUPTIONS)):
                await in_database(cancel_children, self.journal)
            raise stop from stop.__cause__
        if outcome.error is not None:
            raise outcome.error
        return outcome.result

    async def _drive(self) -> Outcome:
        while True:
            await self._advance()
            await self.recorder.flush()
            if self.walk.outcome is not None:
                return self.walk.outcome
            self._raise_if_interrupted()
            if self.dispatcher.is_idle:
                self._release_deferred()
                continue
            self.dispatcher.start()
            for job, result in await self.dispatcher.next():
                await self._handle_result(job, result)

    async def _advance(self) -> None:
        busy_since = time.monotonic()
        while self.walk.complete or self.walk.ready or self.fresh:
            if self.walk.complete:
                lap = self.walk.complete.popleft()
                self.walk.finish(lap, await compute(output_of, lap))
            elif self.walk.ready:
                await self._look_up(self.walk.ready.popleft())
            else:
                await self._begin(self.fresh.popleft())
            if len(self.recorder) >= MAX_UNWRITTEN:
                await self.recorder.flush()
            if time.monotonic() - busy_since > MAX_BUSY_SECONDS:
                await asyncio.sleep(0)
                self._raise_if_interrupted()
                busy_since = time.monotonic()

    def _raise_if_interrupted(self) -> None:
        if self.journal.halt:
            raise Halted(self.journal.halt)
        if loop.stopping.is_set():
            raise Suspended(Status.RUNNING, None)

    async def _look_up(self, visit: Visit) -> None:
        journal, is_llm = self.journal, visit.node.type == Type.LLM
        step = (is_llm and journal.steps.get(f"{visit.key}/{ANSWER}")) or journal.steps.get(visit.key)
        if step is None or step.status in CUT_SHORT or step.type == StepType.MODEL:
            self.fresh.append(visit)
        elif (outcome := journal.outcomes.get(step.key)) is not None:
            # A node that sends nothing was compared when it ended, and the source may never have reached it.
            is_compared = self.is_recorded and step.type != StepType.NODE
            outcome = journal.replay_source.confirm(step.key, outcome) if is_compared else outcome
            self._settle(visit, await self._with_bytes(visit, outcome))
        elif visit.node.type == Type.FOREACH:
            self.walk.enter(visit, self.inputs[visit.key])
        else:
            self.fresh.append(visit)

    async def _begin(self, visit: Visit) -> None:
        kind, step = visit.node.type, self.journal.steps.get(visit.key)
        if step is not None and step.status in CUT_SHORT:
            return self._fail_at_closed_step(step)
        if visit.is_skipped:
            return self._compute(visit, visit.key, None, Outcome(skipped=True))
        try:
            call = await compute(self._call_of, visit)
            request = call.request
        except Invalid as error:
            return self._compute(visit, visit.key, requests.values_read(visit), Outcome(error=error))
        if kind in COMPUTED_TYPES:
            return self._compute(visit, visit.key, requests.values_read(visit), Outcome(request))
        if self.journal.has_new_input:
            retry_reuse.allow_for_new_input(self.journal.replay_source, self.past, visit, request)
        if kind != Type.FOREACH:
            return self._dispatch(call)
        whole = self.recorder.begin_loop(visit, request)
        return self.walk.enter(visit, request) if whole is None else self._settle(visit, whole)

    def _call_of(self, visit: Visit) -> Call:
        return Call(visit, self._request(visit), requests.idempotency_key_of(visit))

    def _request(self, visit: Visit) -> Any:
        """Returns the node's request, preferring the recorded one.

        Rendering it again could differ, since an earlier release visited an object's keys in no fixed order.
        """
        replay_source = self.journal.replay_source
        recorded = (
            replay_source.steps.get(visit.key)
            if replay_source.is_retry and not self.journal.has_new_input
            else None
        )
        if visit.node.type in COMPUTED_TYPES:
            if recorded and recorded.outcome and recorded.step.status == Status.SUCCEEDED:
                return recorded.outcome.result
        elif visit.node.type == Type.FOREACH:
            # A loop whose template failed has recorded the values that it read, and not a list.
            if isinstance(items := self.inputs.get(visit.key), list):
                return items
        elif not (
            recorded
            and recorded.step.type == StepType.NODE
            and recorded.step.error_code == Code.VALIDATION_ERROR
        ):
            for key in (visit.key, f"{visit.key}/fallback-1"):
                if key in self.inputs:
                    return self.inputs[key]
        return requests.request_of(visit, self.journal.pinned)

    def _dispatch(self, call: Call) -> None:
        replay_source = self.journal.replay_source
        if self.is_recorded and not ((recorded := replay_source.steps.get(call.key)) and recorded.outcome):
            self.unrecorded_calls.append(call)
        else:
            self.dispatcher.add(call, goes_first=call.key in replay_source.taken)

    async def _handle_result(self, job: Job, result: Outcome | Suspended) -> None:
        is_stopped = job not in self.walk.stops and self.walk.is_stopped(job.key)
        if isinstance(result, Suspended):
            if not is_stopped:
                self.dispatcher.wait(job, result)
        elif isinstance(job, Stop):
            self.walk.go_on_from(job)
        elif job.visit.node.type == Type.LLM:
            answer = await compute_on(result.result, answers.outcome_of, job.visit.node.spec, result)
            self._compute(job.visit, f"{job.key}/{ANSWER}", None, answer)
        elif not is_stopped:
            self._settle(job.visit, await self._with_bytes(job.visit, result))

    async def _with_bytes(self, visit: Visit, outcome: Outcome) -> Outcome:
        """Puts a tool's files into its node's output, so that templates can pass them on."""
        if visit.node.type != Type.TOOL or not results.has_files(outcome.result):
            return outcome
        return Outcome(await in_database(results.with_bytes, self.journal.run, outcome.result))

    def _compute(self, visit: Visit, key: str, read: Any, outcome: Outcome) -> None:
        recorded = self.journal.replay_source.steps.get(key) if self.is_recorded else None
        if (
            recorded
            and recorded.outcome
            and (recorded.outcome.status, recorded.outcome.stored) != (outcome.status, outcome.stored)
        ):
            outcome = Outcome(error=diverged(key, "The node does not end as it did."))
        self.recorder.note(key, visit.node.target, read, outcome)
        if not self.walk.is_stopped(key):
            self._settle(visit, outcome)

    def _settle(self, visit: Visit, outcome: Outcome) -> None:
        if (error := outcome.error) is not None and error.code in _LEDGER_ERRORS:
            raise error
        if error is not None and self.is_recorded and not is_handled(visit.node, error):
            self.failures.append((visit, outcome))
        else:
            self.walk.settle(visit, outcome)

    def _fail_at_closed_step(self, step: Step) -> None:
        """Fails the run at a step that an earlier failure closed, when another failure now hides that one."""
        self.walk.stop_everything(SoitError(Code(step.error_code), step.error_message, {"node": step.key}))

    def _release_deferred(self) -> None:
        """Lets a recorded replay continue with its earliest deferred failure, or else an unrecorded call."""
        if self.failures:
            steps = self.journal.replay_source.steps
            self.failures.sort(key=lambda one: str(one[0].key in steps and steps[one[0].key].step.ended_at))
            self.walk.settle(*self.failures.pop(0))
        else:
            self.dispatcher.add(self.unrecorded_calls.pop(0))

    def _stop(self, stop: Stop) -> None:
        self.fresh = deque(visit for visit in self.fresh if not visit.key.startswith(stop.key))
        self.failures = [one for one in self.failures if not one[0].key.startswith(stop.key)]
        self.unrecorded_calls = [call for call in self.unrecorded_calls if not call.key.startswith(stop.key)]
        self.dispatcher.stop(stop)
