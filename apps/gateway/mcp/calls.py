"""Handles `tools/call`. A tool's failure is a result, not a JSON-RPC error, so that the model sees it."""

from functools import partial

from apps import ports
from apps.core.data.documents import is_small
from apps.core.errors import Code, SoitError
from apps.core.ids import is_id
from apps.core.loop import from_snapshots, in_database, in_turn
from apps.gateway.exchanges import RUN_ID, Exchange
from apps.gateway.mcp import agent_calls, offers, results
from apps.gateway.mcp.rpc import RpcError
from apps.ledger.access.runs import find_run
from apps.ledger.actions import options
from apps.ledger.models import StepType, Subject
from apps.llm.response_fields import object_of, text_of
from apps.tenancy.actors import Actor
from apps.tools import questions, targets
from apps.tools.mcp import sdk
from apps.tools.mcp.transport import ELICIT, INVALID_PARAMS, Message


async def make(
    exchange: Exchange, actor: Actor, server: str, params: Message, *, is_modern: bool, may_ask: bool
) -> Message:
    name, arguments = params.get("name"), params.get("arguments")
    if not (isinstance(name, str) and isinstance(arguments, dict | None)):
        raise RpcError(INVALID_PARAMS, "Give the tool's `name`, and its `arguments` as an object.")
    if (offer := await from_snapshots(offers.find, actor, server, name)) is None:
        raise RpcError(INVALID_PARAMS, f"There is no tool {name[:100]!r}. List the tools again.")
    if is_modern:
        schema = offer.definition["inputSchema"]
        RpcError.raise_for(
            sdk.headers().validate_mcp_param_headers(schema, arguments or {}, exchange.headers)
        )
    if may_ask and "requestState" in params:
        await in_turn(_pass_on_answers, actor, params)
    try:
        done = await _call(exchange, actor, offer, arguments or {})
    except SoitError as error:
        asking = (
            await in_database(_asking, actor, error)
            if may_ask and error.code is Code.INPUT_REQUIRED
            else None
        )
        return _of_run(exchange, error.details.get("run_id"), asking or results.of_error(error))
    shown = partial(results.of_outcome, done.run, done.outcome, ref=offer.source.ref, is_modern=is_modern)
    # Only a result that refers to files needs the database.
    return _of_run(
        exchange, done.run_id, await (from_snapshots if is_small(done.outcome.stored) else in_database)(shown)
    )


async def _call(
    exchange: Exchange, actor: Actor, offer: offers.Offer, arguments: Message
) -> ports.DirectResult:
    labels = options.labels_in(exchange.headers, {"end_user": "", "metadata": {}})
    if isinstance(offer.source, Subject):
        return await agent_calls.make(exchange, actor, offer.source, arguments, labels)
    ref = offer.source.ref
    call = ports.Call(
        ports.STEP_KEY, StepType.TOOL, ref, arguments, targets.resolve, hung_up=exchange.is_gone
    )
    async with exchange.watching():
        return await ports.call_directly(actor, call, labels)


def _of_run(exchange: Exchange, run_id: str | None, result: Message) -> Message:
    if run_id is None:
        return result
    exchange.reply_headers[RUN_ID] = run_id
    return {**result, "_meta": {**result.get("_meta", {}), "soit/run_id": run_id}}


def _asking(actor: Actor, error: SoitError) -> Message | None:
    run = find_run(actor, error.details["run_id"])
    for asked in questions.asked_in(actor, run):
        requests = {
            key: {
                "method": ELICIT,
                "params": {
                    "mode": "form",
                    "message": ask["message"],
                    "requestedSchema": {"properties": {}, **ask["schema"]},
                },
            }
            for key, ask in asked.asks.items()
        }
        return {
            "resultType": "input_required",
            "inputRequests": requests,
            "requestState": f"{run.id} {asked.question.id}",
        }
    return None


def _pass_on_answers(actor: Actor, params: Message) -> None:
    """Answers the question that `requestState` names.

    The state grants nothing: permission is checked as usual.
    """
    run_id, _, question_id = text_of(params["requestState"]).partition(" ")
    if not (is_id(run_id) and is_id(question_id)):
        raise RpcError(INVALID_PARAMS, "Send `requestState` back as it came.")
    responses = object_of(params.get("inputResponses"))
    try:
        asked = questions.find(actor, find_run(actor, run_id), question_id)
        if not asked.asks.keys() <= responses.keys():
            return
        given = {key: object_of(responses[key]) for key in asked.asks}
        contents = {key: one.get("content", {}) for key, one in given.items()}
        is_accepted = all(one.get("action") == "accept" for one in given.values())
        answer = next(iter(contents.values())) if len(contents) == 1 else contents
        questions.answer(actor, asked, answer if is_accepted else None)
    except SoitError as error:
        # A conflict means that the question was answered meanwhile, so only the result is left to collect.
        if error.code is not Code.CONFLICT:
            raise RpcError(INVALID_PARAMS, error.message) from None
