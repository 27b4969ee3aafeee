"""Validates a graph when it is saved. Each problem has its path in the definition, and names its node."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from apps.core.data import expressions
from apps.core.data.text import suggest
from apps.core.drf.serializers import validated
from apps.core.errors import Invalid, join_place
from apps.policy.callers import TEMPLATE_FIELDS
from apps.tenancy.definitions import REFERS_TO_REFUSED
from apps.workflows import templates
from apps.workflows.graphs import BRANCHING_TYPES, Type
from apps.workflows.nodes import SERIALIZERS, EdgeSerializer, NodeSerializer

MAX_NODES = 2000
MAX_EDGES = 10_000
MAX_LOOP_DEPTH = 3

_PARTS = {
    "nodes": ("status", "output", "error"),
    "run": ("id", "started_at", "scheduled_for", *TEMPLATE_FIELDS["run"]),
    "principal": TEMPLATE_FIELDS["principal"],
}

#: For each node id in a template's scope, whether the template may read that node.
Readable = Mapping[str, bool]


def checked(given: Mapping[str, Any], context: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the validated `nodes` and `edges`, as they are stored. Raises `Invalid`."""
    check = _Check(context)
    graph = check.graph(given, "", {}, 0)
    if check.problems:
        raise Invalid(check.problems)
    return graph


@dataclass
class _Check:
    context: Mapping[str, Any]
    problems: dict[str, str] = field(default_factory=dict)
    nodes_seen: int = 0
    edges_seen: int = 0

    def graph(self, given: Mapping[str, Any], place: str, outer: Readable, depth: int) -> dict[str, Any]:
        self.nodes_seen += len(given["nodes"])
        self.edges_seen += len(given.get("edges", []))
        if problem := self._problem_with_size(given, depth):
            self._report(join_place(place, "nodes"), given.get("id"), problem)
            return {}
        places = [join_place(join_place(place, "nodes"), index) for index in range(len(given["nodes"]))]
        nodes = list(map(self._node, given["nodes"], places))
        index_of: dict[str, int] = {}
        for index, node in enumerate(nodes):
            if "id" in node and index_of.setdefault(node["id"], index) != index:
                self._report(f"{places[index]}.id", node["id"], "Another node has this id. Rename one.")
        types = {name: nodes[index].get("type") for name, index in index_of.items()}
        edges = self._edges(given.get("edges", []), join_place(place, "edges"), types)
        upstream = self._upstream(index_of, edges, places)
        for name, index in index_of.items():
            readable: Readable = ChainMap(_Upstream(index_of, upstream.get(name, -1)), outer)  # type: ignore[arg-type]
            for part in filter(nodes[index].__contains__, templates.FIELDS):
                template = templates.template_in(nodes[index], part)
                self._template(template, f"{places[index]}.{part}", name, readable, depth)
            if nodes[index].get("type") == Type.FOREACH and "nodes" in nodes[index]:
                nodes[index] |= self.graph(nodes[index], places[index], readable, depth + 1)
        everything = ChainMap(dict.fromkeys(index_of, True), outer)  # type: ignore[arg-type]
        self._template(given.get("output"), join_place(place, "output"), given.get("id"), everything, depth)
        return {"nodes": nodes, "edges": edges}

    def _problem_with_size(self, given: Mapping[str, Any], depth: int) -> str:
        if self.nodes_seen > MAX_NODES or self.edges_seen > MAX_EDGES:
            return f"A workflow may have {MAX_NODES} nodes and {MAX_EDGES} edges. Move some into another."
        if depth > MAX_LOOP_DEPTH:
            return f"Loops may be nested {MAX_LOOP_DEPTH} deep. Move this one into another workflow."
        return "" if given["nodes"] else "Add at least one node."

    def _node(self, given: Any, place: str) -> dict[str, Any]:
        """Validates a node. An invalid one keeps its id and type, so that references to it are not errors."""
        known = (
            {name: given[name] for name in ("id", "type") if name in given}
            if isinstance(given, dict)
            else given
        )
        serializer = SERIALIZERS.get(str(known.get("type")).strip()) if isinstance(known, dict) else None
        try:
            return validated(serializer or NodeSerializer, given if serializer else known, **self.context)
        except Invalid as error:
            name = str(known["id"]).strip() if isinstance(known, dict) and known.get("id") else None
            for where, problem in error.problems.items():
                self._report(join_place(place, where), name, problem)
            return {"id": name, "type": known["type"] if serializer else None} if name else {}

    def _edges(self, given: list[Any], place: str, types: Mapping[str, Any]) -> list[dict[str, Any]]:
        edges = {}
        for index, item in enumerate(given):
            try:
                edge = validated(EdgeSerializer, item)
                _check_edge(edge, types)
                if (key := tuple(edge.values())) in edges:
                    raise Invalid(
                        {"": f"The edge from {edge['from']} to {edge['to']} appears twice. Keep one."}
                    )
                edges[key] = edge
            except Invalid as error:
                self.problems |= error.under(join_place(place, index)).problems
        return list(edges.values())

    def _upstream(self, index_of: Mapping[str, int], edges: list[Any], places: list[str]) -> dict[str, int]:
        """Maps each node to a bit mask of the nodes that come before it."""
        before: dict[str, list[str]] = {name: [] for name in index_of}
        for edge in edges:
            before[edge["to"]].append(edge["from"])
        upstream = dict.fromkeys(before, 0)
        try:
            for name in TopologicalSorter(before).static_order():
                for earlier in before[name]:
                    upstream[name] |= upstream[earlier] | 1 << index_of[earlier]
        except CycleError as error:
            cycle = error.args[1]
            shown = " -> ".join(cycle if len(cycle) < 8 else [*cycle[:5], "…", cycle[-1]])
            problem = f"It is in a cycle: {shown}. Remove one of these edges. To repeat work, use foreach."
            self._report(places[index_of[cycle[0]]], cycle[0], problem)
            return {}
        return upstream

    def _template(self, template: Any, place: str, node: Any, readable: Readable, depth: int) -> None:
        try:
            expressions.check(template, templates.IN_A_LOOP if depth else templates.VARIABLES)
            is_bare = place.endswith((".when", ".items")) and isinstance(template, str)
            if is_bare and not expressions.is_one_expression(template):
                raise Invalid({"": "Give one expression."})
            found = ((where, _problem_with(path, readable)) for where, path in templates.paths_read(template))
            problems = {where: problem for where, problem in found if problem}
        except Invalid as error:
            problems = error.problems
            dashed = (name for name in readable if "-" in name and f"nodes.{name}" in str(template))
            if name := next(dashed, None):
                problems = dict.fromkeys(problems, f"An id with a dash needs brackets: nodes['{name}'].")
        for where, problem in problems.items():
            self._report(join_place(place, where), node, problem)

    def _report(self, place: str, node: Any, problem: str) -> None:
        is_plain = node is None or problem == REFERS_TO_REFUSED
        self.problems[place] = problem if is_plain else f"In the node {node[:48]}: {problem}"


