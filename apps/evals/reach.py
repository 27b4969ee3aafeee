"""Works out what a version can access, directly or through its callees, and compares two versions."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from apps.egress.urls import destination_of
from apps.knowledge import metadata
from apps.knowledge.models import REMEMBER
from apps.ledger.models import KNOWLEDGE_BASE, Effect, Subject, SubjectVersion
from apps.ledger.subjects.callees import with_callees
from apps.llm.models import Model
from apps.tools.models import MCP_PREFIX, Tool, name_in
from apps.workflows import guards
from apps.workflows.graphs import Type, every_node
from apps.workflows.models import Workflow

_REACHED = ("tools", "hosts", "secrets", "knowledge", "models", "agents", "workflows", "skills")
#: The writes that a workflow's approval or condition held back, and no longer does. It has only `added`.
_UNGUARDED = "unguarded_writes"
PARTS = (*_REACHED, _UNGUARDED)
_MAY_WRITE = ("tool:", MCP_PREFIX, REMEMBER)
_PART_OF = {
    KNOWLEDGE_BASE: "knowledge",
    "model": "models",
    "agent": "agents",
    "workflow": "workflows",
    "skill": "skills",
}

#: For each of `PARTS`, the names that are `added`, `removed` and `kept`.
Difference = dict[str, dict[str, list[str]]]


def compare(published: SubjectVersion | None, spec: dict[str, Any]) -> dict[str, Any]:
    """Compares the access that a version's spec gives with the published version's.

    Returns `whole` (including what callees reach), `own` (direct access only) and the ids of the `callees`.
    """
    sides = published.allowlist if published else [], spec["allowlist"]
    (before, old), (after, new) = (with_callees(side, _open_to_callers) for side in sides)
    own, whole = _difference(*sides), _difference(before, after)
    for name in _less_filtered(published, spec):
        own["knowledge"]["kept"].remove(name)
        own["knowledge"]["added"].append(name)
    # New direct access counts as added even if a callee had it: the callee may guard it with an approval
    # node.
    for part in _REACHED:
        taken = set(own[part]["added"]) if part not in ("hosts", "secrets") else set()
        whole[part]["added"] = sorted({*whole[part]["added"], *taken})
        whole[part]["kept"] = [name for name in whole[part]["kept"] if name not in taken]
    unguarded = _unguarded(published, spec)
    for found in (own, whole):
        found[_UNGUARDED] = {"added": unguarded, "removed": [], "kept": []}
    return {"whole": whole, "own": own, "callees": sorted({one.id for one in (*old, *new)})}


def widens(found: Difference) -> bool:
    return any(part["added"] for part in found.values())


def _less_filtered(published: SubjectVersion | None, spec: dict[str, Any]) -> list[str]:
    """The knowledge bases of which an agent could now search more documents."""
    before, after = (
        side.get("knowledge_filters", {}) for side in (published.spec if published else {}, spec)
    )
    kept = (name for name in before if name in spec.get("knowledge", ()))
    return [name for name in kept if not metadata.is_within(after.get(name, {}), before[name])]


def _unguarded(published: SubjectVersion | None, spec: dict[str, Any]) -> list[str]:
    if published is None or "nodes" not in spec:
        return []
    ref, workflows = published.subject.ref, Workflow.present().exclude(published=None)
    specs = {one.ref: one.published.spec for one in workflows if one.published}
    harmless = {tool.ref for tool in Tool.objects.filter(effect=Effect.READ)}

    def reached_by(callee: str) -> set[str]:
        return with_callees([callee], _open_to_callers)[0]

    def writes(callee: str) -> bool:
        return any(one.startswith(_MAY_WRITE) and one not in harmless for one in reached_by(callee))

    def asks(callee: str) -> bool:
        nodes = [node for one in reached_by(callee) & specs.keys() for node in specs[one]["nodes"]]
        return any(node["type"] == Type.APPROVAL for node in every_node(nodes))

    is_called = any(ref in other["allowlist"] for other in specs.values())
    return guards.weakened(
        published.spec, spec, guards.Callees(cache(writes), cache(asks)), is_called=is_called
    )


def _open_to_callers(callee: Subject) -> list[str]:
    """Returns the refs that a caller reaches through this callee.

    A search uses a knowledge base's models, but never the tools that fetch its documents.
    """
    refs = callee.published.allowlist if callee.published else []
    return [ref for ref in refs if callee.kind != KNOWLEDGE_BASE or ref.startswith("model:")]


def _difference(before: Iterable[str], after: Iterable[str]) -> Difference:
    was, now = _parts_of(set(before)), _parts_of(set(after))
    return {
        part: {
            "added": sorted(now[part] - was[part]),
            "removed": sorted(was[part] - now[part]),
            "kept": sorted(was[part] & now[part]),
        }
        for part in _REACHED
    }


def _parts_of(refs: set[str]) -> dict[str, set[str]]:
    found = {part: set[str]() for part in _REACHED}
    for ref in refs:
        kind, _, name = ref.partition(":")
        found[_PART_OF.get(kind, "tools")].add(name if kind in _PART_OF else ref)
    urls = []
    for tool in Tool.present().filter(name__in=list(map(name_in, found["tools"]))):
        if tool.ref in refs:
            urls.append(tool.server.url if tool.server else (tool.http or {}).get("url"))
            found["secrets"] |= set((tool.server or tool).secret_names)
    for model in Model.objects.filter(name__in=found["models"]).select_related("provider__credential"):
        for url, secrets in (pair for one in model.deployed for pair in one.provider.destinations()):
            urls.append(url)
            found["secrets"] |= {secret.name for secret in secrets}
    found["hosts"] = {str(destination_of(url)) for url in urls if url}
    return found
