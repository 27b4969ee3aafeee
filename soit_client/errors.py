import json
from typing import Any

import httpx


class SoitError(Exception):
    """An error of SOIT's API. `code` is stable, and the message says what to do."""

    def __init__(
        self, code: str, message: str, details: dict[str, Any] | None = None, status: int = 0
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.details, self.status = code, message, details or {}, status
        #: The whole reply, if there was one.
        self.body: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.message, self.details, self.status)


class Refused(SoitError):
    """A gate or an approver refused the call, so it was not made."""


class ApprovalPending(SoitError):
    """Nobody decided in time, so the call was not made. Once it is approved, make the same call again."""


class Unreachable(SoitError):
    """The instance did not answer, or what answered is not SOIT."""


def error_in(response: httpx.Response, url: str) -> SoitError:
    """Reads a reply that is no success. Its body must have been read."""
    try:
        body = json.loads(response.content)
        kind = Refused if "gate" in body["details"] else SoitError
        error = kind(body["code"], body["message"], dict(body["details"]), response.status_code)
    except (ValueError, TypeError, KeyError):
        return not_soit(response, url)
    error.body = body
    return error


def not_soit(response: httpx.Response, url: str) -> Unreachable:
    message = f"{url} answered {response.status_code}, and not as SOIT does. Check SOIT_URL."
    return Unreachable("NOT_SOIT", message, status=response.status_code)