@dataclass(frozen=True)
class _Upstream(Mapping[str, bool]):
    index_of: Mapping[str, int]
    bits: int

    def __getitem__(self, name: str) -> bool:
        return bool(self.bits >> self.index_of[name] & 1)

    def __iter__(self) -> Any:
        return iter(self.index_of)

    def __len__(self) -> int:
        return len(self.index_of)


def _check_edge(edge: dict[str, Any], types: Mapping[str, Any]) -> None:
    for end in ("from", "to"):
        if (name := edge[end]) not in types:
            raise Invalid({end: f"There is no node {name!r} beside this edge.{suggest(name, list(types))}"})
    if isinstance(edge.get("when"), bool) and types[edge["from"]] not in (*BRANCHING_TYPES, None):
        message = f"The node {edge['from']} is no condition and no approval, so it is never true or false."
        raise Invalid({"when": message})


def _problem_with(path: expressions.Path, readable: Readable) -> str:
    root, *rest = path
    if root == "nodes":
        if not rest:
            return "Name the node that it reads, as in nodes.ID.output."
        if (name := rest.pop(0)) not in readable:
            return f"There is no node {name[:48]!r}.{suggest(name, list(readable))}"
        if not readable[name]:
            return f"It reads {name}, which is not upstream of it. Add an edge, so that {name} comes first."
        root = "nodes.ID"
    known = _PARTS.get(path[0])
    return f"{root} has only {', '.join(known)}." if known and rest and rest[0] not in known else ""
