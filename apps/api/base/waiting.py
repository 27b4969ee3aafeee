"""The answers of routes that take `?wait=`. A wait holds no thread, and ends when its client leaves."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from typing import Any

from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.response import Response

from apps.api.serializers.runs import RunSerializer, StartedRunSerializer
from apps.core import loop
from apps.core.http.deferred import Deferred, before_answering, hung_up
from apps.ledger.access.runs import find_run
from apps.ledger.actions import hang_ups, options
from apps.ledger.actions.hang_ups import ClientRequest
from apps.ledger.actions.wait import wait_until_ended_or_blocked
from apps.ledger.models import Run
from apps.observe.runs.details import show_run
from apps.tenancy.actors import Actor
from apps.tenancy.identity import require_still

# Shared, because creating a serializer copies all of its fields, which is slow.
_STARTED = StartedRunSerializer()


def after_waiting(
    actor: Actor, wait: Callable[[], Coroutine[Any, Any, None]], answer: Callable[[Actor], HttpResponse]
) -> HttpResponse:
    """Waits, and then answers, if the actor's credential is still valid."""

    def then(waited: asyncio.Task[None]) -> HttpResponse:
        waited.result()
        return answer(require_still(actor))

    return Deferred(wait, then)


def after_run(
    actor: Actor,
    run: Run,
    seconds: float,
    answer: Callable[[Run], Response],
    wait: Callable[[str, float], Coroutine[Any, Any, None]] = wait_until_ended_or_blocked,
) -> HttpResponse:
    """Answers with the run as it stands once it has ended or needs a person, or after `seconds`."""

    def with_the_latest(latest: Run) -> Response:
        latest.is_repeat = run.is_repeat
        return answer(latest)

    if seconds and not run.has_ended:
        return after_waiting(
            actor, partial(wait, run.id, seconds), lambda actor: with_the_latest(find_run(actor, run.id))
        )
    if run.is_fresh:
        return answer(run)
    return with_the_latest(Run.objects.select_related("version", "thread").get(id=run.id))


def started(actor: Actor, request: Request, start: Callable[[], Run], seconds: float) -> HttpResponse:
    """Starts a run and answers with it. The repeat of a request whose client hung up gets that one's run."""

    def answer(run: Run) -> Response:
        return Response(_STARTED.to_representation(show_run(actor, run)), status=202)

    if options.idempotency_key_in(request.headers):
        return after_run(actor, start(), seconds, answer)
    query = {name: value for name, value in request.query_params.items() if name != "wait"}
    content = [
        actor.key_line,
        query,
        *map(request.headers.get, ("X-Soit-Thread", "X-Soit-Tags")),
        request.data,
    ]
    client = ClientRequest(actor, request.path[:254], content, hung_up(request))
    here, until_answered = client.unrecorded_hang_ups(), before_answering(request)
    # The client may leave at any moment, also while the request passes between a thread and the event loop.
    until_answered.enter_context(client.watched())
    may_repeat = loop.run(client.announce()) or bool(here)
    serve = partial(
        _serve, client, until_answered, start=start, seconds=seconds, answer=answer, may_repeat=may_repeat
    )

    async def wait_for_hang_ups() -> None:
        await hang_ups.wait_for_hang_ups(here)
        await client.wait_for_other_processes()

    return after_waiting(actor, wait_for_hang_ups, lambda _: serve()) if may_repeat else serve()


def _serve(
    client: ClientRequest,
    until_answered: AsyncExitStack,
    *,
    start: Callable[[], Run],
    seconds: float,
    answer: Callable[[Run], Response],
    may_repeat: bool,
) -> HttpResponse:
    def watching(_: object = None) -> AbstractAsyncContextManager[None]:
        return client.recording_a_hang_up(partial(client.record, run.id))

    async def wait(run_id: str, seconds: float) -> None:
        async with watching():
            await wait_until_ended_or_blocked(run_id, seconds)

    def answer_if_heard(run: Run) -> Response:
        response = answer(run)
        client.note_answer(run)
        return response

    run = _start_or_find(client, start, may_repeat=may_repeat)
    until_answered.push_async_callback(client.record_any_hang_up, partial(client.record, run.id))
    response = after_run(client.actor, run, seconds, answer_if_heard, wait)
    if isinstance(response, Deferred):
        response.while_answering = watching
    return response


def _start_or_find(client: ClientRequest, start: Callable[[], Run], *, may_repeat: bool) -> Run:
    client.require_client()
    if not may_repeat or (earlier := client.repeated_run()) is None:
        run = start()
    else:
        run = find_run(client.actor, earlier.id)
        run.is_repeat = True
    client.record(run.id)
    return run


def shown_run(actor: Actor, run: Run, seconds: float) -> HttpResponse:
    return after_run(actor, run, seconds, lambda run: Response(RunSerializer(show_run(actor, run)).data))
