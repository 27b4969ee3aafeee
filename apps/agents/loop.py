"""The agent loop. It runs from the top each time a run is taken; recorded steps answer from the journal."""

from collections.abc import Mapping
from typing import Any

from apps import ports
from apps.agents.transcript import Transcript, arguments_of, model_key, tool_key
from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.ledger.journal import Journal, Outcome
from apps.ledger.models import StepType
from apps.ledger.runner import together
from apps.llm import targets as models
from apps.tools import targets as tools

MAX_CALLS_IN_A_TURN = 128
_CUT_SHORT = {
    "length": "it reached its limit. An owner can raise the model's max_output_tokens.",
    "content_filter": "the provider's content filter ended it.",
}


async def execute(journal: Journal) -> str:
    assert journal.run.version is not None
    spec = journal.run.version.spec
    refs = {tool["name"]: tool["ref"] for tool in journal.pinned["tools"]}
    transcript = Transcript(spec["instructions"])
    if history := journal.pinned["history"]:
        await in_database(transcript.add_history, history)
    transcript.add_user(journal.input)

    for turn in range(1, spec["max_iterations"] + 1):
        answer = await _ask_model(journal, spec, transcript, turn)
        if not (calls := answer["tool_calls"]):
            return str(answer["text"])
        if len(calls) > MAX_CALLS_IN_A_TURN:
            message = f"The model asked for over {MAX_CALLS_IN_A_TURN} tool calls at once, so none was made."
            raise SoitError(Code.TOO_LARGE, message)
        # After the last turn no model would see the results, so its calls are not made.
        if turn < spec["max_iterations"]:
            branches = (_call_tool(journal, tool_key(turn, n), refs, call) for n, call in enumerate(calls, 1))
            transcript.add_turn(answer, await together(branches))
    raise SoitError(
        Code.MAX_ITERATIONS,
        f"The agent had no answer after {spec['max_iterations']} model calls. "
        "Raise its max_iterations, or ask for less.",
    )


async def _ask_model(journal: Journal, spec: dict[str, Any], transcript: Transcript, turn: int) -> Any:
    request: dict[str, Any] = {"messages": list(transcript.messages)}
    if offered := journal.pinned["tools"]:
        request["tools"] = [
            {
                "type": "function",
                "function": {part: tool[part] for part in ("name", "description", "parameters")},
            }
            for tool in offered
        ]
    # The version, the run's input and the earlier steps already hold the messages.
    record = {"messages": len(transcript.messages), "tools": [tool["ref"] for tool in offered]}
    call = ports.Call(
        model_key(turn), StepType.MODEL, f"model:{spec['model']}", request, models.resolve, record
    )
    outcome = await ports.call(journal, call)
    if outcome.error is not None:
        raise outcome.error
    answer = outcome.result
    # A call that was cut short may still parse, with arguments missing.
    if (why := _CUT_SHORT.get(answer["finish_reason"])) and (
        answer["tool_calls"] or not answer["text"].strip()
    ):
        raise SoitError(
            Code.PROVIDER_ERROR, f"The model stopped before it had an answer or a whole call: {why}"
        )
    return answer


async def _call_tool(journal: Journal, key: str, refs: Mapping[str, str], call: dict[str, Any]) -> Outcome:
    # A name that was not offered is on no allowlist, so the gate refuses it, on the record.
    ref = refs.get(call["name"], f"tool:unknown:{call['name'][:64]}")
    return await ports.call(journal, ports.Call(key, StepType.TOOL, ref, arguments_of(call), tools.resolve))
