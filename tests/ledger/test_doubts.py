"""A write with an unknown outcome waits for a person, and is sent again only if they say so."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import graphs
from tests.support.furniture import SHOP_TOKEN
from tests.support.network import eventually
from tests.support.openai import calls, says
from tests.support.storage import everything_stored
from tests.support.upstream import DROP, Answer

ORDER = {"order": "7", "amount": 12}


@pytest.fixture
def paused(api, model, shop):
    model.will(calls(("refund", ORDER)))
    shop.will(DROP)
    return api.run()


def told(model):
    return model.received[-1].json["messages"][-1]["content"]


def test_the_inbox_has_the_arguments_and_the_key_that_the_upstream_saw(workspace, api, shop, paused):
    [call] = api.all(f"/tool-calls?status=in_doubt&run_id={paused['id']}")

    assert paused["waiting_on"] == {"kind": "tool_call", "id": call["id"], "reason": "in_doubt"}
    assert (call["arguments"], call["idempotency_key"]) == (
        ORDER,
        shop.received[0].headers["Idempotency-Key"],
    )
    assert workspace.member("viewer").in_doubt()[0]["arguments"] is None
    assert api.with_key("run").in_doubt() == []
    for path in ("/console/in-doubt/", "/admin/ledger/callindoubt/"):
        assert call["idempotency_key"] in (page := api.pages.get(path).text)
        assert "amount" in page


def test_it_happened_gives_the_run_the_result(api, model, shop, paused):
    call = api.resolve("happened", result={"refund": "r-1"}, note="Seen in the shop.")

    assert api.settled(paused)["status"] == "succeeded"
    assert (told(model), len(shop.received)) == ('{"refund": "r-1"}', 1)
    assert (call["status"], call["resolutions"][0]["resolved_by"]) == ("succeeded", api.email)
    [event] = api.all(f"/audit-events?action=tool_call.resolved&run_id={paused['id']}")
    assert (event["actor"], "Seen in the shop." in repr(event)) == (api.email, False)
    assert call["resolutions"][0]["note"] == "Seen in the shop."
    assert api.failed_evidence(paused) == api.in_doubt() == []


def test_failing_it_tells_the_model(api, model, shop, paused):
    api.resolve("fail")

    assert api.settled(paused)["status"] == "succeeded"
    assert "marked it as failed" in told(model)
    assert len(shop.received) == 1


def test_each_resend_is_one_more_request_with_the_same_key(api, shop, paused):
    shop.will(DROP)
    first = api.resolve("resend")
    assert api.settled(paused)["status"] == "paused"
    stale = {"outcome": "resend", "attempt": first["attempt_count"]}
    assert api.refused("POST", f"/tool-calls/{first['id']}/resolve", stale)["code"] == "CONFLICT"
    assert len(shop.received) == 2

    api.resolve("resend")

    assert api.settled(paused)["status"] == "succeeded"
    assert [request.headers["Idempotency-Key"] for request in shop.received] == [first["idempotency_key"]] * 3
    assert api.failed_evidence(paused) == []


def test_a_resend_meets_the_gates_again(api, model, shop, paused):
    api.ok("PUT", "/egress", {"allow_private": [model.host]})
    api.resolve("resend")

    assert api.settled(paused)["status"] == "succeeded"
    assert "EGRESS_DENIED" in told(model)
    assert (len(shop.received), api.in_doubt()) == (1, [])


def test_of_several_answers_at_once_one_is_taken(api, shop, paused):
    path = f"/tool-calls/{paused['waiting_on']['id']}/resolve"

    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(lambda _: api.send("POST", path, {"outcome": "resend"}).status_code, range(6))

    assert sorted(answers) == [200, *[409] * 5]
    assert api.settled(paused)["status"] == "succeeded"
    assert len(shop.received) == 2


@pytest.mark.parametrize(
    ("body", "field"),
    [({}, "outcome"), ({"outcome": "maybe"}, "outcome"), ({"outcome": "fail", "result": 1}, "result")],
)
def test_a_bad_answer_changes_nothing(api, paused, body, field):
    error = api.refused("POST", f"/tool-calls/{paused['waiting_on']['id']}/resolve", body)

    assert error["details"]["field"] == field
    assert len(api.in_doubt()) == 1


def test_a_large_or_odd_result_reaches_the_model_whole(api, model, paused):
    api.resolve("happened", result="a\x00" * 20_000)

    assert api.settled(paused)["status"] == "succeeded"
    assert told(model) == "a\x00" * 20_000


def test_a_run_goes_on_only_when_all_its_doubts_are_answered(api, model, shop):
    model.will(calls(("refund", ORDER), ("refund", {"order": "8"})))
    shop.will(DROP, DROP)
    run = api.run()

    api.post(f"/tool-calls/{api.in_doubt()[0]['id']}/resolve", {"outcome": "happened"})
    assert api.settled(run)["status"] == "paused"
    api.resolve("happened")

    assert api.settled(run)["status"] == "succeeded"


def test_an_answer_in_a_child_lets_its_parent_finish(workspace, api, model, shop):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Refund 7"})), calls(("refund", ORDER)))
    shop.will(DROP)
    run = api.run(agent="boss")
    assert len(api.all(f"/tool-calls?status=in_doubt&run_id={run['id']}")) == 1

    api.resolve("happened")

    assert api.settled(run)["status"] == "succeeded"


def test_a_reply_after_the_timeout_is_attached_scrubbed_and_decides_nothing(workspace, api, model, shop):
    api.patch("/tools/refund", {"timeout_seconds": 0.5})
    model.will(calls(("refund", ORDER)))
    shop.will(shop.hang)
    shop.default = Answer({"refund": "r-1", "echo": SHOP_TOKEN})
    run = api.run()

    shop.release.set()

    [late] = eventually(lambda: api.in_doubt()[0]["late_replies"])
    assert (late["outcome"], late["result"]["refund"]) == ("succeeded", "r-1")
    assert SHOP_TOKEN not in everything_stored(workspace)
    assert "r-1" in api.pages.get(f"/console/in-doubt/{run['waiting_on']['id']}/").text
    assert api.settled(run)["status"] == "paused"
    api.resolve("happened")
    api.settled(run)
    assert "r-1" in told(model)


def test_a_stale_holder_can_only_attach_its_reply(workspace, api, model, shop):
    model.will(calls(("refund", ORDER)))
    shop.will(shop.hang)
    run = api.start()
    eventually(lambda: shop.received)
    workspace.lapse(run)
    before = api.settled(run)

    shop.release.set()

    assert eventually(lambda: api.in_doubt()[0]["late_replies"])[0]["result"] == {"ok": True}
    assert api.settled(run) == before


@pytest.mark.parametrize("key", ["k", None])
@pytest.mark.parametrize(
    ("outcome", "status", "sent"),
    [("happened", "succeeded", 1), ("fail", "failed", 1), ("resend", "succeeded", 2)],
)
def test_a_direct_call_in_doubt_is_collected_by_repeating_it(api, shop, key, outcome, status, sent):
    shop.will(DROP)
    first, second = (api.invoke("refund", ORDER, key).json() for _ in range(2))
    assert first["code"] == second["code"] == "TOOL_CALL_IN_DOUBT"
    assert first["details"] == second["details"]
    assert first["details"]["tool_call_id"] == api.resolve(outcome)["id"]

    collected = api.invoke("refund", ORDER, key).json()

    assert (collected["status"], collected["idempotent_replay"]) == (status, True)
    assert (collected["run_id"], len(shop.received)) == (first["details"]["run_id"], sent)
    # Once it is collected, an equal call with no key is a call of its own.
    assert api.invoke("refund", ORDER).json()["idempotent_replay"] is False
    assert len(shop.received) == sent + 1


def test_another_principal_or_other_arguments_are_no_repeat(workspace, api, shop):
    shop.will(DROP)
    api.invoke("refund", ORDER)

    assert api.invoke("refund", {"order": "8"}).is_success
    assert workspace.member("dev").invoke("refund", ORDER).is_success
    assert api.invoke("refund", ORDER, key="new").is_success


@pytest.mark.parametrize(("tool", "status"), [("refund", "paused"), ("lookup", "failed")])
def test_a_direct_call_that_lost_its_process_is_never_sent_again(workspace, api, shop, tool, status):
    shop.will(shop.hang)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(api.invoke, tool, ORDER)
        eventually(lambda: shop.received)
        workspace.lapse(run := api.all("/runs")[0])

        assert api.settled(run)["status"] == status
        shop.release.set()
    assert len(shop.received) == 1


def test_the_next_message_of_a_thread_is_told_of_the_doubt(api, model, paused):
    api.steer(paused, "cancel")
    model.will(says("I am not sure."))

    api.run("Did it work?", thread_id=paused["thread_id"])

    assert "may have happened" in model.received[-1].json["messages"][-2]["content"]


@pytest.mark.parametrize("path", ["/console/in-doubt/{}/", "/admin/ledger/callindoubt/{}/change/"])
def test_a_form_takes_an_answer_only_to_what_it_showed(api, model, paused, path):
    page = path.format(paused["waiting_on"]["id"])
    answer = {"outcome": "happened", "attempt": 1, "late_replies": 0}

    assert "late reply has just come" in api.pages.post(page, **answer | {"late_replies": 5}).text
    assert "errorlist" in api.pages.post(page, **answer, reply='{"refund": ').text
    assert api.pages.post(page, **answer, reply="Refund <b>r-1</b>").status_code == 302
    assert "is not in doubt" in api.pages.post(page, **answer).text

    api.settled(paused)
    assert told(model) == "Refund <b>r-1</b>"
    assert "<b>r-1" not in api.pages.get(page).text


def test_a_parent_waits_for_the_doubt_of_a_child_that_has_ended_and_then_hears_of_the_write(
    workspace, api, model, shop
):
    workspace.add_boss()
    model.will(calls(("support", {"input": "Refund 7"})), calls(("refund", ORDER)))
    shop.will(DROP)
    run = api.run(agent="boss")
    [call] = api.in_doubt()

    assert api.steer(call, "cancel")["calls_in_doubt"] == [call["id"]]
    assert api.settled(run)["waiting_on"]["id"] == call["id"]
    assert api.refused("POST", f"/tool-calls/{call['id']}/resolve", {"outcome": "resend"})["status"] == 409
    api.resolve("happened")

    assert api.settled(run)["status"] == "succeeded"
    assert json.loads(told(model))["error"]["details"]["writes_already_made"][0]["tool"] == "tool:http:refund"


def test_what_a_person_pastes_is_scrubbed_and_kept_from_viewers(workspace, api, model, paused):
    call = api.resolve("happened", result={"echo": SHOP_TOKEN}, note=f"Jane's card. {SHOP_TOKEN}")
    api.settled(paused)

    assert SHOP_TOKEN not in everything_stored(workspace) + told(model)
    assert "Jane" not in workspace.member("viewer").pages.get(f"/console/runs/{paused['id']}/").text
    assert "Jane" in call["resolutions"][0]["note"]


def test_a_call_that_becomes_a_write_after_an_unanswered_attempt_is_not_sent_again(api, shop):
    api.patch("/tools/refund", {"effect": "idempotent"})
    shop.will(lambda request: (api.patch("/tools/refund", {"effect": "write"}), DROP)[1])

    assert api.invoke("refund", ORDER).json()["code"] == "TOOL_CALL_IN_DOUBT"
    assert len(shop.received) == 1


def test_a_conflict_after_an_unanswered_attempt_is_no_plain_failure(api, shop):
    api.patch("/tools/refund", {"effect": "idempotent"})
    shop.will(DROP)
    shop.default = Answer(status=409)

    assert api.invoke("refund", ORDER).json()["code"] == "TOOL_CALL_IN_DOUBT"


def test_a_write_that_is_answered_302_is_in_doubt_and_no_retry_sends_it_again(api, shop):
    shop.will(Answer(status=302, headers={"Location": "/refunds/1"}))
    api.define({"pay": graphs.refund()})

    run = api.flow()
    assert run["status"] == "paused"
    [call] = api.in_doubt()
    assert "a redirect that may mean success" in api.pages.get(f"/console/in-doubt/{call['id']}/").text

    api.steer(run, "cancel")
    assert api.refused("POST", f"/runs/{run['id']}/retry")["code"] == "TOOL_CALL_IN_DOUBT"
    api.resolve("happened")
    assert (api.steer(run, "retry")["status"], len(shop.received)) == ("succeeded", 1)


def test_an_idempotent_call_that_is_answered_303_is_said_to_be_done(api, shop):
    api.patch("/tools/refund", {"effect": "idempotent"})
    shop.will(Answer(status=303))

    assert "was carried out" in api.invoke("refund", ORDER).json()["error"]["message"]
