"""Tracks which processes are running. Each writes a heartbeat three times per lease duration."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.conf import settings
from django.db import Error, connection
from django.db.models.functions import Now

from apps.core.crypto import keyring
from apps.core.db import leases, outages
from apps.observe.models import Process

logger = logging.getLogger(__name__)

_DELETE_AFTER = timedelta(days=1)
_SHUTDOWN_SECONDS = 2


def alive() -> list[Process]:
    return list(Process.objects.filter(seen_at__gt=Now() - 2 * leases.duration()).order_by("id"))


def absent() -> list[str]:
    """Returns the background roles, `worker` and `clock`, that no live process has."""
    present = {role for process in alive() for role in process.roles.split()}
    return [role for role in ("worker", "clock") if role not in present]


def with_another_vault() -> list[Process]:
    return [process for process in alive() if process.vault != _vault_path()]


def _vault_path() -> str:
    """Returns this process's path in Vault. It omits the address, since one Vault may have several."""
    given = settings.SOIT_VAULT
    return "{namespace}/{mount}/{prefix}".format(**given) if given else ""


@contextmanager
def reported(roles: str, is_working: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Writes this process's heartbeat from a background thread while the block runs."""
    own = Process(
        roles=roles,
        host=socket.gethostname(),
        version=settings.SOIT_VERSION,
        keys=keyring.fingerprints(),
        vault=_vault_path(),
    )
    stop = threading.Event()

    def report() -> None:
        _try(Process.objects.filter(seen_at__lt=Now() - _DELETE_AFTER).delete)
        while not stop.is_set():
            if is_working():
                own.seen_at = Now()
                _try(own.save)
            stop.wait(leases.duration().total_seconds() / 3)
        _try(Process.objects.filter(id=own.id).delete)

    thread = threading.Thread(target=report, name="presence", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_SHUTDOWN_SECONDS)


def _try(write: Callable[[], object]) -> None:
    try:
        write()
    except Error as error:
        if not outages.seconds_down():
            logger.warning("This process cannot report itself: %s", error)
    finally:
        connection.close()
