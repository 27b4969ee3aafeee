"""Does one piece of work for all who want it at the same time. Nobody waits for company."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST = 64
#: Work that takes longer no longer holds up the next.
PATIENCE_SECONDS = 0.05

_tasks: set[asyncio.Task[None]] = set()


@dataclass
class _Wish(Generic[Item, Result]):
    item: Item
    result: asyncio.Future[Result]
    context: contextvars.Context


class Batcher(Generic[Item, Result]):
    """The work for an item begins only after that was handed in. For use on the event loop.

    `work` gives a result for each item, and runs in the context of the first. What it raises, all get.
    """

    def __init__(self, work: Callable[[list[Item]], Awaitable[list[Result]]]) -> None:
        self._work = work
        self._lanes: dict[Hashable, _Lane[Item, Result]] = {}

    def __call__(self, item: Item, lane: Hashable = None) -> asyncio.Future[Result]:
        """Only items of one `lane` go together. Cancelling the future does not withdraw the item."""
        loop = asyncio.get_running_loop()
        if (found := self._lanes.get(key := (loop, lane))) is None:
            found = self._lanes[key] = _Lane(self._work, lambda: self._lanes.pop(key))
            loop.call_soon(found.start_next)
        found.waiting.append(wish := _Wish(item, loop.create_future(), contextvars.copy_context()))
        return wish.result


class _Lane(Generic[Item, Result]):
    def __init__(
        self, work: Callable[[list[Item]], Awaitable[list[Result]]], close: Callable[[], Any]
    ) -> None:
        self.waiting: list[_Wish[Item, Result]] = []
        self._work, self._close = work, close
        self._timer: asyncio.TimerHandle | None = None

    def start_next(self) -> None:
        self._timer = None
        batch, self.waiting = self.waiting[:MOST], self.waiting[MOST:]
        if not batch:
            self._close()
            return
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(PATIENCE_SECONDS, self.start_next)
        _tasks.add(task := loop.create_task(self._do(batch, self._timer), context=batch[0].context))
        task.add_done_callback(_tasks.discard)

    async def _do(self, batch: list[_Wish[Item, Result]], timer: asyncio.TimerHandle) -> None:
        try:
            results = await self._work([wish.item for wish in batch])
        except Exception as error:
            for wish in (wish for wish in batch if not wish.result.done()):
                wish.result.set_exception(error)
        else:
            for wish, result in zip(batch, results, strict=True):
                if not wish.result.done():
                    wish.result.set_result(result)
        if self._timer is timer:
            timer.cancel()
            self.start_next()
