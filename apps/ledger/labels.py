"""What a caller may attach to a run or a call."""

import hashlib
import hmac
import re
from dataclasses import dataclass, field
from typing import Any

from apps.core.errors import Invalid

MAX_THREAD_NAME = 128

_KEY = re.compile(r"[!-~]([ -~]{0,253}[!-~])?")
_DOLLARS = re.compile(r"[0-9]{1,12}(\.[0-9]{1,12})?")
_ERASED = re.compile(r"erased-[0-9a-f]{16,64}")


@dataclass(frozen=True)
class Labels:
    """What a caller attaches to the work that it starts."""

    idempotency_key: str = ""
    end_user: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    #: The name of a conversation that the caller's other calls may share.
    thread: str = ""
    #: The dollars that the conversation may cost in all.
    budget: str = ""

    def __post_init__(self) -> None:
        if self.idempotency_key and not _KEY.fullmatch(self.idempotency_key):
            raise Invalid({"Idempotency-Key": "Use up to 255 printable ASCII characters."})
        if self.thread and not (_KEY.fullmatch(self.thread) and len(self.thread) <= MAX_THREAD_NAME):
            raise Invalid({"X-Soit-Thread": f"Use up to {MAX_THREAD_NAME} printable ASCII characters."})
        if self.budget and not _DOLLARS.fullmatch(self.budget):
            raise Invalid({"X-Soit-Budget": "Give an amount of dollars, such as 2.00."})


def pseudonym(end_user: str, salt: str) -> str:
    """What an erasure leaves of an end user, so that their costs still add up."""
    return f"erased-{hmac.new(salt.encode(), end_user.encode(), 'sha256').hexdigest()[:16]}"


def erased_key(key: str) -> str:
    """What an erasure leaves of an idempotency key or a delivery's id: enough to recognise a repeat."""
    return f"erased-{hashlib.sha256(key.encode()).hexdigest()}"


def is_erased_form(value: Any) -> bool:
    return isinstance(value, str) and _ERASED.fullmatch(value) is not None
