import threading

from tests.support.graphs import (
    BROKEN,
    SLOW,
    approval,
    by_order,
    child,
    condition,
    foreach,
    llm,
    lookup,
    orders,
    question,
    refund,
    value,
    wait,
)
from tests.support.network import eventually
from tests.support.upstream import DROP, Answer

REFUSAL = Answer(status=422)


def test_a_retry_makes_again_only_what_failed_unhandled(api, shop, model):
    shop.will(REFUSAL, Answer(), REFUSAL)
    nodes = {
        "ask": approval(),
        "think": llm(),
        "handled": refund("handled"),
        "done": refund("done", idempotency_key="{{ run.id }}"),
        "last": refund("{{ run.id }}"),
    }
    api.define(nodes, "ask>think think>handled handled-error>done done>last")
    failed = api.flow()
    api.decide()
    api.ended(failed)

    retried = api.post(f"/workflows/flow/runs/{failed['id']}/retry?wait=50")

    assert (retried["status"], retried["source_run_id"]) == ("succeeded", failed["id"])
    assert orders(shop) == ["handled", "done", failed["id"], failed["id"]]
    assert (len(model.received), len(api.all("/approvals")), api.failed_evidence(retried)) == (1, 1, [])


def test_a_retry_goes_on_from_two_branches_that_both_failed(api, shop):
    both = threading.Barrier(2, timeout=20)
    shop.will(*[lambda request: (both.wait(), REFUSAL)[1]] * 2)
    api.define({"a": refund("a"), "b": refund("b")})

    assert api.steer(api.flow(), "retry")["status"] == "succeeded"


def test_a_retry_does_not_send_what_a_person_failed(api, shop):
    shop.will(DROP)
    api.define({"pay": refund()})
    run = api.flow()
    api.resolve("fail")

    assert api.steer(api.ended(run), "retry")["status"] == "failed"
    assert orders(shop) == ["7"]


def test_a_retry_with_other_input_asks_again_and_repeats_no_write(api, shop):
    by_order(shop, typo=REFUSAL)
    nodes = {"note": refund("{{ input.note }}"), "ask": approval(), "look": lookup("{{ input.order }}")}
    api.define(nodes, "note>ask ask>look")

    def retry(run, **given):
        return api.post(f"/workflows/flow/runs/{run['id']}/retry?wait=50", {"input": given})

    failed = api.flow({"note": "a", "order": "typo"})
    api.decide()
    refused = retry(api.ended(failed), note="b", order="7")
    retried = retry(refused, note="a", order="7")
    assert (refused["error"]["code"], retried["status"]) == ("JOURNAL_MISMATCH", "waiting_approval")
    api.decide()

    assert (api.ended(retried)["status"], orders(shop), orders(shop, "GET")) == (
        "succeeded",
        ["a"],
        ["typo", "7"],
    )


def test_a_retry_with_other_items_does_not_write_for_one_of_them_again(api, shop):
    by_order(shop, a=REFUSAL)
    api.define({"all": foreach("input.items", {"pay": refund("{{ item }}")}, concurrency=1)})
    failed = api.flow({"items": ["b", "a"]})

    retried = api.post(f"/workflows/flow/runs/{failed['id']}/retry?wait=50", {"input": {"items": ["c", "b"]}})

    assert (retried["error"]["code"], orders(shop)) == ("JOURNAL_MISMATCH", ["b", "a"])


def test_the_three_replays_reach_through_children(api, shop, model):
    api.define(
        {"think": llm(), "look": lookup(), "pay": refund("{{ run.id }}")}, "think>look look>pay", name="inner"
    )
    nodes = {
        "size": question(),
        "ask": approval(),
        "nap": wait(0.1),
        "all": foreach([1], {"inner": child("inner")}),
    }
    api.define(nodes, "size>ask ask>nap nap>all")

    def see_through(run):
        api.steer(run, "resume", input={})
        api.decide()
        return api.ended(run)

    def sent():
        return len(model.received), len(orders(shop, "GET")), len(set(orders(shop)))

    source = see_through(api.flow())
    recorded = api.steer(source, "replay", mode="recorded")
    assert (recorded["output"], recorded["cost"], sent()) == (source["output"], "0", (1, 1, 1))
    assert (api.steer(source, "replay", mode="rehearsal")["output"], sent()) == (source["output"], (2, 2, 1))
    assert len(api.post(f"/runs/{source['id']}/replay?dry_run=true", {"mode": "live"})["writes"]) == 1
    live = see_through(api.post(f"/workflows/flow/runs/{source['id']}/replay?wait=50"))
    assert (live["origin"], sent()) == ("live", (3, 3, 2))
    assert api.failed_evidence(recorded) == []


def test_a_recorded_replay_on_another_version_names_the_first_node_that_differs(api):
    api.define({"look": lookup(), "sum": value(1)}, "look>sum")
    source = api.flow()
    api.define({"look": lookup(), "sum": value(2)}, "look>sum")

    assert api.steer(source, "replay", mode="recorded", version=2)["diverged_at"] == "sum"


def test_a_recorded_replay_of_a_failed_run_fails_as_that_did_whichever_branch_is_quicker(api, shop):
    def refuse(request):
        eventually(lambda: "slow" in orders(shop))
        return REFUSAL

    by_order(shop, bad=refuse, slow=SLOW)
    api.define({name: refund(name) for name in ("bad", "a", "b", "slow", "never")}, "a>b b>slow slow>never")
    source = api.flow(wait=0)
    eventually(lambda: api.nodes(source).get("bad") == "failed")
    shop.release.set()
    source = api.ended(source)

    replayed = api.steer(source, "replay", mode="recorded")

    assert (replayed["error"], api.nodes(replayed)) == (source["error"], api.nodes(source))


