"""Serves AG-UI requests. The stream only watches a worker's run, so a dropped connection changes nothing."""

from collections.abc import Iterable
from contextlib import aclosing

from apps.agents.definitions import AGENTS
from apps.core import loop
from apps.core.data.text import storable
from apps.core.db import outages
from apps.core.drf.serializers import validated
from apps.core.errors import Code, Invalid, SoitError
from apps.core.loop import in_database, in_turn
from apps.gateway import waits
from apps.gateway.ag_ui import inputs, run_control
from apps.gateway.ag_ui.events import Event, EventTranslator
from apps.gateway.exchanges import RUN_ID, Exchange
from apps.ledger.actions import options
from apps.ledger.models import Run
from apps.ledger.statuses import CUT_SHORT, ENDED, WAITING_FOR_A_PERSON
from apps.llm.response_fields import object_of, text_of
from apps.observe.runs import streams
from apps.tenancy.actors import Actor

_STOPPING = "The server is stopping. The run {} goes on: send the same input again."


async def is_plain(exchange: Exchange) -> bool:
    """Whether the body is a plain `agent` and `input`, which the REST API answers instead of AG-UI."""
    try:
        return not object_of(await exchange.json()).keys() & {"threadId", "runId", "messages"}
    except Invalid:
        return True


async def serve(exchange: Exchange, actor: Actor) -> None:
    body = await exchange.json_object()
    given, props = await in_turn(inputs.read, body), object_of(body.get("forwardedProps"))
    if not (name := exchange.request.GET.get("agent") or storable(text_of(props.get("agent")))):
        raise Invalid({"agent": "Name the agent in ?agent= or in forwardedProps.agent."})
    values = validated(
        options.LabelledSerializer,
        {one: props[one] for one in ("end_user", "metadata", "tags") if one in props},
    )
    labels = options.labels_in(exchange.headers, values)
    run, skip_count = await in_database(
        lambda: run_control.run_for(actor, AGENTS.find(actor, name), given, labels)
    )
    exchange.reply_headers[RUN_ID] = run.id
    translator = EventTranslator(run, given, skip_count)
    await exchange.write(translator.started())
    try:
        last = await exchange.until_gone(_follow(exchange, actor, run.id, translator)) or ()
    except SoitError as error:
        last = translator.failed(error.as_json())
    except outages.ERRORS:
        last = translator.failed(outages.unavailable().as_json())
    async with exchange.ending():
        for event in last:
            await exchange.write(event)


async def _follow(
    exchange: Exchange, actor: Actor, run_id: str, translator: EventTranslator
) -> Iterable[Event]:
    """Returns the events that end the stream."""
    seen = 0
    async with aclosing(streams.watch(actor, run_id, 0, until=loop.waits_end)) as events:
        async for event in events:
            kind, translated = event["type"] if event else "", list[Event]()
            if event and kind == "text.delta":
                if not translator.knows(event["step_id"]):
                    await in_database(translator.look_up, event["step_id"])
                translated += translator.of_text(event)
            elif event and kind == "error":
                return translator.failed(event)
            elif event and "step" in event:
                translated += await in_database(translator.of_step, event)
            elif event and event["status"] in ENDED:
                return translator.ended(event)
            for one in translated:
                await exchange.write(one)
            seen = event.get("id", seen) if event else seen
            may_wait = event is None or ("step" not in event and event.get("status") in WAITING_FOR_A_PERSON)
            if may_wait and (found := await in_database(_waits_after, actor, run_id, seen)):
                return translator.waiting(found)
    return translator.failed(
        SoitError(Code.SERVICE_UNAVAILABLE, _STOPPING.format(run_id), {"run_id": run_id}).as_json()
    )


def _waits_after(actor: Actor, run_id: str, seen: int) -> list[waits.Wait]:
    run = Run.objects.get(id=run_id)
    return (
        [] if run.event_count > seen or run.has_ended or run.halt in CUT_SHORT else waits.waits_of(actor, run)
    )
