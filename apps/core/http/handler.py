"""Serves a request with Django. It holds a thread only while middleware and view are at work."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from contextvars import Context, copy_context
from functools import partial
from io import BytesIO
from typing import IO, Any

from django.core.exceptions import RequestAborted
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.exception import response_for_exception
from django.db import close_old_connections, connection
from django.http import HttpRequest, HttpResponseBase

from apps.core.crypto.scratch import scratch_file
from apps.core.http import load, precedence
from apps.core.http.asgi import cancel_when, note_disconnect
from apps.core.http.deferred import BEFORE_ANSWERING, HUNG_UP, Deferred

MAX_THREADS = 64

_threads = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="request")
#: Liveness must not fail because every other thread is waiting for the database.
_liveness_thread = ThreadPoolExecutor(1, thread_name_prefix="liveness")


class Handler(ASGIHandler):
    """Django's own handler starts a thread for each request, and keeps it until the response has ended."""

    def load_middleware(self, is_async: bool = False) -> None:
        super().load_middleware(is_async=False)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            body = await self.read_body(receive)
        except RequestAborted:
            return
        gone = scope[HUNG_UP] = asyncio.Event()
        watcher = asyncio.create_task(note_disconnect(receive, gone))
        request, response = self.create_request(scope, body)
        try:
            if request is not None:
                async with AsyncExitStack() as scope[BEFORE_ANSWERING]:
                    response = await self._respond(request, gone)
            if response is not None:
                with closing(response):
                    await self._send(response, send, gone)
        finally:
            watcher.cancel()
            if request is not None:
                request.close()
            body.close()

    async def read_body(self, receive: Any) -> IO[bytes]:
        """Django's own writes a large body to the disk unencrypted."""
        message = await receive()
        body: IO[bytes] = scratch_file() if message.get("more_body") else BytesIO()
        try:
            while message["type"] != "http.disconnect":
                body.write(message.get("body", b""))
                if not message.get("more_body"):
                    body.seek(0)
                    return body
                message = await receive()
            raise RequestAborted
        except BaseException:
            body.close()
            raise

    async def _respond(self, request: HttpRequest, gone: asyncio.Event) -> HttpResponseBase | None:
        async with load.own_thread(may_refuse=True):
            if gone.is_set():
                return None
            threads = _liveness_thread if request.path == "/health/live" else _threads
            response = await _in_a_thread(threads, partial(self.get_response, request), copy_context())
        while isinstance(deferred := response, Deferred):
            task = asyncio.create_task(deferred.work(), context=deferred.context.copy())
            await (asyncio.wait([task]) if deferred.outlasts_client else cancel_when(gone, task))
            if task.cancelled():
                return None
            finish = partial(_finish, request, deferred, task)
            async with deferred.while_answering(task), load.another_turn(), load.own_thread(may_refuse=False):
                response = await _in_a_thread(_threads, finish, deferred.context)
        return response

    async def _send(self, response: HttpResponseBase, send: Any, gone: asyncio.Event) -> None:
        if not response.streaming:
            return await self.send_response(response, send)
        response.block_size = self.chunk_size  # type: ignore[attr-defined]
        await cancel_when(gone, sending := asyncio.create_task(self.send_response(response, send)))
        return None if sending.cancelled() else sending.result()


async def _in_a_thread(
    threads: ThreadPoolExecutor, make: Callable[[], HttpResponseBase], context: Context
) -> HttpResponseBase:
    def work() -> HttpResponseBase:
        try:
            with connection.execute_wrapper(precedence.give_way_before_a_query):
                return make()
        finally:
            close_old_connections()

    return await asyncio.get_running_loop().run_in_executor(threads, context.run, work)


def _finish(request: HttpRequest, deferred: Deferred[Any], task: asyncio.Task[Any]) -> HttpResponseBase:
    try:
        response = deferred.then(task)
    except Exception as error:
        response = response_for_exception(request, error)
    deferred.pass_on_headers(response)
    return response
