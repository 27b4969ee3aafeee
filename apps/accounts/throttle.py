"""Throttles failed attempts by account and by IP address. An account is any email as typed, real or not.

The counts are rows, so that every process shares them and a restart forgets none. Call nothing here inside a
transaction that a failure would roll back.
"""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from apps.accounts import audit_events
from apps.accounts.models import Strike, normalise_email, people
from apps.audit.models import Outcome
from apps.core.crypto.tokens import hash_token
from apps.core.db.locks import lock_names
from apps.core.errors import Busy, Code, SoitError
from apps.core.http.request_context import client

MINUTE, HOUR, DAY = 60, 3600, 86400
#: How long an attempt waits for a slot taken by attempts in progress, which free theirs if they succeed.
PATIENCE_SECONDS = 10

#: The most failed attempts allowed, by the window's length in seconds.
Allowance = Mapping[int, int]


@dataclass(frozen=True)
class Kind:
    name: str
    by_account: Allowance
    by_address: Allowance


PASSWORDS = Kind("password", {5 * MINUTE: 10}, {5 * MINUTE: 100})
# A code has only a million values, so patient guessing needs a bound too.
CODES = Kind("code", {5 * MINUTE: 5, DAY: 30}, {5 * MINUTE: 100})
TOKENS = Kind("token", {5 * MINUTE: 20}, {5 * MINUTE: 100})
RESETS = Kind("reset", {HOUR: 5}, {HOUR: 100})
VERIFICATIONS = Kind("verification", {HOUR: 5}, {HOUR: 100})
REGISTRATIONS = Kind("app registration", {}, {5 * MINUTE: 100, DAY: 2000})
DEVICE_REQUESTS = Kind("device request", {}, {5 * MINUTE: 100})
DEVICE_CODES = Kind("device code", {5 * MINUTE: 10, DAY: 50}, {5 * MINUTE: 100})
CONSENTS = Kind("consent", {HOUR: 60, DAY: 200}, {5 * MINUTE: 1000})


@contextmanager
def attempt(kind: Kind, account: str = "") -> Iterator[None]:
    """Counts a failure if the block raises `SoitError`. Reserves a slot first, to bound parallel guesses."""
    attempts = Strike.objects.filter(id__in=_reserve_slot(kind, account, is_open=True))
    try:
        yield
    except Busy:
        # Nothing was checked, so it was no guess.
        attempts.delete()
        raise
    except SoitError:
        attempts.update(is_open=False)
        raise
    attempts.delete()


def count(kind: Kind, account: str = "") -> None:
    """Counts an attempt at once: a known failure, or a request that counts whatever its outcome."""
    _reserve_slot(kind, account, is_open=False)


def forgive(kind: Kind, account: str) -> None:
    Strike.objects.filter(key=_account_key(kind, account)).delete()


def _reserve_slot(kind: Kind, account: str, *, is_open: bool) -> list[str]:
    allowances = {_account_key(kind, account): kind.by_account} if account else {}
    if network := client.get().network:
        allowances[hash_token(f"{kind.name} from {network}")] = kind.by_address
    until = time.monotonic() + PATIENCE_SECONDS
    while True:
        with transaction.atomic():
            lock_names(allowances)
            waits = {key: _wait_for_room(key, allowance) for key, allowance in allowances.items()}
            if all(wait is None for wait in waits.values()):
                rows = Strike.objects.bulk_create(Strike(key=key, is_open=is_open) for key in allowances)
                return [row.id for row in rows]
            if seconds := waits[longest := max(waits, key=lambda key: waits[key] or 0)]:
                _audit_once(kind, account, longest)
        if seconds:
            raise _too_many(seconds)
        if time.monotonic() > until:
            raise _too_many(PATIENCE_SECONDS)
        time.sleep(0.1)


def _audit_once(kind: Kind, account: str, key: str) -> None:
    """Audits throttling once in five minutes. An event for each refusal would let anyone fill the audit."""
    marker, since = hash_token(f"audited {key}"), timezone.now() - timedelta(seconds=5 * MINUTE)
    if not Strike.objects.filter(key=marker, created_at__gt=since).exists():
        Strike.objects.create(key=marker)
        user = people().filter(
            email=(email := normalise_email(account))
        ).first() or audit_events.unknown_user(email)
        by = "account" if key == _account_key(kind, account) else "address"
        audit_events.record(
            user, "session.throttled", {"attempts": kind.name, "by": by}, outcome=Outcome.DENIED
        )


def _wait_for_room(key: str, allowance: Allowance) -> int | None:
    """Seconds to wait if failures fill the allowance, 0 if attempts in flight do, None if there is room."""
    now = timezone.now()
    recent = Strike.objects.filter(key=key, created_at__gt=now - timedelta(seconds=max(allowance)))
    ages = [
        ((now - at).total_seconds(), is_open) for at, is_open in recent.values_list("created_at", "is_open")
    ]
    # An attempt still open after a minute died with its process, and counts as failed.
    failed = sorted(age for age, is_open in ages if not is_open or age > MINUTE)
    waits = [window - failed[most - 1] for window, most in allowance.items() if len(failed) >= most]
    if (wait := max(waits, default=0)) > 0:
        return math.ceil(wait)
    return (
        None if all(sum(age < window for age, _ in ages) < most for window, most in allowance.items()) else 0
    )


def _account_key(kind: Kind, account: str) -> str:
    return hash_token(f"{kind.name} for {normalise_email(account)}")


def _too_many(seconds: int) -> SoitError:
    minutes = math.ceil(seconds / MINUTE)
    message = f"There have been too many attempts. Try again in {minutes} minute{'s' if minutes > 1 else ''}."
    return SoitError(Code.RATE_LIMITED, message, {"retry_after": seconds})
