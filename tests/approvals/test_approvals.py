import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import Api
from tests.support.network import eventually
from tests.support.openai import calls
from tests.support.upstream import DROP, Answer

ORDER = {"order": "7", "amount": 150}


@pytest.fixture(autouse=True)
def rule(api):
    api.post(
        "/rules",
        {"name": "large", "tools": ["refund"], "when": "args.amount > 100", "action": "require_approval"},
    )


@pytest.fixture
def dev(workspace):
    return workspace.member("dev")


@pytest.fixture
def waiting(dev, model):
    model.will(calls(("lookup", ORDER)), calls(("refund", ORDER)))
    return dev.run("Refund order 7")


def pending(api):
    return api.all("/approvals?status=pending")


def decide(api, decision="approve", approval=None, **body):
    return api.send("POST", f"/approvals/{(approval or pending(api)[0])['id']}/{decision}", body)


def posts(shop):
    return [request for request in shop.received if request.method == "POST"]


def test_a_run_waits_and_goes_on_by_itself(workspace, api, dev, shop, waiting):
    [asked] = api.all(f"/approvals?status=pending&run_id={waiting['id']}")
    assert (waiting["status"], waiting["waiting_on"]["id"]) == ("waiting_approval", asked["id"])
    assert (asked["arguments"], asked["version"], asked["principal"]) == (ORDER, 1, dev.email)
    assert asked["request"] == {
        "method": "POST",
        "url": f"{shop.url}/orders/7/refunds",
        "body": {"amount": 150},
    }
    assert asked["lead_up"]["input"] == "Refund order 7"
    assert [step["target"] for step in asked["lead_up"]["steps"]][1] == "tool:http:lookup"
    assert posts(shop) == []

    assert decide(api, note="Fine.").json()["status"] == "approved"

    record = api.record(api.settled(waiting))
    assert (record["run"]["status"], len(posts(shop))) == ("succeeded", 1)
    assert (record["approvals"][0]["votes"][0]["by"], bool(record["approvals"][0]["used_at"])) == (
        api.email,
        True,
    )
    assert record["steps"][3]["decisions"]["approval"] == {"id": asked["id"]}
    assert api.failed_evidence(waiting) == []
    assert api.steer(waiting, "replay", mode="recorded")["status"] == "succeeded"


def test_an_approver_sees_all_of_the_arguments_and_a_viewer_none(workspace, api, dev):
    arguments = {**ORDER, "token": "hidden?", "long": "x" * 20_000 + "end", "to": "a\u202eb"}
    asked = dev.invoke("refund", arguments).json()["approval_id"]

    assert api.get(f"/approvals/{asked}")["arguments"] == arguments
    assert workspace.member("auditor").get(f"/approvals/{asked}")["arguments"]["token"] == "[redacted]"
    assert workspace.member("viewer").get(f"/approvals/{asked}")["arguments"] is None
    assert api.with_key("run").all("/approvals") == []
    for path in (f"/console/approvals/{asked}/", f"/admin/approvals/approval/{asked}/change/"):
        assert all(text in api.pages.get(path).text for text in ("hidden?", "xend", "a\\u202eb"))


def test_a_rejection_goes_back_to_the_model(api, model, shop, waiting):
    decide(api, "reject", note="Too much.")

    assert api.settled(waiting)["status"] == "succeeded"
    error = json.loads(model.received[-1].json["messages"][-1]["content"])["error"]
    assert (error["code"], error["details"]["note"], posts(shop)) == ("APPROVAL_REJECTED", "Too much.", [])
    assert api.failed_evidence(waiting) == []
    assert api.steer(waiting, "replay", mode="recorded")["status"] == "succeeded"


def test_after_its_deadline_the_call_is_refused(api, dev, model, shop):
    api.patch("/rules/large", {"expires_in_seconds": 1})
    model.will(calls(("refund", ORDER)))
    run = dev.start()

    eventually(lambda: api.get(f"/runs/{run['id']}")["status"] == "succeeded")

    [expired] = api.all("/approvals?status=expired")
    assert "APPROVAL_EXPIRED" in model.received[-1].json["messages"][-1]["content"]
    assert (decide(api, approval=expired).status_code, shop.received) == (409, [])


def test_of_two_approvals_at_once_one_counts(workspace, api, shop, waiting):
    [asked], admin = pending(api), workspace.member("admin")

    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda one: decide(one, approval=asked).status_code, [api, admin] * 2)

    assert sorted(answers) == [200, 409, 409, 409]
    assert (api.settled(waiting)["status"], len(posts(shop))) == ("succeeded", 1)


