from typing import Any

from django.db import models

from apps.core.models import JSONText
from apps.ledger.models import Subject
from apps.tenancy.models import Scoped
from apps.workflows.graphs import every_node, ref_of

KIND = "workflow"


def any_object() -> dict[str, Any]:
    return {"type": "object"}


class Workflow(Subject):
    """A workflow. Its fields are the draft."""

    id_prefix = "wfl"

    description = models.TextField(blank=True)
    input_schema = JSONText(default=any_object)
    nodes = JSONText(default=list)
    edges = JSONText(default=list)
    output = JSONText(null=True, default=None)
    deadline_seconds = models.FloatField(null=True)

    class Meta:
        base_manager_name = Scoped.Meta.base_manager_name

    def save(self, **kwargs: Any) -> None:
        self.kind = KIND
        super().save(**kwargs)

    @property
    def published_nodes(self) -> list[Any]:
        return list(self.published.spec["nodes"]) if self.published else []

    @property
    def refs(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(ref_of, every_node(self.nodes)))))


def users_of(ref: str) -> list[str]:
    return [f"{KIND} {workflow}" for workflow in Workflow.present() if ref in _used_by(workflow)]


def _used_by(workflow: Workflow) -> set[str]:
    spec = workflow.published.spec if workflow.published else {"nodes": [], "allowlist": []}
    approvers = (node.get("approvers", {}) for node in every_node([*workflow.nodes, *spec["nodes"]]))
    groups = (f"group:{name}" for named in approvers for name in named.get("groups", []))
    return {*workflow.refs, *spec["allowlist"], *groups}