def test_a_recorded_replay_that_waits_for_a_child_ignores_a_failure_that_its_source_never_reached(api, shop):
    api.define({"all": foreach(list(range(10)), {"look": lookup()}, concurrency=1)}, name="inner")
    nodes = {"ask": approval(), "inner": child("inner"), "slow": refund("slow"), "never": BROKEN}
    api.define(nodes, "slow>never")
    by_order(shop, slow=SLOW)
    source = api.flow(wait=0)
    eventually(lambda: api.nodes(source).get("inner") == "succeeded" and "slow" in orders(shop))
    api.post(f"/approvals/{api.pending()[0]['id']}/reject")
    eventually(lambda: api.nodes(source)["ask"] == "failed")
    shop.release.set()
    source = api.ended(source)
    assert "never" not in api.nodes(source)

    replayed = api.ended(api.steer(source, "replay", mode="recorded"))

    assert (replayed["diverged_at"], replayed["error"]) == (None, source["error"])


def test_a_live_replay_from_inside_a_loop_takes_earlier_items_over_and_asks_for_approval_anew(api, shop):
    api.define(
        {"ask": approval(), "all": foreach(list("abc"), {"pay": refund("{{ item }}")}, concurrency=1)},
        "ask>all",
    )
    source = api.flow()
    api.decide()

    replayed = api.steer(api.ended(source), "replay", mode="live", from_step="all/2/pay")
    assert replayed["status"] == "waiting_approval"
    api.decide()

    assert (api.ended(replayed)["status"], orders(shop)) == ("succeeded", [*"abc", "c"])


def test_a_workflow_reruns_only_its_own_runs(api):
    api.define({"one": value()})

    assert api.refused("POST", f"/workflows/flow/runs/{api.run()['id']}/replay")["status"] == 404


def with_input(api, run, **given):
    return api.post(f"/workflows/flow/runs/{run['id']}/retry?wait=20", {"input": given})


def test_a_write_is_remembered_through_a_retry_that_skipped_it(api, shop):
    by_order(shop, typo=REFUSAL)
    nodes = {"go": condition("input.go"), "pay": refund(), "look": lookup("{{ input.ref }}")}
    api.define(nodes, "go-true>pay pay>look go-false>look")

    skipped = with_input(api, api.flow({"go": True, "ref": "typo"}), go=False, ref="typo")

    assert with_input(api, skipped, go=True, ref="ok")["status"] == "succeeded"
    assert orders(shop) == ["7"]


def test_a_failed_write_that_its_loop_was_excused_is_not_sent_again(api, shop):
    by_order(shop, a=Answer(status=500), typo=REFUSAL)
    nodes = {"all": foreach(["a"], {"pay": refund("{{ item }}")}), "look": lookup("{{ input.ref }}")}
    api.define(nodes, "all-error>look")

    assert with_input(api, api.flow({"ref": "typo"}), ref="ok")["status"] == "succeeded"
    assert orders(shop) == ["a"]


def test_an_approval_in_a_loop_is_asked_for_again_by_a_live_replay(api, shop):
    api.define({"all": foreach([1], {"ask": approval()}), "pay": refund("{{ input.order }}")}, "all>pay")
    source = api.flow({"order": "7"})
    api.decide()

    replay = api.steer(api.ended(source), "replay", mode="live", from_step="pay", input={"order": "9"})

    assert (replay["status"], orders(shop)) == ("waiting_approval", ["7"])


def test_an_approval_in_a_child_covers_neither_another_input_nor_a_replay(api, shop):
    by_order(shop, typo=REFUSAL)
    api.define({"ask": approval()}, name="inner")
    api.define({"gate": child("inner"), "pay": refund("{{ input.order }}")}, "gate>pay")
    source = api.flow({"order": "typo"})
    api.decide()

    retry = with_input(api, api.ended(source), order="9")
    replay = api.steer(source, "replay", mode="live", from_step="pay", input={"order": "8"})

    assert (retry["status"], orders(shop)) == ("waiting_approval", ["typo"])
    assert "gate holds an approval" in replay["error"]["message"]


def test_a_dry_run_lists_the_writes_of_a_loop_that_was_taken_over(api, shop):
    api.define({"all": foreach(["a", "b"], {"pay": refund("{{ item }}")}), "look": lookup()}, "all>look")
    replay = api.steer(api.flow(), "replay", mode="live", from_step="look")

    assert len(api.post(f"/runs/{replay['id']}/replay?dry_run=true", {"mode": "live"})["writes"]) == 2


def test_a_retry_that_cannot_go_on_cancels_its_children(api, shop):
    by_order(shop, typo=REFUSAL)
    api.define({"ask": approval()}, name="inner")
    nodes = {
        "go": condition("input.go"),
        "kid": child("inner"),
        "first": lookup("{{ input.order }}"),
        "pay": refund("{{ input.order }}"),
        "look": lookup("typo"),
    }
    api.define(nodes, "go-true>kid first>pay pay>look")

    retry = with_input(api, api.flow({"go": False, "order": "1"}), go=True, order="2")

    assert api.ended(retry)["error"]["code"] == "JOURNAL_MISMATCH"
    assert api.pending() == []


def test_a_write_that_waits_to_be_tried_again_is_dropped_when_the_run_fails(api, shop):
    def refuse(_request):
        eventually(lambda: orders(shop))
        return REFUSAL

    by_order(shop, bad=refuse, busy=Answer(status=503, headers={"Retry-After": "8"}))
    api.patch("/tools/refund", {"max_attempts": 3})
    api.define({"look": lookup("bad"), "pay": refund("busy")})

    assert (api.ended(api.flow())["status"], orders(shop)) == ("failed", ["busy"])
