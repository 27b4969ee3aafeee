"""The entry points under /v1 that call a model."""

from dataclasses import replace
from typing import Any

from apps import ports
from apps.core.db import outages
from apps.core.errors import Code, Invalid, SoitError
from apps.core.loop import in_database, offload_if_large
from apps.gateway.exchanges import RUN_ID, Exchange
from apps.gateway.v1 import model_requests, provider_ids, stored_responses
from apps.gateway.v1.delivery import Delivery
from apps.gateway.v1.model_requests import ModelRequest
from apps.gateway.v1.streams import Stream, stream_for
from apps.llm.client_calls import CLIENT_CALLS
from apps.llm.models import Model
from apps.llm.protocols import RESPONSES, Protocol
from apps.llm.response_fields import object_of
from apps.llm.targets import embeddings
from apps.llm.targets.routes import COMPACT, COUNT_TOKENS, INPUT_TOKENS
from apps.tenancy.actors import Actor
from apps.tenancy.identity import ended


async def converse(protocol: Protocol, exchange: Exchange, actor: Actor) -> None:
    request = await model_requests.read(exchange, actor, protocol.name, Model.Kind.CHAT)
    await _converse(protocol, exchange, actor, request)


async def respond(exchange: Exchange, actor: Actor) -> None:
    await _converse(RESPONSES, exchange, actor, await _with_history(exchange, actor, RESPONSES.name))


async def compact(exchange: Exchange, actor: Actor) -> None:
    request = await _with_history(exchange, actor, COMPACT)
    request = await model_requests.as_turn(request, RESPONSES, actor, is_quick=exchange.is_quick)
    done = await _call(exchange, actor, request)
    await _keep_ids(actor, request, done, done.outcome.result, is_stored=False)
    await exchange.answer(done.outcome.result)


async def count_input_tokens(exchange: Exchange, actor: Actor) -> None:
    request = await _with_history(exchange, actor, INPUT_TOKENS)
    await exchange.answer((await _call(exchange, actor, request)).outcome.result)


async def _with_history(exchange: Exchange, actor: Actor, protocol: str) -> ModelRequest:
    """Reads a Responses API request, and fills in the stored responses that it refers to."""
    request = await model_requests.read(exchange, actor, protocol, Model.Kind.CHAT)
    if not stored_responses.refers_to_any(request.call.arguments):
        return request
    exchange.is_quick = False
    arguments, run_id = await in_database(stored_responses.filled_in, actor, request.call.arguments)
    return replace(request.with_arguments(arguments), continued_run_id=run_id)


async def count_tokens(exchange: Exchange, actor: Actor) -> None:
    request = await model_requests.read(exchange, actor, COUNT_TOKENS, Model.Kind.CHAT)
    await exchange.answer((await _call(exchange, actor, request)).outcome.result)


async def embed(exchange: Exchange, actor: Actor) -> None:
    request = await model_requests.read(exchange, actor, "embeddings", Model.Kind.EMBEDDING)
    result = (await _call(exchange, actor, request)).outcome.result
    await exchange.answer_with(await offload_if_large(result, embeddings.as_json, result))


async def draw(exchange: Exchange, actor: Actor) -> None:
    request = await model_requests.read(exchange, actor, "images", Model.Kind.IMAGE)
    if request.streams:
        raise Invalid({"stream": "Images are not streamed. Leave it out."})
    # An SDK that tried again by itself would pay for the image twice.
    exchange.reply_headers["X-Should-Retry"] = "false"
    async with exchange.watching():
        done = await _call(
            exchange, actor, replace(request, call=replace(request.call, hung_up=exchange.is_gone))
        )
    if "data" not in object_of(done.outcome.result):
        message = (
            "A person confirmed that these images were made, and they are lost. The next call makes new ones."
        )
        raise SoitError(Code.CONFLICT, message)
    await exchange.answer(done.outcome.result)


async def _converse(protocol: Protocol, exchange: Exchange, actor: Actor, request: ModelRequest) -> None:
    request = await model_requests.as_turn(request, protocol, actor, is_quick=exchange.is_quick)

    delivery = Delivery(exchange, actor, protocol, request)

    async def make(stream: Stream | None) -> tuple[Any, Any]:
        """Returns the model's answer, and the answer for the client."""
        call = replace(request.call, listener=stream, find_open=delivery.find_held)
        done = await _call(exchange, actor, replace(request, call=call))
        answer = delivered = done.outcome.result
        if uses := await offload_if_large(answer, CLIENT_CALLS[protocol].made_in, answer):
            if stream is not None:
                await stream.catch_up(answer)
            delivered = await delivery.deliver(done, uses)
        is_stored = protocol is RESPONSES and request.call.arguments.get("store") is not False
        await _keep_ids(actor, request, done, delivered, is_stored=is_stored)
        return answer, delivered

    if not request.streams:
        return await exchange.answer((await make(None))[1])
    stream = stream_for(protocol, exchange, request.call.arguments)
    try:
        async with exchange.watching(actor):
            answer, delivered = await make(stream)
        if exchange.has_lost_access:
            raise ended()
    except (SoitError, *outages.ERRORS) as cause:
        error = (
            ended()
            if exchange.has_lost_access
            else cause
            if isinstance(cause, SoitError)
            else outages.unavailable()
        )
        if not (exchange.has_begun or stream.takes_as_event(error)):
            raise error from None
        return await stream.fail(error)
    return await stream.finish(answer, delivered)


async def _call(exchange: Exchange, actor: Actor, request: ModelRequest) -> ports.DirectResult:
    done = await ports.call_directly(actor, request.call, request.labels)
    exchange.reply_headers[RUN_ID] = done.run_id
    if (error := done.outcome.error) is not None:
        if request.call.receipt and request.call.receipt.ended_attempts > 1:
            # SOIT has tried again, and each of an SDK's own retries would repeat all of that.
            exchange.reply_headers["X-Should-Retry"] = "false"
        raise SoitError(error.code, error.message, {**error.details, "run_id": done.run_id})
    return done


async def _keep_ids(
    actor: Actor, request: ModelRequest, done: ports.DirectResult, delivered: Any, *, is_stored: bool
) -> None:
    names = provider_ids.made_in(request.call.arguments, delivered)
    if names and not (done.replayed and await in_database(stored_responses.has_ids, done.run_id)):
        is_changed = delivered is not done.outcome.result
        await stored_responses.keep(
            actor, done.run_id, delivered, names, is_stored=is_stored, is_changed=is_changed
        )
