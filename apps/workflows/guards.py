"""Works out what a workflow's approvals and conditions hold back. No I/O.

A *guard* is an approval or a condition. A *table* is a truth table in an integer: it has one bit for each
combination of the guards' answers. A change weakens a guard if a write runs for a combination for which it
did not run before. So moving, bypassing and rewording a guard are all found in the same way as removing it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from apps.core.data.canonical import digest
from apps.workflows import templates
from apps.workflows.graphs import COMPUTED_TYPES, ON_ERROR, Graph, Node, Type, every_node, ref_of
from apps.workflows.nodes import requirement_of

#: A table doubles with each guard. With more than these, any change to the graph's shape counts.
MAX_GUARDS = 16

_CALLERS = "what its callers do next"


@dataclass(frozen=True)
class Callees:
    """Each takes the ref that a node calls."""

    #: Whether the call may change something, at any depth.
    writes: Callable[[str], bool]
    #: Whether the call waits for an approval node, at any depth.
    asks: Callable[[str], bool]


@dataclass(frozen=True)
class _Guard:
    #: Equal in two versions only if the guard gives the same answer in both.
    identity: str
    label: str


def weakened(
    before: Mapping[str, Any], after: Mapping[str, Any], callees: Callees, *, is_called: bool = False
) -> list[str]:
    """Describes each write that `after` may make where a guard of `before` held it back.

    If another workflow calls this one, then succeeding counts as a write, since the caller goes on from it.
    """
    graphs = Graph(before), Graph(after)
    old_guards, new_guards = (dict(_guards_in(graph, "", {}, callees)) for graph in graphs)
    identities = sorted({guard.identity for guard in (*old_guards.values(), *new_guards.values())})
    if not old_guards:
        return []
    if len(identities) > MAX_GUARDS:
        is_same = old_guards == new_guards and _shape_of(graphs[0]) == _shape_of(graphs[1])
        return [] if is_same else ["Its graph has changed, and has too many guards to compare one by one"]
    tables = _Tables(identities)
    old, new = (
        tables.writes_in(graph, guards, callees, is_called=is_called)
        for graph, guards in zip(graphs, (old_guards, new_guards), strict=True)
    )
    found = []
    for (key, ref), runs in new.items():
        for ran in _earlier_forms(key, ref, old, new):
            if runs & ~ran:
                had = [guard for guard in old_guards.values() if tables.depends_on(ran, guard)]
                lost = [guard for guard in had if not tables.depends_on(runs, guard)] or had
                names = ", ".join(dict.fromkeys(guard.label for guard in lost)) or "what held it back"
                found.append(f"{key} ({ref}) gets past {names}" if ref else f"{key} gets past {names}")
    return sorted(set(found))


def idle_approvals(graph: Graph, place: str = "", *, is_followed: bool = False) -> Iterator[tuple[str, Node]]:
    """Yields each approval that no call waits for, with its place in the definition.

    `is_followed` says that a call comes after the loop whose body this is.
    """
    leads_to_a_call: dict[str, bool] = {}
    for node in reversed(_in_order(graph)):
        calls = any(map(ref_of, every_node([node.spec])))
        leads_to_a_call[node.id] = calls or any(leads_to_a_call[target] for target, _ in node.edges)
    for index, node in enumerate(graph.nodes.values()):
        if_refused = {target for target, when in node.edges if when in (False, ON_ERROR)}
        if_given = {target for target, _ in node.edges} - if_refused
        is_needed = any(map(leads_to_a_call.get, if_given)) or (is_followed and not if_refused)
        if node.type == Type.APPROVAL and not is_needed:
            yield f"{place}nodes[{index}]", node
        elif node.type == Type.FOREACH:
            yield from idle_approvals(node.body, f"{place}nodes[{index}].", is_followed=is_needed)


class _Tables:
    def __init__(self, identities: list[str]) -> None:
        self._always = (1 << (1 << len(identities))) - 1
        #: By guard, how far apart two combinations are that differ only in its answer.
        self._strides = {identity: 1 << number for number, identity in enumerate(identities)}
        #: By guard, the combinations in which it says yes.
        self._yes = {
            identity: self._always // ((1 << stride) + 1) for identity, stride in self._strides.items()
        }

    def depends_on(self, table: int, guard: _Guard) -> bool:
        return bool((table ^ (table >> self._strides[guard.identity])) & self._yes[guard.identity])

    def writes_in(
        self, graph: Graph, guards: Mapping[str, _Guard], callees: Callees, *, is_called: bool
    ) -> dict[tuple[str, str], int]:
        """Returns the table of each write, by its node's key and the ref that it calls."""
        found: dict[tuple[str, str], int] = {}

        def walk(graph: Graph, prefix: str, begins: int) -> int:
            """Fills `found`, and returns the combinations in which a refusal fails the graph."""
            live = {node.id: begins for node in graph.starts}
            # A node waits for all its incoming edges, so a refusal on any path to it stops it.
            stopped = dict.fromkeys(graph.nodes, 0)
            fails = 0
            for node in _in_order(graph):
                key, runs = prefix + node.id, live[node.id] & ~stopped[node.id]
                if (ref := ref_of(node.spec)) and callees.writes(ref):
                    found[key, ref] = runs
                no = runs & ~self._yes[guards[key].identity] if key in guards else 0
                if node.type == Type.FOREACH:
                    no = walk(node.body, f"{key}/", runs)
                    no = 0 if node.goes_on_after_errors else no
                is_handled = node.type == Type.CONDITION or any(
                    when in (False, ON_ERROR) for _, when in node.edges
                )
                stops = stopped[node.id] | (0 if is_handled else no)
                fails |= stops
                for target, when in node.edges:
                    live[target] = live.get(target, 0) | _live(node, when, runs, no)
                    stopped[target] |= stops
            return fails

        fails = walk(graph, "", self._always)
        return {**found, (_CALLERS, ""): self._always & ~fails} if is_called else found


