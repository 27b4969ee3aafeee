"""Where a call stands, as its step and its tool call say. Nothing here is written to the database."""

from apps.ledger.models import Effect, Run, Step, StepType, ToolCall
from apps.ledger.outcomes import AttemptResult
from apps.ledger.statuses import Status


class CallState:
    def __init__(self, run: Run, step: Step) -> None:
        self.run = run
        self.step = step
        #: The idempotency key that this call had in the run being retried, or else one from the executor.
        self.inherited_key = ""
        self.tool_call: ToolCall | None = None
        if step._state.adding:
            self.tool_call = self._new_call() if step.type == StepType.TOOL else None
        elif step.type == StepType.TOOL or step._state.fields_cache.get("tool_call"):
            self.tool_call = step.tool_call

    @property
    def idempotency_key(self) -> str:
        """The key sent upstream. It is the same for every attempt, so the upstream can detect a repeat."""
        given = self.run.idempotency_key if self.run.forwards_key else ""
        used = self.tool_call.idempotency_key if self.tool_call else ""
        return used or self.inherited_key or given or self.step.id

    @property
    def metered_as(self) -> str:
        """The target under which budgets and limits count the call."""
        return str(self.step.target)

    @property
    def changes_things(self) -> bool:
        return self.tool_call is not None and self.tool_call.effect != Effect.READ

    @property
    def may_have_happened(self) -> bool:
        """Whether the call changes things, and has an attempt that neither upstream nor person answered."""
        return self.changes_things and (
            AttemptResult.UNKNOWN in self.step.attempt_results or self.is_held_open
        )

    @property
    def is_in_flight(self) -> bool:
        return self.step.status == Status.RUNNING and self.step.type != StepType.NODE

    @property
    def is_held_open(self) -> bool:
        """Whether the upstream is in the middle of the call, waiting for input."""
        return self._last_result == AttemptResult.HELD_OPEN

    @property
    def is_continuation(self) -> bool:
        """Whether the next attempt only brings input that the last one asked for, and is not a new call."""
        return self._last_result in (AttemptResult.ASKED, AttemptResult.HELD_OPEN)

    @property
    def _last_result(self) -> str:
        return next(
            (one for one in reversed(self.step.attempt_results) if one not in ("", AttemptResult.WITHDRAWN)),
            "",
        )

    def expect(self, effect: str) -> None:
        """Gives a new step a `ToolCall` unless it is a read, since a model's write can be in doubt too."""
        if self.tool_call is None and effect != Effect.READ and self.step._state.adding:
            self.tool_call = self._new_call()

    def _new_call(self) -> ToolCall:
        return ToolCall(
            step=self.step, run=self.run, tool=self.step.target, request_hash=self.step.request_hash
        )
