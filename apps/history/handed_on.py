"""Finds the text that a model wrote in one conversation, and that comes up in another."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from apps.core.errors import SoitError
from apps.history.passages import Passage
from apps.history.requests import passage_of_answer, texts_in_answer
from apps.knowledge.models import Note
from apps.ledger.models import Run, Step
from apps.ledger.storage import content
from apps.ledger.storage.content import Contents
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.llm.targets.routes import protocol_of_route
from apps.policy.past import Provenance

#: A summary or a task is looked for among so many of its caller's answers, from so long before.
MOST_ANSWERS, LOOKED_BACK = 50, timedelta(minutes=10)


def recalled_notes(step: Step, result: Any) -> Iterator[Passage]:
    assert step.ended_at is not None
    run = step.run
    notes = Note.objects.filter(
        agent_id=run.subject_id or "", principal_id=run.principal_id, end_user=run.end_user
    )
    written_in = {note.text: note.step_id for note in notes}
    origin = Provenance.UNTRUSTED if step.decisions.get("untrusted") else Provenance.MODEL
    for text in (text_of(note.get("text")) for note in objects_of(object_of(result).get("notes"))):
        yield Passage(text, origin, step.ended_at, run.id, "a note", written_in=written_in.get(text, ""))


def recent_answers(turn: Run) -> Iterator[Passage]:
    """What models told the same caller just before a conversation's first turn, the newest first.

    A client that names no conversation starts a new one when it replaces its history with a summary, or
    gives a task to another agent.
    """
    earlier = Run.objects.filter(
        ended_at__range=(turn.created_at - LOOKED_BACK, turn.created_at),
        principal_id=turn.principal_id,
        end_user=turn.end_user,
        answer_digest__isnull=False,
    ).exclude(conversation=turn.conversation_id)
    runs = {run.id: run for run in earlier.order_by("-ended_at")[:MOST_ANSWERS]}
    contents = Contents(runs.values())
    for step in Step.objects.filter(run__in=list(runs), error_code="").order_by("-id") if runs else ():
        run = runs[step.run_id]
        if (stored := contents.row(run.id, run.input_digest)) is None:
            continue
        try:
            protocol = protocol_of_route(content.read_stored(run, stored)["envelope"])
            answer = contents.value(run.id, step.output_digest)
        except SoitError:
            continue
        passage = passage_of_answer(step, texts_in_answer(answer, protocol), is_toolless=False)
        passage.written_in = step.id
        yield passage
