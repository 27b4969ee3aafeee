"""What a caller may attach to a run or a call."""

import re
from dataclasses import dataclass, field

from apps.core.errors import Invalid

MAX_THREAD_NAME = 128

_KEY = re.compile(r"[!-~]([ -~]{0,253}[!-~])?")


@dataclass(frozen=True)
class Labels:
    """What a caller attaches to the work that it starts."""

    idempotency_key: str = ""
    end_user: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    #: The name of a conversation that the caller's other calls may share.
    thread: str = ""

    def __post_init__(self) -> None:
        if self.idempotency_key and not _KEY.fullmatch(self.idempotency_key):
            raise Invalid({"Idempotency-Key": "Use up to 255 printable ASCII characters."})
        if self.thread and not (_KEY.fullmatch(self.thread) and len(self.thread) <= MAX_THREAD_NAME):
            raise Invalid({"X-Soit-Thread": f"Use up to {MAX_THREAD_NAME} printable ASCII characters."})
