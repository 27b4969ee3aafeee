"""Sets up a new instance with the demo's sample history, in a child process that ends before serving begins.

The child's clock is set back, so that the history has a past. The server's own never is.
"""

import asyncio
import logging
import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from multiprocessing.connection import Connection

from django.conf import settings
from django.db import connection

from apps.core import loop
from apps.demo import history
from apps.demo.past import PastClock
from apps.ledger.worker import backlog, runner
from apps.ops import schema
from apps.tenancy.models import Tenant

logger = logging.getLogger(__name__)


def add_if_new(on_password: Callable[[str], None]) -> None:
    """Call it before this process uses the database. `on_password` gets the first admin's, if generated."""
    if settings.SOIT_REDIS_URL:
        logger.warning("The sample history is left out, since it cannot be made beside separate workers.")
        return
    processes = multiprocessing.get_context("fork")
    ours, theirs = processes.Pipe(duplex=False)
    child = processes.Process(target=_set_up, args=[theirs], daemon=True)
    with theirs:
        child.start()
    with ours, suppress(EOFError):
        on_password(ours.recv())
    child.join()


def _set_up(passwords: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        # Only a database that has never had a tenant gets a past, so no real record is among the sample's.
        if Tenant._meta.db_table not in connection.introspection.table_names() or not Tenant.objects.exists():
            from soit_site.asgi import application

            (clock := PastClock(timedelta(days=history.DAYS))).take_over()
            if password := schema.migrate():
                passwords.send(password)
            history.make(clock, application, _work)
    except Exception:
        logger.exception("The sample history is incomplete")
    finally:
        connection.close()
        # Its threads would keep it alive.
        os._exit(0)


def _work() -> None:
    """Does a worker's job until no run is due."""

    async def advance_all() -> None:
        running: set[asyncio.Task[None]] = set()
        while True:
            while journals := await loop.in_database(backlog.take_next, is_abandoned=False):
                running |= {asyncio.create_task(runner.advance(journal)) for journal in journals}
            if not running:
                return
            # A run may wait for a child that it has just queued.
            done, running = await asyncio.wait(running, timeout=0.2, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()

    loop.run(advance_all())