def test_two_branches_that_are_approved_together_both_go_once(api, dev, model, shop):
    model.will(calls(("refund", ORDER), ("refund", {**ORDER, "order": "8"})))
    run = dev.run()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda asked: decide(api, approval=asked), pending(api)))

    assert (api.settled(run)["status"], len(shop.received), len(model.received)) == ("succeeded", 2, 2)


def test_approvers_by_group_and_name_with_a_quorum_for_each_rule(workspace, api, dev, shop):
    ann, bob, eve = (workspace.member("viewer") for _ in range(3))
    api.post("/groups", {"name": "finance", "members": [ann.email, bob.member_id]})
    api.patch("/rules/large", {"approvers": {"groups": ["finance"], "count": 2}})
    api.post("/rules", {"name": "all", "action": "require_approval", "approvers": {"members": [eve.email]}})
    dev.invoke("refund", ORDER)
    [asked] = pending(ann)

    assert asked["arguments"] == ORDER
    assert [decide(one, approval=asked).status_code for one in (api, ann, ann)] == [403, 200, 409]
    assert decide(bob).json()["status"] == "pending"
    assert dev.invoke("refund", ORDER).status_code == 202
    assert decide(eve).json()["status"] == "approved"
    assert dev.invoke("refund", ORDER).json()["status"] == "succeeded"
    assert api.refused("DELETE", "/groups/finance")["code"] == "CONFLICT"
    api.ok("DELETE", f"/members/{ann.member_id}")
    assert api.get("/groups/finance")["members"] == [bob.email]


def test_nobody_approves_their_own_call_not_even_with_a_key(workspace, api):
    key = api.with_key("admin")
    key.invoke("refund", ORDER)

    assert [decide(one).status_code for one in (api, key)] == [403, 403]
    assert decide(workspace.member("admin").with_key("write")).status_code == 403
    api.patch("/rules/large", {"allow_self_approval": True})
    key.invoke("refund", {**ORDER, "order": "8"})
    assert decide(key).json()["status"] == "approved"


@pytest.mark.parametrize("key", ["k", None])
def test_a_direct_call_is_sent_when_it_is_repeated_and_only_once(api, dev, shop, key):
    first, second = (dev.invoke("refund", ORDER, key) for _ in range(2))
    assert (first.status_code, first.json()) == (202, second.json())
    decide(api)
    assert (api.get(f"/runs/{first.json()['run_id']}?wait=1")["status"], shop.received) == (
        "waiting_approval",
        [],
    )
    assert dev.invoke("refund", {**ORDER, "amount": 151}).status_code == 202
    shop.will(lambda request: (shop.release.wait(1), Answer({"ok": True}))[1])

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: dev.invoke("refund", ORDER, key).json(), range(4)))

    assert sorted(answer["idempotent_replay"] for answer in answers) == [False, True, True, True]
    assert {answer["run_id"] for answer in answers} == {first.json()["run_id"]}
    assert dev.invoke("refund", ORDER).status_code == 202
    assert len(shop.received) == 1
    assert api.failed_evidence({"id": first.json()["run_id"]}) == []


@pytest.mark.parametrize(("key", "then"), [("k", 403), (None, 202)])
def test_a_rejected_direct_call_says_so_when_it_is_repeated(api, dev, key, then):
    dev.invoke("refund", ORDER, key)
    decide(api, "reject")

    assert dev.invoke("refund", ORDER, key).json()["code"] == "APPROVAL_REJECTED"
    assert dev.invoke("refund", ORDER, key).status_code == then


def test_an_approval_that_is_never_used_expires(api, dev, shop):
    api.patch("/rules/large", {"expires_in_seconds": 2})
    run_id = dev.invoke("refund", ORDER).json()["run_id"]
    decide(api)

    eventually(lambda: api.get(f"/runs/{run_id}")["status"] == "failed")

    assert (dev.invoke("refund", ORDER).json()["code"], shop.received) == ("APPROVAL_EXPIRED", [])


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("/tools/refund", {"http": {"method": "PUT"}}),
        ("/tools/refund", {"description": "Something else."}),
        ("/rules/large", {"approvers": {"count": 2}}),
        ("/safety", {"outbound": {"email": "redact"}}),
    ],
)
def test_an_approval_covers_only_the_call_and_the_definition_that_were_shown(api, dev, shop, path, change):
    arguments = {**ORDER, "to": "jane@example.com"}
    first = dev.invoke("refund", arguments).json()["approval_id"]
    decide(api)

    api.ok("PUT" if path == "/safety" else "PATCH", path, change)

    assert dev.invoke("refund", arguments).json()["approval_id"] != first
    assert (api.get(f"/approvals/{first}")["status"], shop.received) == ("withdrawn", [])


