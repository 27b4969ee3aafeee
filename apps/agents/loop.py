"""The agent loop.

It starts from the top whenever a worker takes the run. Recorded steps return their outcomes from the journal.
"""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from apps import ports
from apps.agents import outputs, verdicts
from apps.agents.models import KIND, Agent
from apps.agents.pins import ANY_SKILL, DELEGATION
from apps.agents.prompts import Prompter, try_key, verify_key
from apps.agents.transcript import arguments_of, model_key, tool_key
from apps.core.data.refs import INVENTED_TOOL
from apps.core.data.text import storable
from apps.core.errors import Code, Invalid, SoitError
from apps.core.http.bodies import too_large
from apps.core.limits import MAX_BODY_BYTES
from apps.core.loop import compute_on, in_database
from apps.knowledge import memory
from apps.knowledge.search import retrieval
from apps.ledger.journal.journal import Journal
from apps.ledger.models import CLIENT_TOOL_PREFIX, KNOWLEDGE_BASE, Run, StepType
from apps.ledger.outcomes import Outcome, with_left_out
from apps.ledger.storage.run_files import ATTACHMENTS
from apps.ledger.worker.children import call_child
from apps.ledger.worker.runner import together
from apps.llm import targets as models
from apps.llm.finishes import incomplete_answer_error
from apps.tools import targets as tools
from apps.tools.client import targets as client_tools
from apps.tools.schemas.validation import check_arguments

MAX_CALLS_IN_A_TURN = 128


async def execute(journal: Journal) -> Any:
    return await _Loop(journal).run()


def read_input(run: Run, given: Any) -> str:
    if not isinstance(given, str) or not given.strip():
        raise Invalid({"": "Expected some text."})
    # The routes take a larger body only for its attachments.
    if len(given) > MAX_BODY_BYTES:
        raise too_large(MAX_BODY_BYTES)
    return given


