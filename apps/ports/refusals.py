import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from apps.core import outages
from apps.core.errors import Code, SoitError

logger = logging.getLogger(__name__)


class Refusal(Exception):
    def __init__(
        self, gate: str, error: SoitError, revision: int | None, findings: Sequence[dict[str, Any]] = ()
    ) -> None:
        self.gate = gate
        self.error = error
        self.revision = revision
        self.findings = findings


@contextmanager
def gate(name: str, revision: int | None) -> Iterator[None]:
    """Whatever goes wrong inside is a refusal by this gate."""
    try:
        yield
    except SoitError as error:
        raise Refusal(name, error, revision) from None
    except (Refusal, *outages.ERRORS):
        # In an outage nothing is sent, and a refusal could not be recorded either.
        raise
    except Exception:
        logger.exception("The %s gate failed", name)
        message = f"The {name} check failed, so the call was not sent. The server's log has the details."
        raise Refusal(name, SoitError(Code.SERVICE_UNAVAILABLE, message), revision) from None