def test_the_gates_are_checked_again_when_it_is_sent(api, model, shop, waiting):
    api.post("/rules", {"name": "closed", "tools": ["refund"], "action": "deny"})
    decide(api)

    api.settled(waiting)
    assert ("POLICY_DENIED" in model.received[-1].json["messages"][-1]["content"], posts(shop)) == (True, [])


def test_a_hold_uses_up_neither_the_approval_nor_the_key(api, dev, shop):
    dev.invoke("refund", ORDER, "k")
    decide(api)
    hold = api.post("/holds", {"tool": "refund"})

    assert dev.invoke("refund", ORDER, "k").json()["code"] == "ON_HOLD"
    api.ok("DELETE", f"/holds/{hold['id']}")
    assert dev.invoke("refund", ORDER, "k").json()["status"] == "succeeded"
    assert len(api.all("/approvals")) == len(shop.received) == 1


def test_one_approval_covers_the_calls_own_attempts_and_its_doubt(api, dev, shop):
    api.patch("/tools/refund", {"max_attempts": 2})
    shop.will(Answer(status=503), DROP)
    dev.invoke("refund", ORDER)
    decide(api)

    assert dev.invoke("refund", ORDER).json()["code"] == "TOOL_CALL_IN_DOUBT"
    api.resolve("resend")
    assert dev.invoke("refund", ORDER).json()["status"] == "succeeded"
    assert (len(api.all("/approvals")), len(shop.received)) == (1, 3)


def test_canceling_withdraws_the_request_and_a_retry_asks_again(api, dev, shop, waiting):
    [asked] = pending(api)
    direct = dev.invoke("refund", ORDER).json()

    assert [dev.steer(run, "cancel")["status"] for run in (waiting, direct)] == ["canceled"] * 2
    assert (pending(api), decide(api, approval=asked).status_code) == ([], 409)
    assert api.failed_evidence(waiting) == []
    assert dev.steer(waiting, "retry")["status"] == "waiting_approval"


def test_a_parent_waits_with_its_child(workspace, api, dev, model):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Refund 7"})), calls(("refund", ORDER)))
    run = dev.run("Sort out 7", agent="boss")
    [asked] = api.all(f"/approvals?run_id={run['id']}")
    assert (run["status"], asked["lead_up"]["parents"][0]["input"]) == ("waiting_approval", "Sort out 7")

    decide(api)

    assert api.settled(run)["status"] == "succeeded"


def test_a_model_call_can_need_approval(api, dev, model):
    api.post("/rules", {"name": "dear", "models": ["fast"], "action": "require_approval"})
    body = {"arguments": {"messages": [{"role": "user", "content": "Hi"}]}}
    assert dev.send("POST", "/models/fast/invoke", body).status_code == 202
    assert pending(api)[0]["arguments"] == body["arguments"]

    decide(api)

    assert dev.post("/models/fast/invoke", body)["result"]["text"] == "Done."


def test_a_sandbox_write_asks_nobody_and_a_new_rule_shows_in_a_recorded_replay(api, model):
    model.will(calls(("refund", ORDER)))
    assert api.run(sandbox=True)["status"] == "succeeded"
    model.will(calls(("refund", {**ORDER, "amount": 5})))
    run = api.run()

    api.patch("/rules/large", {"when": "true"})

    assert "wants an approval now" in api.steer(run, "replay", mode="recorded")["error"]["message"]
    assert api.all("/approvals") == []


def test_the_vote_of_someone_who_has_left_no_longer_counts(workspace, api, dev):
    api.patch("/rules/large", {"approvers": {"count": 2}})
    dev.invoke("refund", ORDER)
    decide(admin := workspace.member("admin"))

    api.ok("DELETE", f"/members/{admin.member_id}")

    assert decide(api).json()["requirements"][0]["still_needed"] == 1


def test_a_rotated_key_collects_what_its_forerunner_asked_for(api, dev):
    old = dev.with_key("run")
    run_id = old.invoke("refund", ORDER, "k").json()["run_id"]
    page = dev.pages.post(f"/console/api-keys/{old.key_id}/rotate/").text
    new = Api(api.url, re.search(r'value="(soit_[^"]+)"', page)[1])
    decide(api)

    assert (
        new.invoke("refund", ORDER, "k").json()["status"]
        == new.get(f"/runs/{run_id}")["status"]
        == "succeeded"
    )


def test_a_run_that_awaits_approval_can_be_paused_and_resumed(dev, shop, waiting):
    [run] = dev.all("/runs")

    assert dev.steer(run, "pause")["status"] == "paused"
    assert dev.steer(run, "resume")["status"] == "waiting_approval"
    assert [one.method for one in shop.received] == ["GET"]
