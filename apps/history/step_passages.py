"""Reads the passages in runs' inputs and in their steps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from apps.agents import pins
from apps.agents.file_parts import MAX_OPENED
from apps.core.http.request_context import Source
from apps.history import handed_on, requests
from apps.history.copies import Suspicion
from apps.history.passages import Passage, text_of_arguments, text_of_keys, text_of_result
from apps.knowledge.models import RECALL
from apps.ledger.models import CLIENT_TOOL_PREFIX, Run, Step, StepType
from apps.ledger.statuses import Status
from apps.ledger.storage import content, run_files
from apps.ledger.storage.content import Contents
from apps.llm.protocols import Protocol, route_of
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.llm.targets.routes import COUNT_TOKENS, INPUT_TOKENS, protocol_of_route
from apps.policy.past import Provenance
from apps.schedules.models import PINNED_TEMPLATE
from apps.workflows.graphs import Type

#: The origin of a run's input, and what to call it, if it did not come from the user.
_BY_DOOR: dict[str, tuple[Provenance, str]] = {
    Source.TRIGGER: (Provenance.UNTRUSTED, "a trigger's payload"),
    Source.MCP: (Provenance.MODEL, requests.MODEL),
}
_INPUT_NODE = f"node:{Type.INPUT}"


class PassageReader:
    """Reads one scope's passages. Give it each run before its steps, and each only once."""

    def __init__(self) -> None:
        self._requests = requests.RequestReader()
        self._version_ids: set[str] = set()
        #: By the id of a call on /v1: its protocol, and whether it offered no tools.
        self._turns: dict[str, tuple[Protocol | None, bool]] = {}
        #: Files whose text has not been seen yet, each with its run and the passage that named it.
        self._files: list[tuple[Run, str, Passage]] = []

    def of_run(self, run: Run, contents: Contents) -> Iterator[Passage]:
        said = partial(Passage, at=run.created_at, run_id=run.id)
        if run.version is None:
            yield from self._of_request(run, contents) if run.mode == StepType.MODEL else ()
            return
        if run.version.id not in self._version_ids:
            self._version_ids.add(run.version.id)
            written = [run.version.spec.get("instructions"), run.version.spec.get("nodes")]
            yield said(text_of_arguments(written), Provenance.USER, source=requests.INSTRUCTIONS)
        given, first = contents.value(run.id, run.input_digest), _first_run_of(run)
        origin, source = _giver_of(first)
        # An agent that runs elsewhere may hand a task to one of SOIT's, in its own conversation.
        suspicion = Suspicion.INPUT if run.conversation_id else Suspicion.REPLY
        for text in (text_of_arguments(given), text_of_keys(given)):
            yield said(text, origin, source=source, suspicion=suspicion)
        if origin is Provenance.UNTRUSTED:
            pinned = object_of(Contents([first], [first.pinned_digest]).value(first.id, first.pinned_digest))
            template = text_of_arguments(pinned.get(PINNED_TEMPLATE))
            yield said(template, Provenance.USER, source="the trigger's template")
        own_pins = object_of(contents.value(run.id, run.pinned_digest))
        for file in run_files.references_in(own_pins.get(run_files.ATTACHMENTS)):
            yield (name := said(file["name"], Provenance.UNTRUSTED, source="an attachment"))
            self._files.append((run, file["file_id"], name))
        if brought := own_pins.get(pins.CLIENT):
            yield said(text_of(brought.get("context")), Provenance.USER, source="the application")
            yield from _in_earlier_messages(run, brought.get("earlier"))

    def of_files(self) -> list[Passage]:
        """The texts of the files met so far, each once. A file has none until a model is shown it."""
        passages, waiting = [], []
        for run, file_id, beside in self._files:
            if (found := run_files.load_text(run, file_id)) is None:
                # A picture has been shown, and never gets one.
                waiting += [] if run_files.load_view(run, file_id) else [(run, file_id, beside)]
            else:
                passages.append(replace(beside, text=found.get("text", "")))
        self._files = waiting
        return passages

    def _of_request(self, run: Run, contents: Contents) -> Iterator[Passage]:
        if (row := contents.row(run.id, run.input_digest)) is None:
            raise content.missing(run)
        stored = content.read_stored(run, row)
        if route_of(stored) in (COUNT_TOKENS, INPUT_TOKENS):
            return
        if not row.is_outline:
            self._turns[run.id] = protocol_of_route(stored), True
            for passage in requests.passages_in_messages(run, object_of(stored).get("messages")):
                passage.suspicion, passage.is_toolless = Suspicion.OPENING, True
                yield passage
            return
        self._turns[run.id] = protocol_of_route(stored["envelope"]), not requests.offers_tools(stored)
        is_first = run.conversation_id == run.id_of_own_conversation
        answers = list(handed_on.recent_answers(run)) if is_first else []
        for passage in self._requests.read(run, stored):
            passage.earlier_answers = answers if passage.suspicion is Suspicion.OPENING else ()
            yield passage

    def of_ended_step(self, step: Step, contents: Contents) -> Iterator[Passage]:
        """A child's answer is left out, since its own steps say where that came from."""
        assert step.ended_at is not None
        has_result = "policy" in step.decisions and "handed_over" not in step.decisions
        if step.refused_at or not step.output_digest or not (has_result or step.target == _INPUT_NODE):
            return
        said = partial(Passage, at=step.ended_at, run_id=step.run_id)
        output = contents.value(step.run_id, step.output_digest)
        if step.type == StepType.MODEL:
            protocol, is_toolless = self._turns.get(step.run_id, (None, False))
            texts = requests.texts_in_answer(output, protocol)
            yield requests.passage_of_answer(step, texts, is_toolless=is_toolless)
        elif step.target == RECALL:
            yield from handed_on.recalled_notes(step, output)
        elif step.target != _INPUT_NODE:
            yield (result := said(text_of_result(output), origin_of_results(step), source=str(step.target)))
            shown = run_files.references_in(output)[-MAX_OPENED:]
            self._files += [(step.run, one["file_id"], result) for one in shown]
        elif step.status == Status.SUCCEEDED:
            yield said(text_of_arguments(output), Provenance.USER, source="a person's answer")


def origin_of_results(step: Step) -> Provenance:
    return Provenance.UNTRUSTED if step.decisions.get("untrusted") else Provenance.TOOL


def _in_earlier_messages(run: Run, messages: Any) -> Iterator[Passage]:
    for message in objects_of(messages):
        ref, is_a_result, result = text_of(message.get("content")).partition(pins.LATE_RESULT)
        if is_a_result and ref.startswith(CLIENT_TOOL_PREFIX):
            text, name = text_of_result(result), ref.removeprefix(CLIENT_TOOL_PREFIX)
            yield Passage(text, Provenance.UNTRUSTED, run.created_at, run.id, ref, client_tool=name)
        else:
            yield from requests.passages_in_messages(run, [message])


def _first_run_of(run: Run) -> Run:
    """The run that was first given the input, of which `run` may be a retry or a replay."""
    while run.source is not None and not run.depth:
        run = run.source
    return run


def _giver_of(run: Run) -> tuple[Provenance, str]:
    if run.depth:
        return Provenance.MODEL, requests.MODEL
    return _BY_DOOR.get(run.door, (Provenance.USER, requests.USER))
