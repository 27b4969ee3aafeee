import threading

from apps.ledger.models import Step
from tests.support.graphs import BROKEN, approval, by_order, condition, foreach, lookup, orders, refund, value
from tests.support.network import eventually
from tests.support.upstream import DROP, Answer

EACH = refund("{{ item }}")
REFUSAL = Answer(status=422)


def test_a_loop_keeps_to_its_bound_and_gives_results_in_order(api, shop):
    three, lock, inside, most = threading.Barrier(3, timeout=20), threading.Lock(), [], []

    def answer(request):
        with lock:
            inside.append(request)
            most.append(len(inside))
        three.wait()
        inside.remove(request)
        return Answer({"path": request.path})

    shop.default = answer
    each = "{{ index }}{{ nodes.sign.output }}{{ nodes.pay.output.path }}"
    loop = foreach("input.orders", {"pay": EACH}, concurrency=3, output=each)
    api.define({"sign": value(":"), "all": loop}, "sign>all")

    run = api.flow({"orders": list("abcdef")})

    assert run["output"] == [f"{index}:/orders/{order}/refunds" for index, order in enumerate("abcdef")]
    assert max(most) == 3
    assert api.nodes(run)["all/5/pay"] == "succeeded"
    assert api.flow({"orders": []})["output"] == []
    assert "items: Expected a list." in api.flow({"orders": "ab"})["error"]["message"]


def test_loops_nest(api):
    inner = foreach("{{ item }}", {"sum": value("{{ nodes.row.output * 10 + item }}")})
    api.define(
        {"rows": foreach([[1, 2], [], [3]], {"row": value("{{ index }}"), "cells": inner}, "row>cells")}
    )

    assert api.flow()["output"] == [[1, 2], [], [23]]


def test_a_failed_item_stops_the_loop_unless_it_is_to_continue(api, shop):
    by_order(shop, b=REFUSAL)
    for mode in ("stop", "continue"):
        api.define({"all": foreach(list("abc"), {"pay": EACH}, concurrency=1, on_error=mode)}, name=mode)

    stopped, continued = api.flow(name="stop"), api.flow(name="continue")

    assert stopped["error"]["message"].startswith("The node all/1/pay failed.")
    assert api.nodes(stopped) == {"all": "failed", "all/0/pay": "succeeded", "all/1/pay": "failed"}
    assert [one.get("error", {}).get("node") for one in continued["output"]] == [None, "all/1/pay", None]
    assert orders(shop) == [*"ab", *"abc"]


def test_what_waits_in_a_failed_loop_is_closed_before_the_run_goes_on(api, shop):
    def refuse(request):
        eventually(api.pending)
        return REFUSAL

    by_order(shop, bad=refuse)
    body = {"first": condition("index == 0"), "ask": approval(), "pay": refund("bad")}
    loop = foreach([1, 2], body, "first-true>ask first-false>pay")
    api.define({"all": loop, "tell": value("{{ nodes.all.error.details.node }}")}, "all-error>tell")

    run = api.ended(api.flow())

    assert (run["output"], api.nodes(run)["all/0/ask"], api.pending()) == ("all/1/pay", "canceled", [])
    assert api.steer(run, "replay", mode="recorded")["output"] == "all/1/pay"


def test_a_run_does_not_go_on_past_a_failed_item_that_has_a_write_in_doubt(api, shop):
    def refuse(request):
        eventually(api.in_doubt)
        return REFUSAL

    by_order(shop, lost=DROP, bad=refuse)
    api.define({"all": foreach([1], {"pay": refund("lost"), "look": lookup("bad")}, on_error="continue")})

    run = api.flow()
    assert (run["status"], run["waiting_on"]["reason"]) == ("paused", "in_doubt")
    api.resolve("happened")

    assert (api.ended(run)["status"], orders(shop)) == ("succeeded", ["lost"])


def test_a_spent_budget_ends_the_run_whatever_would_go_on(api, shop):
    api.define(
        {
            "all": foreach(
                list("abcd"), {"pay": EACH, "oh": value()}, "pay-error>oh", concurrency=1, on_error="continue"
            )
        }
    )
    api.apply(budgets=[{"name": "each", "amount": "0.004", "period": "run", "workflow": "flow"}])

    run = api.flow()
    api.patch("/budgets/each", {"amount": 1})

    assert (run["error"]["code"], orders(shop)) == ("BUDGET_EXCEEDED", ["a", "b"])
    assert (api.steer(run, "retry")["status"], orders(shop)) == ("succeeded", list("abcd"))


def test_a_long_loop_resumes_retries_and_replays_from_its_batches(workspace, api, shop):
    shop.will(Answer(), REFUSAL)
    body = {"rare": condition("item % 120 == 110"), "ask": approval(), "pay": refund("{{ string(item) }}")}
    loop = foreach("input.items", body, "rare-true>ask ask>pay", output="{{ item * 2 }}", concurrency=1)
    api.define({"all": loop})
    run = api.flow({"items": list(range(250))})
    with workspace.scope():
        read_on_resuming = Step.objects.filter(is_folded=False).count()

    for _ in range(2):
        api.decide()
        api.settled(run)
    retried = api.steer(run, "retry")

    assert read_on_resuming == len(["all", "all/0-99"]) + 10 * 3 + 2
    assert (retried["output"], orders(shop)) == (list(range(0, 500, 2)), ["110", "230", "230"])
    assert "all/110/pay" not in api.nodes(retried)
    assert api.steer(retried, "replay", mode="recorded")["output"] == retried["output"]
    assert api.failed_evidence(retried) == []
    page = api.pages.get(f"/console/runs/{run['id']}/?loop=all&item=230").text
    assert "all, item 230" in page
    assert "more steps are not listed" in page


def test_a_loop_has_a_limit_that_counts_the_loops_around_it(api):
    inner = foreach("input.items", {"never": BROKEN})
    api.define({"outer": foreach("input.items", {"inner": inner}, concurrency=1)})

    assert (
        "outer/0/inner failed. items: A loop may have 100000"
        in api.flow({"items": [0] * 400})["error"]["message"]
    )
