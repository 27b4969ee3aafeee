"""What `prune` may delete, and what each deletion affects."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from apps.core.data.canonical import digest
from apps.evals.models import Suite
from apps.knowledge.models import KnowledgeBase
from apps.ledger.actions import control
from apps.ledger.models import Subject
from apps.tenancy.definitions import Change
from apps.tenancy.models import Group, Named, ServiceAccount
from apps.tools.models import McpServer, Plugin

MOST_RUNS_NAMED = 20


@dataclass(frozen=True)
class Pruning:
    #: The names of the knowledge bases that may go with their documents, which no manifest can bring back.
    delete_knowledge: Collection[str] = ()
    #: The `deletions_digest` of a dry run that a person has agreed to. Any other deletions are refused.
    deletions_digest: str = ""


def affected_by_deleting(row: Named) -> dict[str, int]:
    """Counts what goes with a definition, or is left without it. Counts of 0 are left out."""
    counts: dict[str, int] = {}
    if isinstance(row, KnowledgeBase):
        # The lock keeps a document from arriving between the count and the deletion.
        counts["documents"] = row.locked().documents.count()
    elif isinstance(row, Subject):
        counts["versions"] = row.history.count()
    elif isinstance(row, Suite):
        counts["cases"] = len(row.cases)
    elif isinstance(row, McpServer):
        counts["tools"] = row.pinned.count()
    elif isinstance(row, Plugin):
        counts = {
            "tools": row.tools.count(),
            "mcp_servers": row.mcpservers.count(),
            "skills": row.skills.count(),
        }
    elif isinstance(row, Group):
        counts["members"] = len(row.principals)
    elif isinstance(row, ServiceAccount):
        counts["api_keys"] = row.member.api_keys.count()
    if isinstance(row, Subject):
        counts["grants"] = row.member_grants.count() + row.group_grants.count()
        counts["open_runs"] = control.open_runs_of(row).count()
    return {what: count for what, count in counts.items() if count}


def named_open_runs(subject: Subject) -> str:
    ids = list(control.open_runs_of(subject).values_list("id", flat=True)[: MOST_RUNS_NAMED + 1])
    return ", ".join(ids[:MOST_RUNS_NAMED]) + (", and more" if len(ids) > MOST_RUNS_NAMED else "")


def digest_of_deletions(changes: list[dict[str, Any]]) -> str:
    """Leaves out the counts, which on a busy workspace change while a person reads them."""
    return digest(sorted([one["kind"], one["name"]] for one in changes if one["action"] == Change.DELETED))
