"""Turns an error inside a gate into that gate's refusal."""

import logging
from collections.abc import Sequence
from contextlib import ContextDecorator
from typing import Any

from apps.core.db import outages
from apps.core.errors import Code, SoitError
from apps.core.loop import NeedsAThread
from apps.ledger.commit.checks import CheckFailed
from apps.ledger.decisions import Gate

logger = logging.getLogger(__name__)


class Refusal(CheckFailed):
    def __init__(
        self, gate: Gate, error: SoitError, revision: int | None, findings: Sequence[dict[str, Any]] = ()
    ) -> None:
        self.gate = gate
        self.error = error
        self.revision = revision
        self.findings = findings


class gate(ContextDecorator):
    """A context manager and decorator that turns an error inside it into a `Refusal` by this gate."""

    def __init__(self, name: Gate, revision: int | None) -> None:
        self._name, self._revision = name, revision

    def __enter__(self) -> None:
        return

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        if error is None or not isinstance(error, Exception) or isinstance(error, _NO_FAULT_OF_A_GATE):
            return
        if not isinstance(error, SoitError):
            logger.error("The %s gate failed", self._name, exc_info=error)
            message = (
                f"The {self._name} check failed, so the call was not sent. The server's log has the details."
            )
            error = SoitError(Code.SERVICE_UNAVAILABLE, message)
        raise Refusal(self._name, error, self._revision) from None


# In an outage nothing is sent, and a refusal could not be recorded either.
_NO_FAULT_OF_A_GATE = (Refusal, NeedsAThread, *outages.ERRORS)
