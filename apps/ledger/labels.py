"""What a caller may attach to a run or a call."""

import hashlib
import hmac
import re
from dataclasses import dataclass, field
from typing import Any

from apps.core.errors import Invalid

MAX_THREAD_NAME = 128
MAX_TAGS = 10
TAG_FORM = "A tag has up to 64 letters, digits and . _ - : = /, and starts with a letter or a digit."

_KEY = re.compile(r"[!-~]([ -~]{0,253}[!-~])?")
_TAG = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:=/-]{0,63}")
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
    #: Names for costs and budgets to go by. Unlike `metadata`, they are not content.
    tags: tuple[str, ...] = ()

    @classmethod
    def taken_from(cls, run: Any) -> "Labels":
        """The labels of a run that is made on behalf of this one."""
        return cls(end_user=run.end_user, metadata=run.metadata, tags=tuple(run.tags))

    def is_for_another_than(self, run: Any) -> bool:
        """Whether it names another end user, or none. A tool may act for the run's, so this is no repeat."""
        # A retry or a replay that is given no end user takes its source's.
        is_inherited = bool(run.origin) and not self.end_user
        return self.end_user != run.end_user and not (is_inherited or is_erased_form(run.end_user))

    def __post_init__(self) -> None:
        if self.idempotency_key and not _KEY.fullmatch(self.idempotency_key):
            raise Invalid({"Idempotency-Key": "Use up to 255 printable ASCII characters."})
        if self.thread and not (_KEY.fullmatch(self.thread) and len(self.thread) <= MAX_THREAD_NAME):
            raise Invalid({"X-Soit-Thread": f"Use up to {MAX_THREAD_NAME} printable ASCII characters."})
        if self.budget and not _DOLLARS.fullmatch(self.budget):
            raise Invalid({"X-Soit-Budget": "Give an amount of dollars, such as 2.00."})


def is_tag(value: Any) -> bool:
    return isinstance(value, str) and _TAG.fullmatch(value) is not None


def checked_tags(given: Any, field: str) -> tuple[str, ...]:
    """The distinct tags in a list, sorted. A mistake is reported under `field`."""
    if not (isinstance(given, list) and all(map(is_tag, given)) and len(set(given)) <= MAX_TAGS):
        raise Invalid({field: f"List up to {MAX_TAGS} tags. {TAG_FORM}"})
    return tuple(sorted(set(given)))


def pseudonym(end_user: str, salt: str) -> str:
    """What an erasure leaves of an end user, so that their costs still add up."""
    return f"erased-{hmac.new(salt.encode(), end_user.encode(), 'sha256').hexdigest()[:16]}"


def erased_key(key: str) -> str:
    """What an erasure leaves of an idempotency key or a delivery's id: enough to recognise a repeat."""
    return f"erased-{hashlib.sha256(key.encode()).hexdigest()}"


def is_erased_form(value: Any) -> bool:
    return isinstance(value, str) and _ERASED.fullmatch(value) is not None