class _Loop:
    def __init__(self, journal: Journal) -> None:
        self.journal, self.prompter = journal, Prompter(journal.run, journal.pinned)
        self.agent, self.offered = self.prompter.agent, self.prompter.offered
        self.transcript = self.prompter.transcript

    async def run(self) -> Any:
        if history := self.journal.pinned["history"]:
            is_whole = await in_database(self.transcript.add_history, history)
            self.journal.replay_source.has_lost_history = not is_whole
        self.prompter.begin(self.journal.input)
        last, lacking = self.agent["max_iterations"], "no answer"
        misses, correction = 0, ""
        for turn in range(1, last + 1):
            answer = _require_usable(
                await self._ask(model_key(turn), self.prompter.request, correction=correction)
            )
            correction = ""
            if calls := answer["tool_calls"]:
                # After the last turn no model would see the results, so its calls are not made.
                if turn < last:
                    branches = (
                        self._call(tool_key(turn, number), call) for number, call in enumerate(calls, 1)
                    )
                    self.transcript.add_turn(answer, _raise_if_over_budget(await together(branches)))
            elif isinstance(output := await self._output_in(answer), Invalid):
                misses += 1
                if misses == outputs.MAX_MISSES or turn == last:
                    raise outputs.failure_after(misses, output, answer, schema=self.agent["output_schema"])
                correction = outputs.correction_for(output)
                self.transcript.add_turn(answer)
                self.transcript.add_user(correction)
            elif self.agent["verify"] and (objection := await self._verify(turn, answer["text"])):
                self.transcript.add_turn(answer)
                self.transcript.add_user(objection)
                lacking = "no answer that passed its own check"
            else:
                return output
        message = f"The agent had {lacking} after {last} turns. Raise its max_iterations, or ask for less."
        raise SoitError(Code.MAX_ITERATIONS, message)

    async def _output_in(self, answer: dict[str, Any]) -> Any:
        if self.agent["output_schema"] is None:
            return answer["text"]
        if answer.get("refused"):
            raise outputs.refusal_of(answer)
        return await compute_on(answer["text"], outputs.read, self.agent, answer["text"])

    async def _verify(self, turn: int, answer: str) -> str | None:
        request = partial(self.prompter.request_to_verify, answer)
        reply = await self._ask(verify_key(turn), request, is_quiet=True)
        if (fault := incomplete_answer_error(reply)) is not None and not verdicts.opens_with_a_verdict(
            reply["text"]
        ):
            raise SoitError(fault.code, f"The check gave no verdict. {fault.message}", fault.details)
        return verdicts.objection_in(reply["text"])

    async def _ask(
        self, key: str, request: Callable[[], dict[str, Any]], *, is_quiet: bool = False, correction: str = ""
    ) -> Any:
        """`correction` is why the model is asked again, which the step records for its readers."""
        await self.prompter.files.open(self.journal, self.transcript.messages)
        for tries in count():
            arguments = request()
            # The version, the run's input and the earlier steps already hold the messages.
            record = {"messages": len(arguments["messages"]), **self.prompter.settings}
            record |= {outputs.CORRECTION: correction} if correction else {}
            if "tools" in arguments:
                record["tools"] = [tool["ref"] for tool in self.offered.values()]
            call = ports.Call(
                try_key(key, tries),
                StepType.MODEL,
                f"model:{self.agent['model']}",
                arguments,
                models.resolve if is_quiet else models.resolve_for_conversation,
                record,
                self.journal.pinned["fallbacks"],
                is_quiet,
            )
            if (outcome := await ports.call(self.journal, call)).error is None:
                break
            may_drop = self.agent["context_overflow"] == Agent.Overflow.DROP_OLDEST
            if not (outcome.error.code is Code.CONTEXT_EXCEEDED and may_drop and self.transcript.shorten()):
                raise outcome.error
        return outcome.result

    async def _call(self, key: str, call: dict[str, Any]) -> Outcome:
        # A name that was not offered is on no allowlist, so the gate refuses the call and records that.
        ref = self.offered.get(call["name"], {}).get("ref", INVENTED_TOOL + call["name"][:64])
        if ref == ANY_SKILL and isinstance(given := arguments_of(call), dict):
            ref = ref.replace("*", storable(str(given.get("name")))[:64])
            ref = ref if self.journal.run.allows(ref) else INVENTED_TOOL + ref
        if ref.startswith(f"{KIND}:"):
            attached = self.journal.pinned.get(ATTACHMENTS, [])
            return await call_child(
                self.journal, key, ref, arguments_of(call), _message_in, attached=attached
            )
        if ref.startswith(f"{KNOWLEDGE_BASE}:"):
            fixed = self.agent.get("knowledge_filters", {}).get(ref.partition(":")[2])
            return await call_child(
                self.journal, key, ref, arguments_of(call), partial(retrieval.within, fixed)
            )
        if ref.startswith("workflow:"):
            return await call_child(self.journal, key, ref, arguments_of(call))
        if ref in memory.OFFERS:
            return await ports.call(
                self.journal, memory.call_of(self.journal.run, key, ref, arguments_of(call))
            )
        is_callers = ref.startswith(CLIENT_TOOL_PREFIX)
        brought = self.prompter.brought.get("tools", [])
        resolve = partial(client_tools.resolve_offer, brought) if is_callers else tools.resolve
        outcome = await ports.call(
            self.journal, ports.Call(key, StepType.TOOL, ref, arguments_of(call), resolve)
        )
        step = self.journal.steps[key]
        # A resumed run has not loaded its steps' sources.
        if step.source_id:
            return await in_database(with_left_out, outcome, step)
        return with_left_out(outcome, step)


def _raise_if_over_budget(outcomes: list[Outcome]) -> list[Outcome]:
    """Returns the outcomes, or raises if a budget is spent: telling the model would only spend more."""
    for outcome in outcomes:
        if outcome.error is not None and outcome.error.code is Code.BUDGET_EXCEEDED:
            raise outcome.error
    return outcomes


def _message_in(arguments: Any) -> Any:
    check_arguments(DELEGATION, arguments)
    return arguments["input"]


def _require_usable(answer: dict[str, Any]) -> dict[str, Any]:
    if (fault := incomplete_answer_error(answer)) is not None:
        raise fault
    if len(answer["tool_calls"]) > MAX_CALLS_IN_A_TURN:
        message = f"The model asked for over {MAX_CALLS_IN_A_TURN} tool calls at once, so none was made."
        raise SoitError(Code.TOO_LARGE, message)
    return answer
