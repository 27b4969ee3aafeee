"""The graph of a workflow's run. Each loop shows its body as it ran for one of its items."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from django.utils.functional import cached_property

from apps.core.errors import Code, Invalid, SoitError
from apps.ledger.models import Step, StepType
from apps.ledger.outcomes import Outcome
from apps.ledger.statuses import CUT_SHORT, ENDED, Status
from apps.observe.runs.details import ShownRun, ShownStep
from apps.workflows.graphs import ANSWER, Graph, Node, Type
from apps.workflows.nodes import SERIALIZERS, Kind
from apps.workflows.walk import is_live

_ITEM = re.compile(r"([\w-]+/(0|[1-9][0-9]{0,8})/)+")


@dataclass
class ShownNode:
    node: Node
    #: Its step's key, such as `loop/7/pay`.
    key: str
    status: str
    #: The node's own step and, for an `llm` node, the step that has its answer.
    steps: list[ShownStep] = field(default_factory=list)
    #: For a loop: how many items have begun, the first of those with a failure or a wait, the item that is
    #: shown, and the loop's nodes for that item.
    items: int = 0
    notable: list[tuple[int, str]] = field(default_factory=list)
    index: int = 0
    body: "RunGraph | None" = None

    @property
    def path(self) -> str:
        """Its key without the items' numbers, such as `loop/pay`."""
        return "/".join(self.key.split("/")[::2])

    @property
    def kind(self) -> Kind:
        return SERIALIZERS[self.node.type].kind

    @property
    def is_dry_run(self) -> bool:
        """Whether a sandbox stood in for its write or its approval."""
        output = self.steps[-1].output if self.steps else None
        is_marked = isinstance(output, dict) and output.get("dry_run") is True
        return self.node.type in (Type.TOOL, Type.APPROVAL) and is_marked


@dataclass(frozen=True)
class RunGraph:
    nodes: list[ShownNode]
    #: The path of the loop whose item the reader asked for.
    chosen: str = ""

    def every_node(self) -> Iterator[ShownNode]:
        for one in self.nodes:
            yield one
            yield from one.body.every_node() if one.body else ()

    def state_of(self, source: ShownNode, when: Any) -> str:
        """Whether an edge was `taken` or `untaken`, or is `undecided` as far as the reader can know."""
        if source.status in CUT_SHORT:
            return "untaken"
        if (outcome := self._outcome_of(source)) is None:
            return "undecided"
        if source.node.type == Type.CONDITION and isinstance(when, bool) and outcome == Outcome(result=None):
            return "undecided"
        return "taken" if is_live(source.node, outcome, when) else "untaken"

    def _outcome_of(self, shown: ShownNode) -> Outcome | None:
        """As much of a node's outcome as its edges depend on."""
        # A model's own step is not its node's outcome: a fallback or the check of its answer may follow.
        last = shown.steps[-1] if shown.steps else None
        if last is None or last.step.type == StepType.MODEL or last.step.status not in ENDED:
            return None
        if last.step.status == Status.FAILED:
            return Outcome(error=SoitError(Code(last.step.error_code), ""))
        if last.step.status == Status.SKIPPED or shown.node.type != Type.CONDITION:
            return Outcome(skipped=last.step.status == Status.SKIPPED)
        return Outcome(last.output if isinstance(last.output, bool) else self._verdict_of(shown.node))

    def _verdict_of(self, condition: Node) -> bool | None:
        """Infers a condition's output from the nodes after it, if it is erased or hidden from the reader."""
        for target, when in condition.edges:
            after = self._by_id[target]
            if isinstance(when, bool) and after.status == Status.SKIPPED:
                return not when
            if isinstance(when, bool) and after.status and self._is_only_way_to(after.node, condition):
                return when
        return None

    def _is_only_way_to(self, node: Node, source: Node) -> bool:
        sources = [one for one in self.nodes for target, _ in one.node.edges if target == node.id]
        return [one.node for one in sources if one.status != Status.SKIPPED] == [source]

    @cached_property
    def _by_id(self) -> dict[str, ShownNode]:
        return {one.node.id: one for one in self.nodes}


def graph_of(shown: ShownRun, loop: str, index: str) -> RunGraph:
    """Builds the run's graph. The `foreach` node with key `loop`, if one is given, shows item `index`."""
    assert shown.run.version is not None
    graph, asked = Graph(shown.run.version.spec), f"{loop}/{index}/" if loop else ""
    path = graph.path_to(asked)
    if asked and not (
        _ITEM.fullmatch(asked) and path and path[-1][0] == loop and path[-1][1].type == Type.FOREACH
    ):
        raise Invalid({"loop": "Give the key of a foreach node, and an item's number from 0."})
    whole = RunGraph(_nodes_of(graph, "", shown.record.steps, asked), "/".join(node.id for _, node in path))
    by_key = {step.key: step for step in shown.record.steps}
    own = {
        by_key[key]: one
        for one in whole.every_node()
        for key in _own_keys(one.key, one.node)
        if key in by_key
    }
    for item in shown.show(list(own)):
        own[item.step].steps.append(item)
    return whole


def _nodes_of(graph: Graph, prefix: str, steps: list[Step], asked: str) -> list[ShownNode]:
    under: dict[str, list[Step]] = {name: [] for name in graph.nodes}
    for step in steps:
        if step.key.startswith(prefix):
            under.get(step.key.removeprefix(prefix).partition("/")[0], []).append(step)
    return [_shown(prefix + name, node, under[name], asked) for name, node in graph.nodes.items()]


def _own_keys(key: str, node: Node) -> list[str]:
    return [key, f"{key}/{ANSWER}"] if node.type == Type.LLM else [key]


def _shown(key: str, node: Node, steps: list[Step], asked: str) -> ShownNode:
    deciding = [step for step in steps if step.key == key or node.type == Type.LLM]
    shown = ShownNode(node, key, deciding[-1].status if deciding else "")
    if node.type != Type.FOREACH:
        return shown
    items: dict[int, str] = {}
    for step in steps:
        if (number := step.key.removeprefix(f"{key}/").partition("/")[0]).isdigit() and step.key != key:
            is_notable = step.status not in (Status.SUCCEEDED, Status.SKIPPED)
            items[int(number)] = items.get(int(number)) or (step.status if is_notable else "")
    shown.items = max(items, default=-1) + 1
    shown.notable = [(number, found) for number, found in sorted(items.items()) if found][:20]
    if asked.startswith(f"{key}/"):
        shown.index = int(asked.removeprefix(f"{key}/").partition("/")[0])
    else:
        # An item that was canceled only shows that another has failed.
        telling = (number for number, found in sorted(items.items()) if found and found not in CUT_SHORT)
        shown.index = next(telling, min(items, default=0))
    shown.body = RunGraph(_nodes_of(node.body, f"{key}/{shown.index}/", steps, asked))
    return shown
