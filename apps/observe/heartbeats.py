"""Which processes are running. Each says so three times a lease."""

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

_FORGOTTEN = timedelta(days=1)
_FAREWELL_SECONDS = 2


def alive() -> list[Process]:
    return list(Process.objects.filter(seen_at__gt=Now() - 2 * leases.duration()).order_by("id"))


def absent() -> list[str]:
    """Of the roles that work in the background."""
    present = {role for process in alive() for role in process.roles.split()}
    return [role for role in ("worker", "clock") if role not in present]


def with_another_vault() -> list[Process]:
    return [process for process in alive() if process.vault != _place_in_vault()]


def _place_in_vault() -> str:
    """Without its address, since one Vault may have several."""
    given = settings.SOIT_VAULT
    return "{namespace}/{mount}/{prefix}".format(**given) if given else ""


@contextmanager
def reported(roles: str, is_working: Callable[[], bool] = lambda: True) -> Iterator[None]:
    own = Process(
        roles=roles,
        host=socket.gethostname(),
        version=settings.SOIT_VERSION,
        keys=keyring.fingerprints(),
        vault=_place_in_vault(),
    )
    stop = threading.Event()

    def report() -> None:
        _try(Process.objects.filter(seen_at__lt=Now() - _FORGOTTEN).delete)
        while not stop.is_set():
            if is_working():
                own.seen_at = Now()
                _try(own.save)
            stop.wait(leases.duration().total_seconds() / 3)
        _try(Process.objects.filter(id=own.id).delete)

    (thread := threading.Thread(target=report, name="presence", daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_FAREWELL_SECONDS)


def _try(write: Callable[[], object]) -> None:
    try:
        write()
    except Error as error:
        if not outages.seconds_down():
            logger.warning("This process cannot report itself: %s", error)
    finally:
        connection.close()
