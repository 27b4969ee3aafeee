"""The names of the files and folders in a bundle, and in the signed report of a period."""

from hashlib import sha256
from typing import Any

VERSION = 1
#: What a zip is. The signature covers this too, so that one cannot pass for the other.
OF_RUNS, OF_A_PERIOD = KINDS = "evidence bundle", "period report"
MANIFEST, SIGNATURE, REPORT, CHECKPOINT = "manifest.json", "manifest.sig", "report.html", "checkpoint.txt"
#: A workspace's first policy is empty, and has no row to seal until it is changed.
FIRST_POLICY = "first-policy.json"
RECORDS, CONTENT, LABELS, PROOFS, VERSIONS = "records", "content", "labels", "proofs", "versions"


def path(folder: str, record_id: str) -> str:
    return f"{folder}/{record_id}.json"


def statement(manifest: bytes, kind: str = OF_RUNS) -> str:
    """Returns the text that is signed for a manifest. Its spaces keep it from parsing as a checkpoint."""
    return f"soit {kind}\n{sha256(manifest).hexdigest()}\n"


def revisions_used(run: dict[str, Any]) -> set[int]:
    """Returns the numbers of the policy revisions that a run's sealed record refers to."""
    decisions = (
        step["decisions"].get(name) or {} for step in run["steps"] for name in ("policy", "egress", "refusal")
    )
    return {number for one in (*decisions, *run["approvals"]) if (number := one.get("revision"))}
