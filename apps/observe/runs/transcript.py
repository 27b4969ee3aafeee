"""Runs as a transcript for one reader: what was said, and each call with its gates, result and cost.

`templates/transcript.html` draws it. The number of queries depends only on how deep runs nest.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Case, F, Q, When, Window
from django.db.models.functions import RowNumber

from apps.agents.models import KIND as AGENT
from apps.agents.outputs import CORRECTION
from apps.agents.transcript import tool_key
from apps.core.data.redaction import redact
from apps.core.data.text import storable
from apps.ledger.access import readings
from apps.ledger.access.runs import hides_prompts, visible_runs
from apps.ledger.access.withholding import withhold
from apps.ledger.models import CostEntry, Handover, Run, Step, StepType
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents
from apps.ledger.storage.run_files import Reference
from apps.llm.protocols import reading
from apps.llm.protocols.reading import Said
from apps.llm.protocols.views import ToolUse
from apps.observe.runs import new_messages, totals
from apps.observe.runs.calls import ShownCall, show_calls
from apps.observe.runs.contents import Reader, pinned_digest_of
from apps.observe.runs.gates import Verdict, findings_in_words, verdicts
from apps.observe.runs.new_messages import NewMessages
from apps.tenancy.actors import Actor
from apps.tools import results
from apps.tools.mcp.results import CONTENT

#: About how many steps one transcript has of its own runs, and how many at each depth below those.
MAX_STEPS, MAX_NESTED_STEPS = 400, 100
_INPUT_NODE = "node:input"


@dataclass(frozen=True)
class Values:
    """A workflow's or a search's input or output."""

    kind = "values"

    title: str
    value: Any
    files: Sequence[Reference] = ()


@dataclass(frozen=True)
class Spoken:
    kind = "message"

    said: Said
    files: Sequence[Reference] = ()


@dataclass
class Call:
    kind = "call"

    step: Step
    costs: list[CostEntry]
    is_readable: bool
    #: For a chat model. Any other call has `arguments` and `result`.
    answer: Said | None = None
    is_chat: bool = False
    #: Whether the reader may open its prompt.
    has_prompt: bool = False
    #: For a call that failed, the error with its details.
    output: Any = None
    #: The tool calls in its answer that have no record of their own.
    unmade: Sequence[ToolUse] = ()
    arguments: Any = None
    result: Any = None
    #: Those that the tool answered, also with an error.
    files: Sequence[Reference] = ()
    #: For a call that its client ran, or that was in doubt.
    late: ShownCall | None = None
    child: "Turn | None" = None

    @property
    def name(self) -> str:
        return self.step.key if self.step.type == StepType.NODE else self.step.target.rpartition(":")[2]

    @property
    def gates(self) -> list[Verdict]:
        return verdicts(self.step.decisions, was_sent=bool(self.step.attempts), has_ended=self.step.has_ended)

    @property
    def refusal(self) -> Verdict | None:
        return next((one for one in self.gates if one.status == "refused"), None)

    @property
    def findings(self) -> list[str]:
        return findings_in_words(self.step.findings)

    @property
    def cost(self) -> str | None:
        return totals.total(self.costs)

    @property
    def cost_is_estimated(self) -> bool:
        return any(cost.estimated for cost in self.costs)

    @property
    def tokens(self) -> dict[str, int]:
        return totals.tokens_of(self.costs)


@dataclass
class Turn:
    """One run."""

    run: Run
    is_readable: bool
    entries: list[Values | Spoken | Call] = field(default_factory=list)
    #: Its request has messages before those that it adds.
    has_earlier: bool = False
    has_more_steps: bool = False
    #: Runs between it and the turn before are left out.
    follows_a_gap: bool = False
    #: The reader sees it only as an approver, and so may not download its files.
    is_lent: bool = False

    @property
    def calls(self) -> list[Call]:
        return [entry for entry in self.entries if isinstance(entry, Call)]

    @property
    def cause(self) -> Call | None:
        """The call that the run failed by, however deep that is."""
        same = [one for one in self.calls if self.run.error and one.step.error_code == self.run.error_code]
        # A node may only repeat the failure of its call.
        if not (same := [one for one in same if one.step.type != StepType.NODE] or same):
            return None
        call = same[-1]
        return (call.child and call.child.cause) or call

    @property
    def setbacks(self) -> list[Call]:
        """Its calls that failed or were refused, and its children's."""
        return [
            found
            for call in self.calls
            for found in (*([call] if call.step.error else []), *(call.child.setbacks if call.child else []))
        ]


def of_run(actor: Actor, run: Run) -> list[Turn]:
    """The run, and for a model's answer also the tool calls that its client was to run."""
    made = Handover.in_answers().filter(answer_run_id=run.id).values("tool_call__run_id")
    calls = list(visible_runs(actor).filter(id__in=made).order_by("id")) if run.is_direct else []
    return _Builder(actor, with_reported=True).turns_of([run, *calls], MAX_STEPS)


