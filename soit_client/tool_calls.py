"""Has a local call authorised, and reports its outcome."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from soit_client.connection import Connection, Operation
from soit_client.errors import ApprovalPending, SoitError, Unreachable

logger = logging.getLogger("soit_client")

#: The pauses before a request is sent again, if the instance is away.
_PAUSES = (0.25, 1.0, 4.0)
#: Shorter than a proxy's usual patience.
_LONGEST_WAIT_SECONDS = 50


def authorise(connection: Connection, body: Mapping[str, Any], *, key: str, seconds: float) -> Operation[str]:
    """Returns the tool call's id, once it may be run. `key` must be this one call's alone, or empty."""
    deadline, pauses, has_lost_a_reply = time.monotonic() + seconds, iter(_PAUSES), False
    while True:
        wait = round(max(0, min(deadline - time.monotonic(), _LONGEST_WAIT_SECONDS)), 3)
        request = connection.build(
            "POST", "tool-calls/authorize", body, {"Idempotency-Key": key}, params={"wait": wait}
        )
        try:
            answer = yield from connection.call(request)
        except SoitError as error:
            if error.code == "TOOL_CALL_IN_DOUBT" and has_lost_a_reply:
                # The lost reply authorised it. Only this caller has the key, and it has not run the call.
                return str(error.details["tool_call_id"])
            if not _is_an_outage(error) or (pause := next(pauses, None)) is None:
                raise
            has_lost_a_reply = True
            yield pause
            continue
        match answer:
            case {"status": "authorized", "tool_call_id": str(call_id)}:
                return call_id
            case {"status": "waiting_approval", "approval_id": approval_id} if time.monotonic() >= deadline:
                link = f"{connection.url}/console/approvals/{approval_id}/"
                message = f"The call to {body['tool']} needs approval, which nobody has given yet: {link}"
                raise ApprovalPending("APPROVAL_REQUIRED", message, {**answer, "url": link}, 202)
            case {"status": "waiting_approval"}:
                # An instance that is stopping answers at once.
                yield 0.1
            case _:
                raise SoitError("CONFLICT", f"The call to {body['tool']} was not authorised: {answer}")


def report(connection: Connection, call_id: str, status: str, result: Any) -> Operation[None]:
    """Never raises, since the call has been made and its caller needs the result."""
    pauses = iter(_PAUSES)
    while True:
        request = connection.build(
            "POST", f"tool-calls/{call_id}/report", {"status": status, "result": result}
        )
        try:
            yield from connection.call(request)
        except SoitError as error:
            if error.status in (400, 413) and result is not None:
                result = None
                continue
            if _is_an_outage(error) and (pause := next(pauses, None)) is not None:
                yield pause
                continue
            logger.warning("The outcome of %s could not be reported: %s", call_id, error)
        return


def _is_an_outage(error: SoitError) -> bool:
    return isinstance(error, Unreachable) or (error.status == 503 and "gate" not in error.details)
