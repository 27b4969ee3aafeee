"""Merges two people's changes to one draft. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from apps.core.data.canonical import canonical, differ

_MISSING: Any = object()

Definition = dict[str, Any]


@dataclass(frozen=True)
class Merge:
    definition: Definition
    #: A sentence for each part that both changed, which says what was kept.
    contested: list[str]


def merge(opened: Definition, stored: Definition, typed: Definition) -> Merge:
    """Keeps both people's changes. Where both changed one value, the typed one wins."""
    merger = _Merger()
    return Merge(merger.part(opened, stored, typed, "the workflow"), merger.contested)


@dataclass
class _Merger:
    contested: list[str] = field(default_factory=list)

    def part(self, opened: Definition, stored: Definition, typed: Definition, owner: str) -> Definition:
        """Merges a workflow or a node."""
        sides = opened, stored, typed
        merged = self._graph(*sides) if all(map(_is_graph, sides)) else {}
        if all(isinstance(side.get("arguments"), dict) for side in sides):
            given = [side["arguments"] for side in sides]
            merged["arguments"] = self._fields(given, f"the arguments of {owner}", {})
        return self._fields(sides, owner, merged)

    def _fields(self, sides: Sequence[Definition], owner: str, done: Definition) -> Definition:
        """Merges the opened, stored and typed values of each field that is not among those `done`."""
        _, stored, typed = sides
        merged = {**typed, **stored, **done}
        for name in [name for name in merged if name not in done]:
            was, theirs, mine = (side.get(name, _MISSING) for side in sides)
            if _differ(was, mine) and _differ(was, theirs) and _differ(mine, theirs):
                self.contested.append(f"You both changed {name} in {owner}. Yours is kept.")
            merged[name] = mine if _differ(was, mine) else theirs
        return {name: value for name, value in merged.items() if value is not _MISSING}

    def _graph(self, *sides: Definition) -> Definition:
        opened, stored, typed = ({node["id"]: node for node in side["nodes"]} for side in sides)
        was, theirs, mine = map(_edges_of, sides)
        removed = was.keys() - (mine.keys() & theirs.keys())
        edges = {key: edge for key, edge in (mine | theirs).items() if key not in removed}
        nodes = {
            name: self._node(opened.get(name), stored[name], typed[name])
            if name in stored and name in typed
            else node
            for name, node in (typed | stored).items()
        }
        gone = {name for name in opened.keys() & nodes if not (name in stored and name in typed)}
        while needed := [
            name for name in sorted(gone) if differ(nodes[name], opened[name]) or _touching(name, edges)
        ]:
            for name in needed:
                gone.remove(name)
                # Its edges come back with it. Without them it would run as soon as the workflow starts.
                edges |= _touching(name, mine if name in typed else theirs)
                self.contested.append(
                    f"One of you removed the node {name}, which the other uses. It is kept."
                )
        by_me, by_them = ({side[key]["to"] for key in side.keys() - was} for side in (mine, theirs))
        for name in sorted(by_me & by_them):
            if _touching(name, mine).keys() != _touching(name, theirs).keys():
                self.contested.append(f"You both changed what leads to the node {name}. Both edges are kept.")
        kept = [node for name, node in nodes.items() if name not in gone]
        return {"nodes": kept, "edges": list(edges.values())}

    def _node(self, opened: Definition | None, stored: Definition, typed: Definition) -> Definition:
        if opened is not None and stored["type"] == typed["type"]:
            return self.part(opened, stored, typed, f"the node {typed['id']}")
        if opened is not None and not differ(opened, typed):
            return stored
        if differ(stored, typed) and differ(stored, opened):
            self.contested.append(f"You both have a node {typed['id']}. Yours is kept.")
        return typed


def _is_graph(definition: Definition) -> bool:
    """Whether it has nodes that can be told apart by their ids."""
    nodes = definition.get("nodes")
    return isinstance(nodes, list) and len({node["id"] for node in nodes}) == len(nodes)


def _edges_of(graph: Definition) -> dict[bytes, Definition]:
    return {
        canonical([edge["from"], edge["to"], edge.get("when")]): edge for edge in graph.get("edges") or []
    }


def _touching(name: str, edges: dict[bytes, Definition]) -> dict[bytes, Definition]:
    return {key: edge for key, edge in edges.items() if name in (edge["from"], edge["to"])}


def _differ(one: Any, other: Any) -> bool:
    return one is not other if _MISSING in (one, other) else differ(one, other)
