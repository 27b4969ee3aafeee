"""The graph on a workflow run's page, for the whole run or for one item of a loop."""

import re
from dataclasses import dataclass
from typing import Any

from apps.core.errors import Invalid
from apps.ledger.models import Step
from apps.ledger.statuses import Status
from apps.observe.runs.details import ShownRun, ShownStep
from apps.workflows.graphs import ANSWER, Graph, Node, Type, ref_of

_ITEM = re.compile(r"([\w-]+/(0|[1-9][0-9]{0,8})/)+")


@dataclass(frozen=True)
class ShownNode:
    node: Node
    key: str
    status: str
    #: The node's own step and, for an `llm` node, the step that has its answer.
    steps: list[ShownStep]
    #: For a loop: how many items have begun, and the first of those with a failure or a wait.
    items: int
    notable: list[tuple[int, str]]


@dataclass(frozen=True)
class RunGraph:
    #: The enclosing loops, each as (step key, node id, item index).
    trail: list[tuple[str, str, str]]
    nodes: list[ShownNode]

    @property
    def drawing(self) -> dict[str, Any]:
        return {
            "nodes": [
                {
                    "id": one.node.id,
                    "type": one.node.type,
                    "about": ref_of(one.node.spec),
                    "status": one.status,
                }
                for one in self.nodes
            ],
            "edges": [
                {"from": one.node.id, "to": target, "when": when}
                for one in self.nodes
                for target, when in one.node.edges
            ],
        }


def graph_of(shown: ShownRun, loop: str, index: str) -> RunGraph:
    """Builds the graph of item `index` of the `foreach` node with key `loop`, or else of the run."""
    assert shown.run.version is not None
    graph, prefix = Graph(shown.run.version.spec), f"{loop}/{index}/" if loop else ""
    path = graph.path_to(prefix)
    if prefix and not (
        _ITEM.fullmatch(prefix) and path and path[-1][0] == loop and path[-1][1].type == Type.FOREACH
    ):
        raise Invalid({"loop": "Give the key of a foreach node, and an item's number from 0."})
    graph = path[-1][1].body if prefix else graph
    under: dict[str, list[Step]] = {name: [] for name in graph.nodes}
    for step in shown.record.steps:
        if step.key.startswith(prefix):
            under.get(step.key.removeprefix(prefix).partition("/")[0], []).append(step)
    own = [
        step for name, steps in under.items() for step in _own_steps(prefix + name, graph.nodes[name], steps)
    ]
    by_key = {item.step.key: item for item in shown.show(own)}
    trail = [(key, node.id, prefix.removeprefix(f"{key}/").partition("/")[0]) for key, node in path]
    return RunGraph(
        trail, [_shown(prefix + name, node, under[name], by_key) for name, node in graph.nodes.items()]
    )


def _own_steps(key: str, node: Node, steps: list[Step]) -> list[Step]:
    return [
        step for step in steps if step.key == key or (node.type == Type.LLM and step.key == f"{key}/{ANSWER}")
    ]


def _shown(key: str, node: Node, steps: list[Step], by_key: dict[str, ShownStep]) -> ShownNode:
    own = _own_steps(key, node, steps)
    status = own[-1].status if own else ""
    if node.type == Type.LLM and steps:
        status = steps[-1].status
    items: dict[int, str] = {}
    for step in steps if node.type == Type.FOREACH else ():
        if (number := step.key.removeprefix(f"{key}/").partition("/")[0]).isdigit() and step.key != key:
            is_notable = step.status not in (Status.SUCCEEDED, Status.SKIPPED)
            items[int(number)] = items.get(int(number)) or (step.status if is_notable else "")
    notable = [(number, found) for number, found in sorted(items.items()) if found][:20]
    return ShownNode(
        node, key, status, [by_key[step.key] for step in own], max(items, default=-1) + 1, notable
    )
