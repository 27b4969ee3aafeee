"""Records a call that its client will run. Nothing is sent, so one commit both admits and ends it."""

from datetime import timedelta
from typing import Any

from django.utils import timezone

from apps.ledger.commit.commits import Commit
from apps.ledger.journal.call_recorder import CallRecorder
from apps.ledger.journal.journal import Journal
from apps.ledger.journal.verdicts import Admission
from apps.ledger.models import Effect, Handover, Step, ToolCall, metered_as_handed_over
from apps.ledger.outcomes import HANDED_OVER, AttemptResult


class HandoverRecorder(CallRecorder):
    def __init__(self, journal: Journal, step: Step, recorded_input: Any, handover: Handover) -> None:
        super().__init__(journal, step, recorded_input)
        self._handover = handover

    @property
    def metered_as(self) -> str:
        return metered_as_handed_over(self.step.target)

    def _begin(self, *, is_admission: bool = False) -> Commit:
        commit = super()._begin(is_admission=is_admission)
        assert self.tool_call is not None
        if self._handover._state.adding:
            self._handover.tool_call = self.tool_call
            commit.add(self._handover)
        return commit

    def _admission_commit(self, admission: Admission) -> Commit:
        commit, handover = super()._admission_commit(admission), self._handover
        attempts = [{**self.step.attempts[-1], "outcome": AttemptResult.SUCCEEDED}]
        commit.set(self.step, attempts=attempts, reservation=None, reserved=None)
        commit.set(handover, is_permitted=True, claim=handover.wanted_claim)
        state = ToolCall.State.UNREPORTED
        if handover.report_within is not None and admission.effect == Effect.WRITE:
            state = ToolCall.State.SENT
            commit.set(handover, report_by=timezone.now() + timedelta(seconds=handover.report_within))
        self._add_step_end(commit, HANDED_OVER, state).imply_ordinary_events()
        return commit
