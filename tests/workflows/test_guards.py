"""Which changes take a guard from in front of a write, and which approvals guard nothing."""

from itertools import pairwise

import pytest

from apps.workflows import guards
from apps.workflows.graphs import Graph
from tests.support.graphs import approval, child, condition, foreach, graph, lookup, refund, value

CALLEES = guards.Callees(writes=lambda ref: ref == "refund", asks=lambda ref: ref == "workflow:signoff")
NODES = {
    "start": value("{{ input.amount }}"),
    "large": condition("nodes.start.output > 100"),
    "open": condition("input.open"),
    "ask": approval(),
    "again": approval(),
    "signoff": child("signoff"),
    "look": lookup(),
    "note": value(),
    "pay": refund(),
    "repay": refund("8"),
}
BRANCHED = "start>large large-true>ask large-false>pay ask>pay"


def flow(edges, **changes):
    ends = {edge[end] for edge in graph({}, edges)["edges"] for end in ("from", "to")}
    return graph({name: node for name, node in (NODES | changes).items() if name in ends}, edges)


@pytest.mark.parametrize(
    ("before", "after", "lost"),
    [
        (flow("ask>pay"), flow("start>pay"), "the approval ask"),
        (flow("ask>pay"), flow("start>ask start>pay"), "the approval ask"),
        (flow("ask>pay"), flow("pay>ask"), "the approval ask"),
        (flow("ask>pay"), flow("ask>pay ask-false>pay"), "the approval ask"),
        (flow("ask>pay"), flow("ask>pay ask-error>note note>pay"), "the approval ask"),
        (flow("ask>pay"), flow(BRANCHED), "the approval ask"),
        (
            flow("ask>pay"),
            flow(
                "ask>pay", ask=approval(approvers={"roles": ["dev"], "groups": [], "members": [], "count": 1})
            ),
            "the approval ask",
        ),
        (flow("ask>again again>pay"), flow("ask>pay"), "the approval again"),
        (flow("start>ask ask>pay start>pay"), flow("start>pay"), "the approval ask"),
        (flow("signoff>pay"), flow("start>pay"), "the approval in signoff"),
        (flow("open-true>pay"), flow("open>pay"), "the condition open"),
        (flow("open-true>pay"), flow("open-false>pay"), "the condition open"),
        (flow("open-true>pay"), flow("open-true>pay start>pay"), "the condition open"),
        (flow(BRANCHED), flow(BRANCHED, large=condition("false")), "the condition large"),
        (flow(BRANCHED), flow(BRANCHED, start=value(0)), "the condition large"),
        (flow("start>repay ask>pay"), flow("start>repay start>pay"), "the approval ask"),
        (flow("start>repay start>pay", repay=lookup()), flow("ask>pay"), None),
        (flow("ask>pay"), flow("ask>note note>pay"), None),
        (flow("ask>pay"), flow("ask>pay ask-false>note"), None),
        (flow("ask>pay"), flow("ask>again again>pay"), None),
        (flow("ask>pay"), flow("ask>pay", ask=approval("Really?"), pay=refund("9")), None),
        (flow("ask>pay"), flow("ask>repay"), None),
        (flow("ask>look"), flow("start>look"), None),
        (flow(BRANCHED), flow("ask>pay"), None),
        (flow("open-true>note open-false>pay note>pay"), flow("start>pay"), None),
    ],
)
def test_a_change_weakens_a_guard_only_if_a_write_can_newly_get_past_it(before, after, lost):
    assert guards.weakened(before, after, CALLEES) == ([f"pay (refund) gets past {lost}"] if lost else [])


def test_a_write_does_not_escape_by_a_new_id_a_copy_or_a_loop():
    looped = flow("start>each", each=foreach([1], {"pay": refund()}))
    asks_each = flow("each>pay", each=foreach([1], {"ask": approval()}))
    carries_on = flow("each>pay", each=foreach([1], {"ask": approval()}, on_error="continue"))
    changes = [
        (flow("ask>pay"), flow("start>repay"), "repay (refund) gets past the approval ask"),
        (flow("ask>pay"), flow("ask>pay start>repay"), "repay (refund) gets past the approval ask"),
        (flow("ask>pay"), looped, "each/pay (refund) gets past the approval ask"),
        (asks_each, carries_on, "pay (refund) gets past the approval each/ask"),
    ]

    for before, after, found in changes:
        assert guards.weakened(before, after, CALLEES) == [found]


def test_an_approval_in_a_called_workflow_guards_what_its_caller_does_next():
    before, after = flow("start>ask"), flow("start>note")

    assert guards.weakened(before, after, CALLEES) == []
    assert guards.weakened(before, after, CALLEES, is_called=True) == [
        "what its callers do next gets past the approval ask"
    ]


@pytest.mark.parametrize("count", [guards.MAX_GUARDS, 200])
def test_a_long_chain_of_guards_loses_none_unseen(count):
    def chain(numbers, order="7"):
        nodes = {f"ask{number}": approval() for number in numbers} | {"pay": refund(order)}
        return graph(nodes, " ".join(f"{one}>{other}" for one, other in pairwise(nodes)))

    assert guards.weakened(chain(range(count)), chain(range(count), "8"), CALLEES) == []
    assert len(guards.weakened(chain(range(count)), chain(range(1, count)), CALLEES)) == 1


@pytest.mark.parametrize(
    ("spec", "idle"),
    [
        (flow(BRANCHED), []),
        (flow("ask>note note>look"), []),
        (flow("each>pay", each=foreach([1], {"ask": approval()})), []),
        (flow("start>ask start>pay"), ["nodes[1]"]),
        (flow("ask>note pay>note"), ["nodes[0]"]),
        (flow("ask-false>pay"), ["nodes[0]"]),
        (flow("ask>pay ask-error>pay"), ["nodes[0]"]),
        (flow("pay>each", each=foreach([1], {"ask": approval()})), ["nodes[1].nodes[0]"]),
    ],
)
def test_an_approval_is_idle_if_no_call_waits_for_its_yes(spec, idle):
    assert [place for place, _ in guards.idle_approvals(Graph(spec))] == idle