def _live(node: Node, when: Any, runs: int, no: int) -> int:
    """The table of an edge. `no` has the combinations in which its node runs, and is false or refused."""
    if when is False or (when == ON_ERROR and node.type == Type.APPROVAL):
        return no
    # Any other node may fail whatever the guards say.
    return runs if when == ON_ERROR or (when is None and node.type == Type.CONDITION) else runs & ~no


def _earlier_forms(
    key: str, ref: str, old: Mapping[tuple[str, str], int], new: Mapping[tuple[str, str], int]
) -> list[int]:
    """The tables that a write must stay within. A ref that is new has none: it is new access anyway."""
    if (key, ref) in old:
        return [old[key, ref]]
    same = {write: table for write, table in old.items() if write[1] == ref}
    if renamed := [table for write, table in same.items() if write not in new]:
        return renamed
    anywhere = 0
    for table in same.values():
        anywhere |= table
    return [anywhere] if same else []


def _guards_in(
    graph: Graph, prefix: str, outer: Mapping[str, str], callees: Callees
) -> Iterator[tuple[str, _Guard]]:
    """Yields each guard by its key. `outer` has a digest of each computed value around the loop, by name."""
    values = dict(outer)
    for node in _in_order(graph):
        key, ref = prefix + node.id, ref_of(node.spec)
        if node.type in COMPUTED_TYPES:
            values[node.id] = _digest_of(node, values)
        if node.type == Type.CONDITION:
            yield key, _Guard(values[node.id], f"the condition {key}")
        elif node.type == Type.APPROVAL:
            need = requirement_of(node.spec, key)
            who = [sorted(need.roles), sorted(need.groups), sorted(need.members)]
            yield key, _Guard(digest([key, who, need.count, need.allow_self_approval]), f"the approval {key}")
        elif node.type == Type.WORKFLOW and callees.asks(ref):
            yield key, _Guard(digest([key, ref, _digest_of(node, values)]), f"the approval in {key}")
        elif node.type == Type.FOREACH:
            # No node's id is empty, so that name can stand for the loop's items.
            inner = {**values, "": _digest_of(node, values)}
            yield from _guards_in(node.body, f"{key}/", inner, callees)


def _digest_of(node: Node, values: Mapping[str, str]) -> str:
    """Covers a node's templates, and those of the transforms and conditions that they read."""
    sources = [templates.template_in(node.spec, name) for name in templates.FIELDS]
    paths = [path for _, path in templates.paths_read(sources)]
    read = [
        "".join(path[1:2]) if path[0] == "nodes" else ""
        for path in paths
        if path[0] not in ("input", "run", "principal")
    ]
    return digest([sources, [values.get(name) for name in read]])


def _in_order(graph: Graph) -> list[Node]:
    after = {node.id: [target for target, _ in node.edges] for node in graph.nodes.values()}
    return [graph.nodes[name] for name in TopologicalSorter(after).static_order()][::-1]


def _shape_of(graph: Graph) -> dict[str, Any]:
    return {
        node.id: [
            ref_of(node.spec),
            set(node.edges),
            (node.goes_on_after_errors, _shape_of(node.body)) if node.type == Type.FOREACH else None,
        ]
        for node in graph.nodes.values()
    }
