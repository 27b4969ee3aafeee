"""A tool's or a node's question as a person sees and answers it."""

from dataclasses import dataclass
from typing import Any

from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.access import readings
from apps.ledger.access.runs import may_read_content, require_to_control
from apps.ledger.actions import questions
from apps.ledger.models import Question, Run
from apps.ledger.statuses import Status
from apps.tenancy.actors import Actor
from apps.tools.schemas.validation import checked_object


@dataclass(frozen=True)
class Asked:
    question: Question
    #: The forms, under the upstream's own keys. Each has `message` and `schema`.
    asks: dict[str, Any]

    @property
    def message(self) -> str:
        return "\n".join(ask["message"] for ask in self.asks.values())

    @property
    def schema(self) -> dict[str, Any]:
        """The schema of the answer. Several forms at once make one object, with each under its key."""
        schemas = {key: ask["schema"] for key, ask in self.asks.items()}
        return (
            next(iter(schemas.values())) if len(schemas) == 1 else {"type": "object", "properties": schemas}
        )


def asked_in(actor: Actor, run: Run) -> list[Asked]:
    # One branch's question stays open while the run is queued for another branch.
    is_queued_again = run.status == Status.QUEUED and run.event_count > 1
    may_ask = run.waiting_on or run.status == Status.RUNNING or is_queued_again
    if run.has_ended or not may_ask or not may_read_content(actor, run):
        return []
    found = list(questions.open_questions(actor, run))
    opened = readings.opened(actor, [question.step.run for question in found], readings.Via.RUN)
    return [Asked(question, questions.asks_of(question)) for question in found if question.step.run in opened]


def find(actor: Actor, run: Run, question_id: str = "") -> Asked:
    """Finds an open question that the actor may answer, by default the oldest."""
    require_to_control(actor, run)
    found = [one for one in asked_in(actor, run) if question_id in ("", one.question.id)]
    if not found and question_id:
        raise SoitError(Code.CONFLICT, "This question has been answered, or no longer waits for an answer.")
    if not found:
        raise Invalid({"input": "This run does not ask for any. Leave it out."})
    return found[0]


def answer(actor: Actor, asked: Asked, given: Any) -> None:
    """Validates and records an answer. None declines the question."""
    if given is None:
        return questions.answer(actor, asked.question, dict.fromkeys(asked.asks))
    if not isinstance(given, dict):
        raise Invalid({"input": "Expected an object, as the question's schema describes it."})
    is_one = len(asked.asks) == 1
    answers = {
        key: checked_object(
            ask["schema"], given if is_one else given.get(key, {}), "input" if is_one else f"input.{key}"
        )
        for key, ask in asked.asks.items()
    }
    return questions.answer(actor, asked.question, answers)
