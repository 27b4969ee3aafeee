"""Batches the requests that are ready together. It never delays one to fill a batch."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_BATCH_SIZE = 64
#: The next batch starts after this long, even if the current batch has not finished.
MAX_WAIT_SECONDS = 0.05

_tasks: set[asyncio.Task[None]] = set()


@dataclass
class _Request(Generic[Item, Result]):
    item: Item
    result: asyncio.Future[Result]
    context: contextvars.Context


class Batcher(Generic[Item, Result]):
    """Batches items on the event loop. An item never joins a batch that has already started.

    `work` returns a result for each item, and runs in the first item's context. If it raises, all fail.
    """

    def __init__(self, work: Callable[[list[Item]], Awaitable[list[Result]]]) -> None:
        self._work = work
        self._lanes: dict[Hashable, _Lane[Item, Result]] = {}

    def __call__(self, item: Item, lane: Hashable = None) -> asyncio.Future[Result]:
        """Queues an item, to be batched with others of its `lane`.

        Cancelling the future does not withdraw it.
        """
        loop = asyncio.get_running_loop()
        if (found := self._lanes.get(key := (loop, lane))) is None:
            found = self._lanes[key] = _Lane(self._work, lambda: self._lanes.pop(key))
            loop.call_soon(found.start_next)
        found.waiting.append(request := _Request(item, loop.create_future(), contextvars.copy_context()))
        return request.result


class _Lane(Generic[Item, Result]):
    def __init__(
        self, work: Callable[[list[Item]], Awaitable[list[Result]]], close: Callable[[], Any]
    ) -> None:
        self.waiting: list[_Request[Item, Result]] = []
        self._work, self._close = work, close
        self._timer: asyncio.TimerHandle | None = None

    def start_next(self) -> None:
        self._timer = None
        batch, self.waiting = self.waiting[:MAX_BATCH_SIZE], self.waiting[MAX_BATCH_SIZE:]
        if not batch:
            self._close()
            return
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(MAX_WAIT_SECONDS, self.start_next)
        _tasks.add(task := loop.create_task(self._run_batch(batch, self._timer), context=batch[0].context))
        task.add_done_callback(_tasks.discard)

    async def _run_batch(self, batch: list[_Request[Item, Result]], timer: asyncio.TimerHandle) -> None:
        try:
            results = await self._work([request.item for request in batch])
        except Exception as error:
            for request in (request for request in batch if not request.result.done()):
                request.result.set_exception(error)
        else:
            for request, result in zip(batch, results, strict=True):
                if not request.result.done():
                    request.result.set_result(result)
        if self._timer is timer:
            timer.cancel()
            self.start_next()
