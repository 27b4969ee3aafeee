"""Two people's changes to one draft are both kept."""

from apps.workflows.merging import merge
from tests.support.graphs import approval, foreach, graph, refund, value

OPENED = graph({"one": value(), "pay": refund()}, "one>pay")


def edges_of(merged):
    return {f"{edge['from']}>{edge['to']}" for edge in merged.definition["edges"]}


def test_their_approval_survives_my_new_argument():
    theirs = graph({"one": value(), "pay": refund("8"), "ask": approval()}, "one>ask ask>pay")
    mine = graph({"one": value(), "pay": refund(arguments={"order": "7", "amount": 5})}, "one>pay")

    merged = merge(OPENED, theirs, {**mine, "description": "Mine."})

    both = refund(arguments={"order": "8", "amount": 5})
    assert merged.definition == {
        **graph({"one": value(), "pay": both, "ask": approval()}, "one>ask ask>pay"),
        "description": "Mine.",
    }
    assert merged.contested == []


def test_a_removal_stands_unless_the_other_changed_that_node():
    removed, changed = graph({"one": value()}), graph({"one": value(), "pay": refund("8")}, "one>pay")

    assert merge(OPENED, removed, OPENED).definition == merge(OPENED, OPENED, removed).definition == removed
    for merged in (merge(OPENED, removed, changed), merge(OPENED, changed, removed)):
        assert merged.definition == changed
        assert merged.contested == ["One of you removed the node pay, which the other uses. It is kept."]


def test_a_write_that_is_kept_never_loses_what_led_to_it():
    opened = graph({"one": value(), "ask": approval(), "pay": refund()}, "one>ask ask>pay")
    mine = graph({"one": value(), "ask": approval(), "pay": refund("8")}, "one>ask ask>pay")

    assert edges_of(merge(opened, graph({"one": value()}), mine)) == {"one>ask", "ask>pay"}


def test_two_nodes_in_the_same_edge_are_pointed_out():
    theirs, mine = (
        graph({"one": value(), "pay": refund(), name: approval()}, f"one>{name} {name}>pay") for name in "ab"
    )

    assert merge(OPENED, theirs, mine).contested == [
        "You both changed what leads to the node pay. Both edges are kept."
    ]


def test_a_loops_nodes_are_merged_too_and_true_is_not_one():
    def looped(first, second):
        return graph({"each": foreach([1], {"first": value(first), "second": value(second)})})

    merged = merge(looped(1, 1), looped(True, 1), looped(1, 2))

    assert [repr(node["value"]) for node in merged.definition["nodes"][0]["nodes"]] == ["True", "2"]
