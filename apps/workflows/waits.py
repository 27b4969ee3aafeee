"""The nodes that wait: for an approval, for a person's input, and for a time.

Each is called again whenever the run is due, and raises `Suspended` until it has its outcome.
"""

from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from django.utils import timezone

from apps.approvals import requests as approvals
from apps.approvals.models import Approval
from apps.core.data.text import as_utc
from apps.core.errors import Code, SoitError
from apps.ledger.commit.commits import Commit
from apps.ledger.journal import local_steps, recordings
from apps.ledger.journal.call_recorder import CallRecorder, wait_for_answer
from apps.ledger.journal.journal import Journal, Suspended
from apps.ledger.journal.replay_source import Recorded, diverged
from apps.ledger.models import Origin, Question, Step
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import HALTS, Status
from apps.ledger.storage import content
from apps.ledger.waiting import WaitingOn
from apps.tenancy.models import Workspace
from apps.workflows.graphs import Node, Type
from apps.workflows.nodes import requirement_of, time_in

#: The key under which an `input` node's question asks for its answer.
_ASK = "input"


def wait(journal: Journal, key: str, node: Node, request: dict[str, Any]) -> Outcome:
    step = journal.steps.get(key) or local_steps.draft_step(journal, key, node.target, request)
    if step._state.adding and (recorded := _from_the_record(journal, step, node, request)):
        return CallRecorder(journal, step, request).replay_from(recorded)
    waiter = _Waiter(journal, step, node, request)
    return {Type.APPROVAL: waiter.approval, Type.INPUT: waiter.answer, Type.WAIT: waiter.time}[
        Type(node.type)
    ]()


def _from_the_record(journal: Journal, step: Step, node: Node, request: Any) -> Recorded | None:
    run, replay_source, identity = journal.run, journal.replay_source, (step.key, step.target, request)
    # Otherwise anyone who may run a workflow could replay a single approval as often as they liked.
    if node.type == Type.APPROVAL and not (replay_source.is_retry or run.sandbox):
        return None
    if recorded := replay_source.inherited(*identity):
        return recorded
    if run.origin not in (Origin.RECORDED, Origin.REHEARSAL):
        return None
    if (difference := replay_source.difference(*identity)) and run.origin == Origin.RECORDED:
        raise diverged(step.key, difference)
    return None if difference else replay_source.steps[step.key]


@dataclass
class _Waiter:
    journal: Journal
    step: Step
    node: Node
    request: dict[str, Any]

    def approval(self) -> Outcome:
        if self.journal.run.sandbox:
            return self._end(Outcome({"approved": True, "by": [], "notes": [], "dry_run": True}))
        if self.step._state.adding:
            raise self._ask_for_approval()
        approval = approvals.latest_for(self.step)
        if (refusal := approvals.refusal_by(approval)) is not None:
            rejection = approval.votes.filter(approves=False).first()
            message = f"{rejection.email} rejected it." if rejection else "It was not approved in time."
            return self._end(Outcome(error=SoitError(refusal.code, message, refusal.details)))
        if approval.state == Approval.State.PENDING:
            raise approvals.wait_for(approval)
        votes = list(approval.votes.all())
        result = {"approved": True, "by": [one.email for one in votes], "notes": [one.note for one in votes]}
        commit = self._commit()
        commit.in_transaction_hooks.append(
            partial(Approval.objects.filter(id=approval.id).update, used_at=timezone.now())
        )
        return self._end(Outcome(result), commit)

    def answer(self) -> Outcome:
        if (recorded := recordings.for_node(self.journal, self.step.key)) is not None:
            return self._end(recorded)
        if self.step._state.adding:
            raise self._ask_for_input()
        run, question = self.journal.run, Question.objects.get(step=self.step)
        if question.closed_at is None:
            raise wait_for_answer(question)
        digest = question.answer_digest
        if (given := content.Contents([run], [digest]).value(run.id, digest)[_ASK]) is not None:
            return self._end(Outcome(given))
        return self._end(Outcome(error=SoitError(Code.INPUT_DECLINED, f"{question.answered_by} declined.")))

    def time(self) -> Outcome:
        step, request = self.step, self.request
        until = time_in(request.get("until")) or step.created_at + timedelta(seconds=request["seconds"])
        if until <= timezone.now() or self.journal.run.sandbox:
            return self._end(Outcome({"until": as_utc(until)}))
        message = f"The node {step.key} waits until {until:%Y-%m-%d %H:%M:%S} UTC."
        waiting_on: WaitingOn = {
            "kind": "timer",
            "id": step.id,
            "reason": "wait",
            "until": as_utc(until),
            "message": message,
        }
        timer = Suspended(Status.RUNNING, waiting_on, until)
        raise self._begin_waiting(self._commit(), timer) if step._state.adding else timer

    def _ask_for_approval(self) -> Suspended:
        run, spec, commit = self.journal.run, self.node.spec, self._commit()
        need = requirement_of(spec, self.step.key)
        revision = Workspace.objects.get(id=run.workspace_id).policy_revision
        ask = approvals.ApprovalRequest([need], self.request, {}, dict(spec), revision)
        approval = approvals.draft(run, self.step, ask)
        approval.target = f"{Approval.OF_A_NODE}{self.step.key}"
        commit.set_decisions(self.step, {"approval": {"id": approval.id}})
        commit.in_transaction_hooks.append(partial(approvals.store, approval, ask))
        return self._begin_waiting(commit, approvals.wait_for(approval))

    def _ask_for_input(self) -> Suspended:
        commit, schema = self._commit(), self.node.spec.get("schema", {"type": "object"})
        asked = {"asks": {_ASK: {**self.request, "schema": schema}}, "state": None}
        kept = content.keep(self.journal.run, asked, f"{self.step.key}-question")
        question = Question(step=self.step, attempt=0, digest=kept.digest)
        commit.add(*kept.rows, question)
        commit.notify("input.requested", question_id=question.id, tool=self.step.target)
        return self._begin_waiting(commit, wait_for_answer(question))

    def _commit(self) -> Commit:
        commit = Commit(self.journal.run, HALTS if self.step._state.adding else ())
        if self.step._state.adding:
            local_steps.begin(commit, self.step, self.request)
        return commit

    def _begin_waiting(self, commit: Commit, suspension: Suspended) -> Suspended:
        commit.move(self.step, suspension.status, waiting_on=suspension.waiting_on)
        commit.apply()
        self.journal.steps[self.step.key] = self.step
        return suspension

    def _end(self, outcome: Outcome, commit: Commit | None = None) -> Outcome:
        local_steps.end(commit := commit or self._commit(), self.step, outcome)
        commit.apply()
        self.journal.steps[self.step.key], self.journal.outcomes[self.step.key] = self.step, outcome
        return outcome
