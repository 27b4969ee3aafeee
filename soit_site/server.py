"""The web process. Without Redis it is also the worker and the clock."""

import asyncio
import gc
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType

import uvicorn
from django.conf import settings

from apps.core import loop
from apps.ledger.worker import lease
from apps.observe import heartbeats
from apps.ops import clock
from soit_site import connections, worker
from soit_site.asgi import application
from soit_site.shutdown import CUT_SECONDS, exit_when_overdue

#: A busy process still serves for this long after it is told to stop, while load balancers take it out.
LAME_DUCK_SECONDS = 5


class Server(uvicorn.Server):
    def __init__(self) -> None:
        config = uvicorn.Config(
            application,
            http=connections.Connection,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            # Our middleware reads the proxy headers, according to SOIT_TRUSTED_PROXIES.
            proxy_headers=False,
            timeout_keep_alive=settings.SOIT_KEEP_ALIVE_SECONDS,
            ws_max_size=4096,
        )
        super().__init__(config)
        #: The worker and the clock, if they run here.
        self._embedded = ExitStack()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit and sig == signal.SIGINT:
            # A second Ctrl-C. The ledger is built to survive this.
            os._exit(130)
        # A second signal may interrupt this handler, and the event's lock cannot be taken twice.
        was_asked, self.should_exit = self.should_exit, True
        if not was_asked:
            loop.stopping.set()

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(connections.SWEEP_SECONDS)
            connections.sweep(self.server_state.connections)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Lets the requests in flight finish. At the deadline, each call ends itself with a proper error."""
        loop.stopping.set()
        seconds = settings.SOIT_SHUTDOWN_SECONDS
        self.config.timeout_lame_duck = min(LAME_DUCK_SECONDS, seconds) if self.server_state.tasks else 0
        # Any other request is canceled, and so answered with an error, just before the process exits.
        self.config.timeout_graceful_shutdown = seconds - self.config.timeout_lame_duck + CUT_SECONDS - 1
        asyncio.get_running_loop().call_later(seconds, loop.waits_end.set)
        await asyncio.gather(super().shutdown(sockets), self._stop_embedded())

    async def _stop_embedded(self) -> None:
        if not settings.SOIT_REDIS_URL:
            # In a thread: the worker's runs need this event loop while they settle.
            await asyncio.to_thread(self._embedded.close)
            loop.waits_end.set()

    async def run_on(self, listener: socket.socket, on_ready: Callable[[], None]) -> None:
        background = ExitStack()
        background.enter_context(
            heartbeats.reported("web" if settings.SOIT_REDIS_URL else "web worker clock")
        )
        if not settings.SOIT_REDIS_URL:
            background.push(self._embedded)
            self._embedded.enter_context(worker.embedded())
            ticking = threading.Thread(target=clock.run, args=[loop.stopping], name="clock", daemon=True)
            ticking.start()
            self._embedded.callback(ticking.join)
        sweeping = asyncio.create_task(self._keep_sweeping())
        try:
            on_ready()
            await self.serve([listener])
        finally:
            sweeping.cancel()
            loop.stopping.set()
            await asyncio.to_thread(background.close)
            # A direct call settles even if it has outlasted its request.
            await lease.until_no_leases()


def serve(listener: socket.socket, on_ready: Callable[[], None]) -> None:
    server = Server()
    exit_when_overdue()
    # A collection stops every request, so each is kept short, and skips all that has been loaded by now.
    gc.freeze()
    gc.set_threshold(3_000, 3, 400)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
        loop.adopt(runner.get_loop())
        runner.run(server.run_on(listener, on_ready))
