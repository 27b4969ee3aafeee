from collections.abc import Sequence
from dataclasses import dataclass

from django.db import models

from apps.core.data.canonical import digest
from apps.review.fixes import Fix

#: How far back a review looks.
DAYS = 30


class Kind(models.TextChoices):
    """The most urgent first."""

    EXPOSED_AGENT = "exposed_agent", "Agents that could be talked into leaking data"
    UNCOVERED_WRITE = "uncovered_write", "Writes that no rule covers"
    UNUSED_KEY = "unused_key", "Unused API keys"
    UNUSED_GRANT = "unused_grant", "Unused grants"
    UNUSED_SECRET = "unused_secret", "Unused secrets"
    UNUSED_HOST = "unused_host", "Unused hosts"
    UNUSED_TOOL = "unused_tool", "Unused tools"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    #: What it is about, such as a tool's ref.
    subject: str
    #: In sentences.
    evidence: Sequence[str]
    #: None if something else must be changed first, which the evidence then says.
    fix: Fix | None
    #: Tells apart subjects of the same name.
    row_id: str = ""

    @property
    def id(self) -> str:
        """It changes with the fix, so that nobody accepts one that they have not seen."""
        fix = self.fix and [self.fix.description, self.fix.rule]
        return f"fnd_{digest([self.kind.value, self.subject, self.row_id, fix])[:24]}"


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
