"""Decides what follows a failed attempt. No I/O, so its test is the table in docs/reference/ledger.md."""

import random
from collections.abc import Sequence
from enum import Enum, auto

from apps.core.errors import Code, SoitError
from apps.ledger.models import Effect
from apps.ledger.outcomes import UNCOUNTED, AttemptResult, Outcome

MOST_DOUBLINGS = 5
#: An upstream that asks for a longer wait than this is not tried again.
LONGEST_RETRY_AFTER_SECONDS = 60


class Next(Enum):
    RETRY = auto()
    FAIL = auto()
    DOUBT = auto()


def what_next(
    effect: str, endings: Sequence[str], max_attempts: int, retry_after: float | None = None
) -> Next:
    """Decides whether to retry, fail or mark the call in doubt. `endings` has each attempt's result."""
    last = endings[-1]
    if last in (AttemptResult.REJECTED, AttemptResult.UNUSABLE):
        return Next.FAIL
    if last == AttemptResult.WITHDRAWN:
        return Next.RETRY
    endings = [attempt_result for attempt_result in endings if attempt_result not in UNCOUNTED]
    if effect == Effect.WRITE and last in (AttemptResult.UNKNOWN, AttemptResult.ERRORED):
        return Next.DOUBT if last == AttemptResult.UNKNOWN else Next.FAIL
    if len(endings) < max_attempts and (retry_after or 0) <= LONGEST_RETRY_AFTER_SECONDS:
        return Next.RETRY
    return Next.DOUBT if effect != Effect.READ and AttemptResult.UNKNOWN in endings else Next.FAIL


def may_mean_success(status: object) -> bool:
    """Whether a status is a redirect that a server may send after acting.

    302 is the usual reply to a successful POST. Only 307 and 308 say that the request is still to be made.
    """
    return status in range(300, 400) and status not in (307, 308)


def falls_back(outcome: Outcome) -> bool:
    """Whether to try the fallbacks, which is only when the provider is at fault.

    A gate is never routed around, and a bad request stays bad.
    """
    return outcome.error is not None and not outcome.refused and is_providers_fault(outcome.error)


def is_providers_fault(error: SoitError) -> bool:
    return error.code is Code.PROVIDER_ERROR and not error.details.get("request_at_fault")


def pause_after(attempt: int, retry_after: float | None, first_seconds: float) -> float:
    if retry_after is not None:
        return retry_after
    longest = min(first_seconds * 2.0 ** min(attempt - 1, MOST_DOUBLINGS), LONGEST_RETRY_AFTER_SECONDS)
    return longest * random.uniform(0.5, 1)  # noqa: S311