def of_conversation(actor: Actor, runs: Sequence[Run]) -> list[Turn]:
    """Takes runs that the actor may see, oldest first. What they read of others' content is audited."""
    return _Builder(actor, with_reported=False).turns_of(runs, MAX_STEPS)


def until(actor: Actor, runs: Sequence[Run], step: Step, *, lent: Collection[str]) -> list[Turn]:
    """The runs up to a step. The actor reads those in `lent` with any role, but not their instructions."""
    return _Builder(actor, with_reported=False, before=step, lent=lent).turns_of(runs, MAX_STEPS)


class _Builder:
    def __init__(
        self, actor: Actor, *, with_reported: bool, before: Step | None = None, lent: Collection[str] = ()
    ) -> None:
        """`lent` has the ids of runs that the actor may read here, though perhaps nowhere else."""
        self.actor, self.with_reported, self.before, self.lent = actor, with_reported, before, lent

    def turns_of(self, runs: Sequence[Run], most_steps: int) -> list[Turn]:
        if not runs:
            return []
        level = _Level(self, runs, max(most_steps // len(runs), 20))
        turns = [level.turn_of(run) for run in runs]
        started = {call.step.child_id: call for turn in turns for call in turn.calls if call.step.child_id}
        seen = visible_runs(self.actor).filter(id__in=started)
        if lent := started.keys() & self.lent:
            seen = Run.objects.filter(Q(id__in=seen.values("id")) | Q(id__in=lent))
        children = seen.order_by("id")[: MAX_NESTED_STEPS // 5]
        for child in self.turns_of(list(children) if started else [], MAX_NESTED_STEPS):
            started[child.run.id].child = child
        return turns


class _Level:
    """Some runs at one depth, with all that is stored about them."""

    def __init__(self, builder: _Builder, runs: Sequence[Run], most_each: int) -> None:
        via = readings.Via.APPROVAL if builder.before else readings.Via.RUN
        opened = readings.opened(builder.actor, runs, via)
        self._only_lent = {run for run in runs if run.id in builder.lent and run not in opened}
        readings.record(builder.actor, self._only_lent, via)
        opened += self._only_lent
        self._readable = {run.id for run in opened if not run.erased_at}
        self._hiding_prompts = {run.id for run in runs if hides_prompts(builder.actor, run)}
        self._instructions, by_id = "", {run.id: run for run in runs}
        steps, self._cut_short = _steps_of(runs, most_each, builder.before)
        self._steps: dict[str, list[Step]] = defaultdict(list)
        for step in steps:
            step.run = by_id[step.run_id]
            self._steps[step.run_id].append(step)
        for run in set(runs) - set(opened):
            own = self._steps[run.id]
            withhold(run, *own, *(step.tool_call for step in own if hasattr(step, "tool_call")))
        self._costs: dict[str, list[CostEntry]] = defaultdict(list)
        for cost in CostEntry.objects.filter(run__in=runs, step__in=steps).order_by("attempt"):
            self._costs[cost.step_id].append(cost)
        digests = [digest for one in (*runs, *steps) for digest in (one.input_digest, one.output_digest)]
        self._contents = Contents(opened, [*digests, *map(pinned_digest_of, runs)])
        with_prompts = self._readable - self._hiding_prompts
        asking = [one for one in steps if one.type == StepType.MODEL and one.run_id in with_prompts]
        self._requests = new_messages.of_steps(asking, self._contents, with_reported=builder.with_reported)
        answers = Handover.in_answers().filter(answer_run_id__in=[run.id for run in runs if run.chain])
        self._handed_over = set(answers.values_list("answer_run_id", "position"))
        late = [
            step.tool_call for step in steps if hasattr(step, "tool_call") and _may_have_late_records(step)
        ]
        for call in late:
            call.run = by_id[call.run_id]
        self._late = {one.call.step_id: one for one in show_calls(builder.actor, late)} if late else {}

    def turn_of(self, run: Run) -> Turn:
        steps, turn = self._steps[run.id], Turn(run, run.id in self._readable, is_lent=run in self._only_lent)
        turn.has_more_steps, has_sides = run.id in self._cut_short, turn.is_readable and not run.is_direct
        if has_sides:
            turn.entries += self._opening(run)
        told, gives_objects = set(), run.version is not None and "output_schema" in run.version.spec
        for step in steps:
            # A fallback has the same request as the call that it stands in for.
            if (request := self._requests.get(step.id)) and (
                key := step.key.split("/fallback-")[0]
            ) not in told:
                told.add(key)
                turn.has_earlier |= request.has_earlier and run.is_direct
                turn.entries += self._new_instructions(request.instructions)
                turn.entries += map(Spoken, filter(_says_something, request.messages))
            if has_sides and gives_objects and step.key.endswith("/model"):
                given = self._side(run, step, "input", whole=True)
                if isinstance(given, dict) and CORRECTION in given:
                    turn.entries.append(Values("Asked again", given[CORRECTION]))
            turn.entries.append(self._call(step, request, turn.is_readable))
        if has_sides and (run.mode != AGENT or gives_objects) and run.status == Status.SUCCEEDED:
            output = self._side(run, run, "output", whole=True)
            shown = results.beside_its_files(output)
            turn.entries.append(Values("Output", redact(shown), results.files_in(output)))
        if run in self._only_lent:
            turn.entries = [
                one for one in turn.entries if not (isinstance(one, Spoken) and one.said.is_instruction)
            ]
        return turn

    def _opening(self, run: Run) -> Iterator[Values | Spoken]:
        given = self._side(run, run, "input", whole=True)
        if run.mode == AGENT and run.version is not None:
            if run.id not in self._hiding_prompts:
                yield from self._new_instructions(run.version.spec.get("instructions", ""))
            yield Spoken(
                Said("user", str(given)), Reader(self._contents, opens_artifacts=True).attachments(run)
            )
        else:
            yield Values("Input", redact(given))

    def _new_instructions(self, text: str) -> Iterator[Spoken]:
        if text and text != self._instructions:
            self._instructions = text
            yield Spoken(Said("system", text))

    def _call(self, step: Step, request: NewMessages | None, is_readable: bool) -> Call:
        call = Call(step, self._costs[step.id], is_readable, late=self._late.get(step.id))
        run, has_result = step.run, step.status == Status.SUCCEEDED and "handed_over" not in step.decisions
        call.is_chat = step.type == StepType.MODEL and (
            request is not None or run.mode == AGENT or run.id in self._hiding_prompts
        )
        if not is_readable:
            return call
        call.has_prompt = call.is_chat and run.id not in self._hiding_prompts
        if step.type == StepType.MODEL and step.error:
            call.output = redact(self._side(run, step, "output", whole=False))
        if not call.is_chat:
            call.arguments = redact(self._side(run, step, "input", whole=False))
            result = self._answer_of(step) if has_result or step.error else None
            call.files = results.files_in(result)
            if not has_result:
                # An error's files are shown with what the tool said of them.
                result = result["details"].get("body") if result and call.files else None
            call.result = redact(results.beside_its_files(result))
        elif has_result:
            result = self._side(run, step, "output", whole=True)
            protocol = request.protocol if request else None
            call.answer = reading.said_in_answer(protocol, result) if isinstance(result, dict) else None
            uses = enumerate(call.answer.tool_calls if call.answer else ())
            call.unmade = [
                ToolUse(use.id, storable(use.name), redact(use.arguments))
                for place, use in uses
                if not self._is_recorded(step, place)
            ]
        return call

    def _answer_of(self, step: Step) -> Any:
        """A large one is left as its summary, unless it may refer to files."""
        answer = self._side(step.run, step, "output", whole=False)
        may_have_files = isinstance(answer, str) and (
            answer.startswith(f'{{"{CONTENT}"') or (step.error and '"file_id"' in answer)
        )
        return self._side(step.run, step, "output", whole=True) if may_have_files else answer

    def _is_recorded(self, answer: Step, place: int) -> bool:
        if answer.run.mode != AGENT:
            return (answer.run_id, place) in self._handed_over
        key = tool_key(int(answer.key.split("/")[0].removeprefix("turn-")), place + 1)
        return any(step.key == key for step in self._steps[answer.run_id])

    def _side(self, run: Run, work: Run | Step, side: str, *, whole: bool) -> Any:
        return Reader(self._contents, opens_artifacts=whole).side(run, work, side)


def _steps_of(runs: Sequence[Run], most_each: int, before: Step | None) -> tuple[list[Step], set[str]]:
    """The runs' calls and their other steps that failed or asked a person, and the runs that have too many.

    Of too many, it keeps those that went badly, or else those that came last before `before`.
    """
    went_well = Q(status__in=(Status.SUCCEEDED, Status.SKIPPED))
    steps = Step.objects.filter(run__in=runs).exclude(
        went_well & Q(type=StepType.NODE) & ~Q(target=_INPUT_NODE)
    )
    steps = steps.exclude(status=Status.SKIPPED)
    order = [Case(When(went_well, then=1), default=0).asc(), F("id").asc()]
    if before is not None:
        steps, order = steps.filter(id__lt=before.id), [F("id").desc()]
    ranked = steps.annotate(rank=Window(RowNumber(), partition_by="run_id", order_by=order))
    rows = list(ranked.filter(rank__lte=most_each + 1).values_list("id", "run_id", "rank"))
    found = Step.objects.filter(id__in=[step_id for step_id, _, rank in rows if rank <= most_each])
    cut_short = {run_id for _, run_id, rank in rows if rank > most_each}
    return list(found.select_related("tool_call").order_by("id")), cut_short


def _may_have_late_records(step: Step) -> bool:
    outcomes = {attempt.get("outcome") for attempt in step.attempts}
    return "handed_over" in step.decisions or bool(outcomes & {"unknown", "held_open"})


def _says_something(said: Said) -> bool:
    return bool(said.text or said.tool_calls or said.tool_results or said.attachments)
