"""Records one call: its refusal, or the admission and the end of each attempt. Each method is one commit."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from functools import partial
from typing import Any

from django.utils import timezone

from apps.audit import services as audit
from apps.audit.models import Outcome as AuditOutcome
from apps.core.data.documents import is_small
from apps.core.data.text import storable
from apps.core.db import leases, outages
from apps.core.errors import Code, SoitError
from apps.core.loop import offload_if_large, offload_unless
from apps.core.telemetry import metrics
from apps.ledger.charges import Charge
from apps.ledger.commit import batches
from apps.ledger.commit import spend as commit_spend
from apps.ledger.commit.checks import Check
from apps.ledger.commit.commits import Commit
from apps.ledger.commit.spend import Reservation
from apps.ledger.decisions import Decisions, Gate
from apps.ledger.journal import observations
from apps.ledger.journal.call_state import CallState
from apps.ledger.journal.journal import Journal, Suspended
from apps.ledger.journal.replay_source import Recorded
from apps.ledger.journal.verdicts import Admission, refusal_decision
from apps.ledger.models import (
    CLIENT_TOOL_PREFIX,
    OpenCall,
    Question,
    Resolution,
    Step,
    ToolCall,
)
from apps.ledger.outcomes import BILLED, AttemptResult, Outcome
from apps.ledger.statuses import HALTS, Status
from apps.ledger.storage import content, run_files

State = ToolCall.State

#: Hooks that higher apps add, called in the commit that abandons a step which awaited approval.
when_abandoned: list[Callable[[Step], None]] = []


def wait_for_answer(question: Question) -> Suspended:
    return Suspended(Status.WAITING_INPUT, {"kind": "question", "id": question.id, "reason": "input"})


class CallRecorder(CallState):
    def __init__(self, journal: Journal, step: Step, recorded_input: Any = None) -> None:
        super().__init__(journal.run, step)
        self.journal = journal
        self._input = recorded_input
        #: If true, this step's failure does not end a direct call's run.
        self.has_fallbacks = False
        #: Of the attempt that ended last.
        self.last_charge: Charge | None = None
        self._findings: list[dict[str, Any]] = []

    def note(self, findings: Sequence[dict[str, Any]]) -> None:
        """Keeps content safety findings for the next commit to record."""
        self._findings += findings

    def refuse(
        self, gate: Gate, error: SoitError, revision: int | None, *, will_pass: bool = False
    ) -> Outcome:
        commit = self._begin()
        # Free the idempotency key for reuse, unless a repeat would only ask the approvers again.
        if self.journal.has_caller and gate != Gate.APPROVAL:
            has_tried = any(step.attempts for step in self.journal.steps.values())
            if not has_tried or (will_pass and not self.may_have_happened):
                commit.set(self.run, idempotency_key="")
        refusal = refusal_decision(gate, error, revision)
        commit.set_decisions(self.step, {**self.step.decisions, "refusal": refusal})
        causes = {name: value for name, value in refusal.items() if name not in ("reason", "host")}
        commit.add(self._audit("call.refused", AuditOutcome.DENIED, causes))
        metrics.REFUSALS.labels(gate).inc()
        if self.may_have_happened:
            raise self._doubt(commit)
        commit.set(self.step, refused_at=gate.value)
        outcome = Outcome(
            error=SoitError(error.code, error.message, {**error.details, "gate": gate.value}), refused=True
        )
        return self._end(commit, outcome, State.FAILED if self.step.attempts else State.REFUSED)

    def end_unsent(self, admission: Admission, outcome: Outcome) -> Outcome:
        """Ends a call that passed the gates without sending it, in a sandbox run or a recorded replay."""
        return self._end(self._begin_unsent(admission), outcome, State.DRY_RUN)

    def replay_from(self, recorded: Recorded, admission: Admission | None = None) -> Outcome:
        """Ends the step with its outcome in the source run.

        An `admission` means that the call also passed the present gates.
        """
        assert recorded.outcome is not None
        original, commit = recorded.original, self._begin_unsent(admission) if admission else self._begin()
        commit.set(self.step, source=original, refused_at=original.refused_at)
        commit.taint(original)
        if self.tool_call is not None and hasattr(original, "tool_call"):
            call = original.tool_call
            commit.set(self.tool_call, effect=call.effect, idempotency_key=call.idempotency_key)
            details = {"source_run_id": original.run_id, "source_step_id": original.id}
            commit.add(self._audit("tool.replayed", AuditOutcome.SUCCEEDED, details))
        return self._end(commit, recorded.outcome, State.REPLAYED)

    async def admit(
        self,
        admission: Admission,
        checks: Callable[[date], Iterable[Check]],
        *in_transaction_hooks: Callable[[], object],
    ) -> None:
        """Commits the start of an attempt, and reserves its worst-case cost.

        `checks` and `in_transaction_hooks` run in that transaction, and may refuse by raising.
        """
        if (turn := self.journal.turn) is None:
            is_quick = is_small(self._input)
        else:
            is_quick = turn.parts.is_quick and turn.new_bytes <= content.MAX_ROW_BYTES
        commit = await offload_unless(is_quick, self._admission_commit, admission)
        commit.checks = checks
        commit.in_transaction_hooks += in_transaction_hooks
        await batches.apply(commit)

    def _admission_commit(self, admission: Admission) -> Commit:
        commit = self._begin(is_admission=True)
        now = timezone.now()
        where = {"deployment": name} if (name := admission.decisions.get("deployment")) else {}
        attempts = [*self.step.attempts, {"started_at": now.isoformat(), **where}]
        commit.spend = spend = commit_spend.reserving(
            self.run, self.metered_as, admission.worst_case, calls=int(not self.is_continuation)
        )
        self._set_passed(commit, admission.decisions)
        commit.set(
            self.step,
            attempts=attempts,
            uses_secrets=bool(admission.decisions["secrets"]),
            reservation=Reservation(admission.worst_case, spend.key).as_json(),
            reserved=admission.worst_case.amount,
        )
        self._set_tool_call(
            commit,
            status=State.SENT,
            effect=admission.effect,
            idempotency_key=self.idempotency_key,
            attempt_count=len(attempts),
            outbound_started_at=now,
        )
        commit.move(self.step, Status.RUNNING, attempt=len(attempts))
        commit.imply_ordinary_events()
        return commit

    def await_approval(self, admission: Admission, wait: Suspended, ask: Callable[[], object]) -> Suspended:
        """Leaves the step waiting for approval. `ask` stores the approval request in the same transaction."""
        commit = self._begin_unsent(admission)
        commit.in_transaction_hooks.append(ask)
        self._set_tool_call(commit, status=State.WAITING_APPROVAL)
        if self.step.status == Status.WAITING_APPROVAL:
            commit.event(self.step, waiting_on=wait.waiting_on)
        else:
            commit.move(self.step, Status.WAITING_APPROVAL, waiting_on=wait.waiting_on)
        return self._leave_open(commit, wait)

    async def succeed(
        self, outcome: Outcome, charge: Charge, files: Sequence[run_files.File] = ()
    ) -> Outcome:
        def build_commit() -> Commit:
            commit = self._end_attempt(AttemptResult.SUCCEEDED, None, charge)
            commit.keep_files(files, outcome.stored)
            if (turn := self.journal.turn) is not None:
                commit.set(self.run, answer_digest=turn.digest_of_answer(outcome.result))
                if self._was_counted_as_it_came(charge):
                    commit.set(
                        self.run, input_tokens=charge.input_tokens, counted_under=turn.parts.settings_digest
                    )
            self._add_step_end(commit, outcome, State.SUCCEEDED).imply_ordinary_events()
            return commit

        building = (
            offload_unless(False, build_commit) if files else offload_if_large(outcome.stored, build_commit)
        )
        await batches.apply(await building)
        self.journal.outcomes[self.step.key] = outcome
        return outcome

    def _was_counted_as_it_came(self, charge: Charge) -> bool:
        """Whether the model that the call names has counted its request, with nothing taken out of that."""
        was_redacted = any(
            found["action"] == "redact" for found in self.step.findings if found["direction"] == "outbound"
        )
        was_adjusted = AttemptResult.REJECTED in self.step.attempt_results
        return self.step.target == self.run.name and not (charge.estimated or was_redacted or was_adjusted)

    def settle(
        self,
        attempt_result: AttemptResult,
        outcome: Outcome,
        charge: Charge | None,
        *in_transaction_hooks: Callable[[], object],
        files: Sequence[run_files.File] = (),
    ) -> Outcome:
        commit = self._end_attempt(attempt_result, outcome.error, charge)
        commit.keep_files(files, outcome.stored)
        commit.in_transaction_hooks += in_transaction_hooks
        is_canceled = outcome.error is not None and outcome.error.code is Code.CANCELED
        state = State.FAILED if outcome.error else State.SUCCEEDED
        return self._end(commit, outcome, state, Status.CANCELED if is_canceled else None)

    def retry(self, attempt_result: AttemptResult, error: SoitError, charge: Charge | None) -> None:
        commit = self._end_attempt(attempt_result, error, charge)
        commit.move(self.step, Status.RETRYING, error, attempt=len(self.step.attempts))
        commit.apply()

    def await_input(
        self, attempt_result: AttemptResult, asks: dict[str, Any], state: Any
    ) -> Suspended | None:
        """Ends an attempt in which the upstream asked for input, and records the question.

        With no `asks`, the upstream only wants the call again with its `state`, so nothing waits and None is
        returned.
        """
        commit = self._end_attempt(attempt_result, None, None)
        kept = content.keep(self.run, {"asks": asks, "state": state}, f"{self.step.key}-question")
        question = Question(
            step=self.step,
            tool_call=self.tool_call,
            attempt=len(self.step.attempts),
            digest=kept.digest,
            is_held_open=attempt_result is AttemptResult.HELD_OPEN,
            closed_at=None if asks else timezone.now(),
        )
        commit.add(*kept.rows, question)
        wait = wait_for_answer(question) if asks else None
        if wait is None:
            commit.move(self.step, Status.RETRYING, attempt=question.attempt)
        else:
            commit.move(self.step, Status.WAITING_INPUT, waiting_on=wait.waiting_on)
            self._set_tool_call(commit, status=State.WAITING_INPUT)
            if not self.step.target.startswith(CLIENT_TOOL_PREFIX):
                commit.notify("input.requested", question_id=question.id, tool=self.step.target)
            # A caller that gave an idempotency key finds the call again by that key.
            return self._leave_open(commit, wait, is_found_by_arguments=not self.run.idempotency_key)
        commit.apply()
        return None

    def doubt(self, attempt_result: AttemptResult, error: SoitError, charge: Charge | None) -> Suspended:
        return self._doubt(self._end_attempt(attempt_result, error, charge))

    def mark_in_doubt(self) -> Suspended:
        """Marks as in doubt a call that may have happened, and whose tool has since been declared a write."""
        return self._doubt(self._begin())

    def abandon(
        self,
        error: SoitError,
        status: Status = Status.FAILED,
        attempt_result: AttemptResult = AttemptResult.UNKNOWN,
        charge: Charge | None = None,
    ) -> None:
        """Closes a step that will not be tried again, or marks it in doubt if it may have happened.

        `attempt_result` and `charge` apply to its attempt in flight, if it has one.
        """
        commit = self._end_attempt(attempt_result, error, charge) if self.is_in_flight else self._begin()
        if self.step.status == Status.WAITING_APPROVAL:
            commit.in_transaction_hooks += [partial(hook, self.step) for hook in when_abandoned]
        if self.may_have_happened:
            self._doubt(commit)
        else:
            self._end(
                commit, Outcome(error=error), State.FAILED if self.step.attempts else State.REFUSED, status
            )

    def apply_resolution(self, resolution: Resolution, outcome: Outcome | None) -> None:
        """Ends a step in doubt as a person answered, or with no `outcome` lets it be sent again."""
        commit = self._begin()
        *earlier, last = self.step.attempts
        commit.set(self.step, attempts=[*earlier, {**last, "resolution": resolution.outcome}])
        if outcome is None:
            commit.move(self.step, Status.RETRYING, resolution=resolution.outcome)
        else:
            commit.keep(outcome.stored, "output", self.step)
            commit.taint(self.step)
            commit.move(self.step, outcome.status, outcome.error, resolution=resolution.outcome)
        commit.apply()
        if outcome is not None:
            self.journal.outcomes[self.step.key] = outcome

    def suspension(self) -> Suspended:
        assert self.tool_call is not None
        return Suspended(Status.PAUSED, {"kind": "tool_call", "id": self.tool_call.id, "reason": "in_doubt"})

    def _begin(self, *, is_admission: bool = False) -> Commit:
        """Starts a commit, which also creates the step and the run if they are new.

        A halted run may record work that it has begun, but may not begin a step or an attempt.
        """
        commit = Commit(self.run, HALTS if is_admission or self.step._state.adding else ())
        if self.step._state.adding:
            commit.add(self.step, *([self.tool_call] if self.tool_call else []))
            if self.journal.turn is not None:
                commit.keep_turn(self.journal.turn, self.step)
            else:
                commit.keep(self._input, "input", self.step, *([self.run] if self.run._state.adding else []))
            self.journal.steps[self.step.key] = self.step
        if self.run._state.adding:
            commit.set(self.run, lease_expires_at=leases.expiry())
            commit.move(self.run, Status.RUNNING)
        if self._findings:
            latest = {
                (found["direction"], found["kind"]): found for found in self.step.findings + self._findings
            }
            commit.set(self.step, findings=list(latest.values()))
        return commit

    def _begin_unsent(self, admission: Admission) -> Commit:
        commit = self._begin()
        used = self.step.decisions.get("secrets", [])
        self._set_passed(commit, {**admission.decisions, "secrets": used})
        self._set_tool_call(commit, effect=admission.effect)
        return commit

    def _set_passed(self, commit: Commit, decisions: Decisions) -> None:
        commit.set_decisions(self.step, observations.carried_over(commit, self.step, decisions))

    def _end_attempt(
        self, attempt_result: AttemptResult, error: SoitError | None, charge: Charge | None
    ) -> Commit:
        commit = self._begin()
        commit.patience = outages.LONG_WAIT
        assert self.step.reservation is not None
        reservation = Reservation.from_json(self.step.reservation)
        worst_case, (*earlier, last) = reservation.worst_case, self.step.attempts
        if self.is_held_open or attempt_result is AttemptResult.HELD_OPEN:
            # Charge the request that the upstream took, since no other may follow. Sending input is free.
            charge = worst_case.unbilled() if self.is_held_open else worst_case
        elif charge is None:
            seconds = (timezone.now() - datetime.fromisoformat(last["started_at"])).total_seconds()
            # A write, such as an image, is carried out whether or not anyone waits for it.
            taken = worst_case if self.changes_things else worst_case.cut_to(seconds)
            charge = taken.as_estimate() if attempt_result in BILLED else worst_case.unbilled()
        last = {**last, "outcome": attempt_result, **({"error": storable(error.message)} if error else {})}
        commit.set(self.step, attempts=[*earlier, last], reservation=None, reserved=None)
        commit.spend = commit_spend.settling(reservation, charge)
        commit.add(charge.entry_for(self.step))
        self.last_charge = charge
        return commit

    def _end(self, commit: Commit, outcome: Outcome, state: State, status: Status | None = None) -> Outcome:
        self._add_step_end(commit, outcome, state, status).apply()
        self.journal.outcomes[self.step.key] = outcome
        return outcome

    def _add_step_end(
        self, commit: Commit, outcome: Outcome, state: State, status: Status | None = None
    ) -> Commit:
        error = outcome.error
        ends_run = self.journal.has_caller and not (error and self.has_fallbacks)
        ended = [self.step, self.run] if ends_run else [self.step]
        commit.keep(outcome.stored, "output", *ended)
        commit.taint(self.step)
        for row in ended:
            commit.move(row, status or outcome.status, error)
        if ends_run:
            commit.release_lease()
        self._set_tool_call(commit, status=state)
        self._drop_deposited_messages(commit)
        if state not in (State.REFUSED, State.REPLAYED):
            self._audit_tool_call(commit, AuditOutcome.FAILED if error else AuditOutcome.SUCCEEDED)
        return commit

    def _doubt(self, commit: Commit) -> Suspended:
        assert self.tool_call is not None
        key = self.idempotency_key
        error = SoitError(
            Code.TOOL_CALL_IN_DOUBT,
            f"{self.step.target} was sent and no clear answer came, so it may have happened. "
            f"Do not repeat it. An owner or admin can look for the idempotency key {key} in the remote "
            "system, and answer for it.",
        )
        commit.move(self.step, Status.PAUSED, error)
        self._set_tool_call(commit, status=State.IN_DOUBT)
        self._drop_deposited_messages(commit)
        self._audit_tool_call(commit, AuditOutcome.IN_DOUBT)
        commit.notify(
            "tool_call.in_doubt", tool_call_id=self.tool_call.id, tool=self.step.target, idempotency_key=key
        )
        return self._leave_open(commit, self.suspension())

    def _leave_open(
        self, commit: Commit, wait: Suspended, *, is_found_by_arguments: bool = True
    ) -> Suspended:
        run = self.run
        if run.is_direct and not run.origin and is_found_by_arguments:
            open_call = OpenCall(run=run, principal_id=run.principal_id, target=run.name)
            commit.in_transaction_hooks.append(
                partial(OpenCall.objects.bulk_create, [open_call], ignore_conflicts=True)
            )
            commit.in_transaction_hooks.append(
                partial(OpenCall.objects.filter(run=run).update, expires_at=None)
            )
        if self.journal.has_caller:
            commit.park(wait.status, wait.waiting_on, wait.until)
        commit.apply()
        return wait

    def _drop_deposited_messages(self, commit: Commit) -> None:
        if AttemptResult.HELD_OPEN in self.step.attempt_results:
            questions = Question.objects.filter(tool_call=self.tool_call)
            commit.in_transaction_hooks.append(partial(questions.update, sealed_sequel=None))

    def _set_tool_call(self, commit: Commit, **fields: Any) -> None:
        if self.tool_call is not None:
            commit.set(self.tool_call, **fields)

    def _audit_tool_call(self, commit: Commit, outcome: AuditOutcome) -> None:
        if (call := self.tool_call) is not None:
            details = {"status": call.status, "effect": call.effect, "attempts": call.attempt_count}
            secrets = [{"secret_id": used["secret_id"]} for used in self.step.decisions.get("secrets", [])]
            commit.add(self._audit("tool.called", outcome, {**details, "secrets": secrets}))

    def _audit(self, action: str, outcome: AuditOutcome, details: dict[str, Any]) -> Any:
        author = audit.Person(self.run.principal_id, self.run.principal, self.run.api_key_id)
        event = audit.event(author, action, self.step, details, outcome=outcome, run_id=self.run.id)
        event.request_id = self.run.request_id
        return event
