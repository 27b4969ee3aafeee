"""Reads stored inputs and outputs for display."""

from dataclasses import dataclass
from typing import Any

from apps.core.errors import SoitError
from apps.ledger.models import Artifact, Run, Work
from apps.ledger.storage.content import Contents
from apps.ledger.storage.files import StorageDown
from apps.ledger.storage.run_files import ATTACHMENTS, Reference


def pinned_digest_of(run: Run) -> str:
    """Where a run's attachments are listed. They make a run untrusted, so for most runs it is ""."""
    return run.pinned_digest if run.began_untrusted else ""


@dataclass(frozen=True)
class Reader:
    """Decrypts content for a reader who may see it. Large or missing content is replaced by its summary."""

    contents: Contents | None
    opens_artifacts: bool

    def side(self, run: Run, work: Work, side: str) -> Any:
        digest, summary = getattr(work, f"{side}_digest"), getattr(work, f"{side}_summary")
        # A turn's step has no summary of what it shares with its run.
        if not summary and digest == getattr(run, f"{side}_digest"):
            summary = getattr(run, f"{side}_summary")
        return self.value(run, digest, summary)

    def value(self, run: Run, digest: str, summary: str | None = None) -> Any:
        if self.contents is None or not digest or run.erased_at:
            return None
        row = self.contents.row(run.id, digest)
        if row is not None and (row.artifact is None or self.opens_artifacts):
            try:
                return self.contents.value(run.id, digest)
            except StorageDown:
                # Do not fall back here: the summary would be mistaken for the full value.
                raise
            except SoitError:
                pass
        return summary

    def attachments(self, run: Run) -> list[Reference]:
        """Needs the contents to have `pinned_digest_of(run)`."""
        pinned = self.value(run, pinned_digest_of(run))
        return list(pinned.get(ATTACHMENTS, [])) if isinstance(pinned, dict) else []

    def artifact(self, run: Run, digest: str) -> Artifact | None:
        row = self.contents.row(run.id, digest) if self.contents else None
        return row.artifact if row else None
