"""Questions that an upstream or an executor asks a person: showing, answering and passing on answers."""

import json
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.audit import services as audit
from apps.core.crypto import keyring
from apps.core.errors import Code, SoitError
from apps.ledger.access.runs import require_to_control, visible_runs
from apps.ledger.actions import control
from apps.ledger.journal.call_recorder import CallRecorder, wait_for_answer
from apps.ledger.models import Question, Run, Step
from apps.ledger.outcomes import AttemptResult
from apps.ledger.statuses import Status
from apps.ledger.storage import content
from apps.ledger.storage.content import Contents
from apps.tenancy.actors import Actor


@dataclass(frozen=True)
class Answered:
    """The answer to a question, as the call's next attempt needs it."""

    question_id: str
    is_held_open: bool
    state: Any
    #: By the key of each request for input: the answer, or None if the person declined.
    answers: dict[str, Any]


def open_questions(actor: Actor, run: Run) -> QuerySet[Question]:
    """Returns the unanswered questions of the run and its descendants, oldest first."""
    ids, level = [run.id], [run.id]
    while level := list(
        visible_runs(actor).filter(parent_id__in=level, ended_at=None).values_list("id", flat=True)
    ):
        ids += level
    return _open().filter(step__run_id__in=ids).select_related("step__run").order_by("id")


def asks_of(question: Question) -> dict[str, Any]:
    """Returns the question's requests by the upstream's own keys, each with `message` and `schema`."""
    return dict(_stored(question, question.digest)["asks"])


@transaction.atomic
def answer(actor: Actor, question: Question, answers: dict[str, Any]) -> None:
    run = question.step.run
    require_to_control(actor, run)
    locked_runs = control.lock_with_ancestors(run)
    if not _open().filter(id=question.id).exists():
        raise SoitError(Code.CONFLICT, "This question has been answered, or no longer waits for an answer.")
    digest = content.save(run, answers, f"answer-{question.attempt}")
    Question.objects.filter(id=question.id).update(
        closed_at=timezone.now(), answer_digest=digest, answered_by=actor.email
    )
    details = {"question_id": question.id, "declined": None in answers.values()}
    action = "tool_call.input_given" if question.tool_call else "run.input_given"
    audit.event(actor, action, question.tool_call or question.step, details, run_id=run.id).save()
    control.requeue(locked_runs)


def was_asked(step: Step) -> bool:
    return bool({AttemptResult.ASKED, AttemptResult.HELD_OPEN} & set(step.attempt_results))


def answered(recorder: CallRecorder) -> Answered | None:
    """Returns the answer to the step's latest question, or None if the call must start afresh.

    Raises `Suspended` while the question is open.
    """
    question = Question.objects.filter(step=recorder.step).select_related("step__run").latest("attempt")
    if question.closed_at is None:
        raise wait_for_answer(question)
    if question.is_held_open and not recorder.is_held_open:
        return None
    answers = _stored(question, question.answer_digest) if question.answer_digest else {}
    return Answered(question.id, question.is_held_open, _stored(question, question.digest)["state"], answers)


def is_still_wanted(step_id: str, attempt: int) -> bool:
    """Whether the process that listens on the call which this attempt left open should keep listening."""
    step = Step.objects.get(id=step_id)
    later = {one.get("outcome", AttemptResult.WITHDRAWN) for one in step.attempts[attempt - 1 :]}
    return not (
        step.has_ended
        or step.status == Status.PAUSED
        or later - {AttemptResult.HELD_OPEN, AttemptResult.WITHDRAWN}
    )


def has_attempt_in_flight(step_id: str) -> bool:
    """Whether the step has an attempt in flight, which will `collect` what is deposited."""
    return Step.objects.filter(id=step_id, status=Status.RUNNING).exists()


@transaction.atomic
def deposit(step_id: str, attempt: int, message: Any) -> int | None:
    """Stores the upstream's next message on an open call, for the next attempt to `collect`.

    Returns the number of the attempt that asked the question, or None if the question is not recorded yet.
    """
    which = Question.objects.filter(step_id=step_id, attempt__gte=attempt, is_held_open=True)
    if (question := which.select_related("step__run").order_by("attempt").first()) is None:
        return None
    locked_runs, this = (
        control.lock_with_ancestors(question.step.run),
        Question.objects.filter(id=question.id),
    )
    this.update(sealed_sequel=keyring.encrypt(json.dumps(message).encode(), owner=question.id))
    if this.filter(closed_at=None).update(closed_at=timezone.now()):
        control.requeue(locked_runs)
    return question.attempt


def collect(question_id: str) -> Any:
    """Returns what `deposit` stored, or None. It is then deleted, since no gate has screened it."""
    this = Question.objects.filter(id=question_id)
    if (sealed := this.values_list("sealed_sequel", flat=True).get()) is None:
        return None
    this.update(sealed_sequel=None)
    return json.loads(keyring.decrypt(sealed, owner=question_id))


def _open() -> QuerySet[Question]:
    return Question.objects.filter(closed_at=None, step__status=Status.WAITING_INPUT)


def _stored(question: Question, digest: str) -> Any:
    run = question.step.run
    return Contents([run], [digest]).value(run.id, digest)
