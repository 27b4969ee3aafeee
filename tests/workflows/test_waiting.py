import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from apps.ledger.models import Run
from tests.support.graphs import SLOW, approval, by_order, orders, question, refund, value, wait
from tests.support.network import eventually

SIZE = {"type": "object", "properties": {"size": {"type": "integer"}}, "required": ["size"]}


def test_an_approval_node_waits_with_no_lease_for_someone_else(workspace, api, shop):
    dev, boss = workspace.member("dev"), workspace.member("viewer")
    ask = {
        "type": "approval",
        "message": "Refund {{ input.order }}?",
        "approvers": {"members": [boss.email, dev.email]},
    }
    api.define({"ask": ask, "pay": refund()}, "ask>pay", output="{{ nodes.ask.output }}")
    run = dev.flow({"order": "7"})
    [request] = boss.pending()

    assert (run["status"], request["arguments"], shop.received) == (
        "waiting_approval",
        {"message": "Refund 7?"},
        [],
    )
    with workspace.scope():
        assert Run.objects.get().lease_expires_at is None
    for outsider in (dev, api):
        assert outsider.refused("POST", f"/approvals/{request['id']}/approve")["status"] == 403
    assert "Refund 7?" in boss.pages.get(f"/console/approvals/{request['id']}/").text
    boss.decide(note="Fine.")

    assert dev.ended(run)["output"] == {"approved": True, "by": [boss.email], "notes": ["Fine."]}
    assert (orders(shop), api.failed_evidence(run)) == (["7"], [])


def test_a_rejection_takes_the_false_edge_or_else_fails_the_run(api, shop):
    api.define({"ask": approval(), "pay": refund(), "no": value("no")}, "ask>pay ask-false>no")
    api.define({"ask": approval(), "pay": refund()}, "ask-true>pay", name="strict")

    ended = []
    for name in ("flow", "strict"):
        run = api.flow(name=name)
        api.decide("reject")
        ended.append(api.ended(run))

    assert (ended[0]["output"], ended[1]["error"]["code"], shop.received) == (
        {"no": "no"},
        "APPROVAL_REJECTED",
        [],
    )


def test_an_approval_that_nobody_gives_expires(api):
    api.define({"ask": approval(expires_in_seconds=1), "no": value()}, "ask-false>no")

    assert api.ended(api.flow())["error"]["code"] == "APPROVAL_EXPIRED"


def test_two_branches_approved_at_nearly_the_same_time_meet_in_one_join(api, shop):
    api.apply(
        rules=[
            {
                "name": "ask",
                "when": "args.order == 'b'",
                "tools": ["refund"],
                "action": "require_approval",
                "allow_self_approval": True,
            }
        ]
    )
    api.define({"a": approval(), "b": refund("b"), "join": refund("{{ input.n }}")}, "a>join b>join")

    for gap in (0, 0.01, 0.03, 0.06):
        run = api.flow({"n": str(gap)})
        first, second = api.pending()
        with ThreadPoolExecutor() as people:
            earlier = people.submit(api.post, f"/approvals/{first['id']}/approve")
            time.sleep(gap)
            api.post(f"/approvals/{second['id']}/approve")
            earlier.result()
        assert api.ended(run)["status"] == "succeeded"

    assert orders(shop) == ["b", "0", "b", "0.01", "b", "0.03", "b", "0.06"]


def test_waits_end_while_another_branch_is_still_in_a_call(api, shop):
    by_order(shop, slow=SLOW)
    nodes = {
        "ask": approval(),
        "size": question(),
        "nap": wait(1.5),
        **{n: refund(n) for n in ("slow", "a", "b", "c")},
    }
    api.define(nodes, "ask>a size>b nap>c")
    run = api.flow(wait=0)
    eventually(lambda: api.pending() and api.get(f"/runs/{run['id']}")["questions"])

    api.decide()
    api.post(f"/runs/{run['id']}/resume", {"input": {}})

    eventually(lambda: sorted(orders(shop)) == ["a", "b", "c", "slow"])
    assert api.nodes(run)["slow"] == "running"
    shop.release.set()
    assert api.ended(run)["status"] == "succeeded"


def test_a_question_can_be_answered_while_its_run_is_queued_again(workspace, api):
    api.define({"ask": question()})
    run = api.flow()
    with workspace.scope():
        Run.objects.update(status="queued", waiting_on=None, due_at=datetime.now(UTC) + timedelta(hours=1))

    assert api.get(f"/runs/{run['id']}")["questions"] == run["questions"] != []
    assert api.steer(run, "resume", input={})["status"] == "succeeded"


def test_an_input_node_asks_checks_the_answer_and_can_be_declined(workspace, api, mailbox):
    dev = workspace.member("dev")
    api.define({"ask": question("Size of {{ input.what }}?", schema=SIZE)})
    run, declined = dev.flow({"what": "it"}), dev.flow({"what": "that"})
    [asked] = run["questions"]

    assert (run["status"], asked["message"], asked["schema"], asked["step_key"]) == (
        "waiting_input",
        "Size of it?",
        SIZE,
        "ask",
    )
    assert (
        dev.refused("POST", f"/runs/{run['id']}/resume", {"input": {"size": "L"}})["details"]["field"]
        == "input.size"
    )
    assert (
        workspace.member("dev").refused("POST", f"/runs/{run['id']}/resume", {"input": {"size": 1}})["status"]
        == 403
    )
    assert eventually(lambda: mailbox.subjects_for(dev))[0].endswith("A run of flow asks for input")
    dev.pages.post(f"/console/runs/{run['id']}/answer/", question=asked["id"], field_0="42")
    assert dev.ended(run)["output"] == {"size": 42}
    assert dev.steer(declined, "resume", decline=True)["error"]["code"] == "INPUT_DECLINED"
    assert len(api.all("/audit-events?action=run.input_given")) == 2


def test_a_wait_holds_no_worker_and_ends_at_its_time(workspace, api):
    api.define({"nap": {"type": "wait", "until": "{{ input.until }}"}})
    until = datetime.now(UTC) + timedelta(seconds=3)
    run = api.flow({"until": until.isoformat()}, wait=0)

    waiting_on = eventually(lambda: api.get(f"/runs/{run['id']}")["waiting_on"])

    with workspace.scope():
        assert Run.objects.values_list("lease_expires_at", "due_at").get() == (None, until)
    assert waiting_on["reason"] == "wait"
    assert datetime.fromisoformat(api.ended(run)["ended_at"]) >= until


def test_a_run_that_waits_for_days_can_be_paused_canceled_or_expire(api):
    api.define({"nap": wait(3 * 86400), "ask": approval(), "size": question()})
    run, overdue = api.flow(), api.flow(deadline_seconds=1.5)

    assert api.steer(run, "pause")["status"] == "paused"
    assert api.steer(run, "resume")["status"].startswith("waiting_")
    assert api.steer(run, "cancel")["status"] == "canceled"
    assert api.ended(overdue)["status"] == "expired"
    assert (set(api.nodes(run).values()), set(api.nodes(overdue).values())) == ({"canceled"}, {"expired"})
    assert api.pending() == api.failed_evidence(run) == []


def test_a_sandbox_asks_for_no_approval_waits_for_no_time_and_sends_no_write(api, shop):
    api.define({"ask": approval(), "nap": wait(86400), "pay": refund()}, "ask>nap nap>pay")

    assert api.flow(sandbox=True)["output"]["dry_run"] is True
    assert api.all("/approvals") == shop.received == []
