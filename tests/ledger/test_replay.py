import json

import pytest

from tests.support.openai import calls, says
from tests.support.upstream import DROP, Answer

ORDER = {"order": "7"}
LOOKUP, REFUND = calls(("lookup", ORDER)), calls(("refund", ORDER))
DELEGATE = calls(("support", {"input": "Refund 7"}))


@pytest.fixture
def source(api, model, shop):
    model.will(LOOKUP, REFUND, says("Refunded."))
    shop.will(Answer({"paid": 12}), Answer({"refund": "r-1"}))
    run = api.run("Refund " + "7 " * 50_000)
    model.received.clear()
    shop.received.clear()
    return run


@pytest.fixture
def family(workspace, api, model, shop):
    workspace.add_boss()
    model.will(DELEGATE, REFUND, says("Refunded."), says("All done."))
    shop.will(Answer({"refund": "r-1"}))
    run = api.run(agent="boss")
    model.received.clear()
    shop.received.clear()
    return run


def would_repeat(api, run, **body):
    plan = api.post(f"/runs/{run['id']}/replay?dry_run=true", {"mode": "live", **body})
    return [(call["tool"], call["arguments"]) for call in plan["writes"]]


@pytest.mark.parametrize("which", ["source", "family"])
def test_a_recorded_replay_sends_nothing_and_spends_nothing(api, model, shop, request, which):
    run = request.getfixturevalue(which)
    api.patch("/tools/refund", {"description": "Changed since."})

    replay = api.steer(run, "replay", mode="recorded")

    assert (replay["status"], replay["output"], replay["cost"]) == ("succeeded", run["output"], "0")
    assert (replay["source_run_id"], replay["attempt_no"], replay["diverged_at"]) == (run["id"], 2, None)
    assert model.received == shop.received == api.failed_evidence(replay) == []
    assert api.get(f"/runs/{replay['id']}/compare")["first_difference"] is None
    assert api.steer(replay, "replay", mode="recorded")["output"] == run["output"]


def test_todays_gates_judge_a_recorded_replay(api, model, shop, source):
    api.patch("/tools/refund", {"input_schema": {"type": "object", "required": ["reason"]}})

    replay = api.steer(source, "replay", mode="recorded")

    assert (replay["error"]["code"], replay["diverged_at"]) == ("REPLAY_DIVERGED", "turn-2/tool-1")
    assert api.record(replay)["steps"][-1]["decisions"]["refusal"]["gate"] == "schema"
    assert api.get(f"/runs/{replay['id']}/compare")["first_difference"] == "turn-2/tool-1"
    assert model.received == shop.received == []


def test_a_difference_in_a_child_stops_its_parent(api, model, family):
    api.ok("PUT", "/egress", {"allow_private": [model.host]})

    replay = api.steer(family, "replay", mode="recorded")

    assert replay["diverged_at"] == "turn-1/tool-1"
    assert "EGRESS_DENIED" in replay["error"]["message"]


def test_a_recorded_replay_repeats_failures_and_refusals_until_a_gate_opens(workspace, api, model, shop):
    workspace.add_boss()
    api.ok("PUT", "/egress", {"allow_private": [model.host]})
    model.will(DELEGATE, REFUND, Answer(status=400), says("It failed."))
    run = api.run(agent="boss")
    assert api.steer(run, "replay", mode="recorded")["output"] == "It failed."

    api.ok("PUT", "/egress", {"allow_private": [model.host, shop.host]})

    assert "lets it through now" in api.steer(run, "replay", mode="recorded")["error"]["message"]
    assert shop.received == []


@pytest.mark.parametrize("change", [{"version": 2}, {"input": "Something else"}])
def test_another_version_or_input_differs_at_the_first_request(workspace, api, model, source, change):
    workspace.publish(instructions="Be long.")

    assert api.steer(source, "replay", mode="recorded", **change)["diverged_at"] == "turn-1/model"
    assert model.received == []


def test_a_replay_that_ends_early_differs(workspace, api, model):
    workspace.publish(verify=True)
    run = api.run()

    assert api.steer(run, "replay", mode="recorded", version=1)["diverged_at"] == "turn-1/verify"


def test_a_rehearsal_asks_models_and_reads_and_answers_a_known_write_from_the_record(
    api, model, shop, source
):
    model.will(calls(("refund", ORDER), ("refund", {"order": "8"}), ("lookup", ORDER)))

    replay = api.steer(source, "replay", mode="rehearsal")

    known, unknown, _ = (
        json.loads(message["content"]) for message in model.received[1].json["messages"][-3:]
    )
    assert (known, unknown["dry_run"]) == ({"refund": "r-1"}, True)
    assert [request.method for request in shop.received] == ["GET"]
    assert (replay["status"], replay["sandbox"], replay["cost"]) == ("succeeded", True, "0.0004")
    assert model.received[0].json["messages"][1]["content"] == source["input"]
    assert api.failed_evidence(replay) == []


def test_a_rehearsal_stops_a_childs_writes_too(api, model, shop, family):
    model.will(DELEGATE, REFUND)

    assert api.steer(family, "replay", mode="rehearsal")["status"] == "succeeded"
    assert "r-1" in model.received[2].json["messages"][-1]["content"]
    assert shop.received == []


def test_a_live_replay_does_everything_again_with_new_keys(api, model, shop, source):
    assert would_repeat(api, source) == [("tool:http:refund", ORDER)]
    assert len(api.all("/runs")) == 1
    model.will(LOOKUP, REFUND)

    replay = api.steer(source, "replay", mode="live")

    old = api.record(source)["steps"][3]["tool_call"]["idempotency_key"]
    assert (replay["status"], replay["sandbox"], replay["thread_id"]) == ("succeeded", False, None)
    assert shop.received[1].headers["Idempotency-Key"] != old


def test_the_writes_that_would_repeat_include_childrens_and_those_in_doubt(api, model, shop, family):
    model.will(REFUND)
    shop.will(DROP)
    doubtful = api.steer(api.run(), "cancel")

    assert would_repeat(api, family) == would_repeat(api, doubtful) == [("tool:http:refund", ORDER)]
    assert (
        would_repeat(api, family, mode="rehearsal")
        == would_repeat(api, family, from_step="turn-2/model")
        == []
    )


def test_from_step_takes_the_earlier_steps_from_the_record_even_for_another_version(
    workspace, api, model, shop, source
):
    workspace.publish(instructions="Be long.")
    last = api.record(source)["steps"][-1]

    for step in (last["key"], last["id"]):
        replay = api.steer(source, "replay", mode="live", from_step=step, version=2)
        assert (replay["output"], replay["from_step"]) == ("Done.", "turn-3/model")

    assert (shop.received, len(model.received)) == ([], 2)
    messages = model.received[0].json["messages"]
    assert (messages[0]["content"], messages[-1]["content"]) == ("Be long.", '{"refund": "r-1"}')
    assert api.failed_evidence(replay) == []


def test_a_replay_sees_the_history_that_its_source_saw(api, model):
    first = api.run("One")
    second = api.run("Two", thread_id=first["thread_id"])
    api.run("Three", thread_id=first["thread_id"])

    api.steer(second, "replay", mode="live")

    assert model.received[3].body == model.received[1].body


def test_a_sandbox_run_stays_one(api, model, shop):
    model.will(REFUND, says("Done."), REFUND)

    assert api.steer(api.run(sandbox=True), "replay", mode="live")["sandbox"] is True
    assert shop.received == []


def test_direct_calls_can_be_replayed(api, model, shop):
    tool = api.invoke("refund", ORDER).json()
    chat = api.ask("fast", messages=[{"role": "user", "content": "Hi"}])

    for call in (tool, chat):
        assert api.steer(call, "replay", mode="recorded")["output"] == call["result"]
    assert (len(shop.received), len(model.received)) == (1, 1)
    api.steer(tool, "replay", mode="live", input={"order": "8"})
    assert shop.received[1].path == "/orders/8/refunds"
    bad = {"mode": "live", "input": {"messages": 1}}
    assert api.refused("POST", f"/runs/{chat['run_id']}/replay", bad)["status"] == 400


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "mode"),
        ({"mode": "retry"}, "mode"),
        ({"mode": "live", "from_step": "turn-9/model"}, "from_step"),
        ({"mode": "live", "input": {"not": "text"}}, "input"),
    ],
)
def test_a_bad_replay_starts_nothing(api, source, body, field):
    assert api.refused("POST", f"/runs/{source['id']}/replay", body)["details"]["field"] == field
    assert len(api.all("/runs")) == 1


def test_a_run_that_has_not_ended_is_not_replayed(api, model):
    model.will(model.hang)

    assert api.refused("POST", f"/runs/{api.start()['id']}/replay", {"mode": "live"})["code"] == "CONFLICT"


def test_the_console_lists_the_writes_before_a_live_replay(api, shop, source):
    page = f"/console/runs/{source['id']}/replay/"

    warning = api.pages.post(page, mode="live", confirmed="yes").text

    assert "tool:http:refund" in warning.partition("A live replay makes")[2]
    assert len(api.all("/runs")) == 1


def test_a_comparison_shows_no_content_to_someone_who_may_not_read_it(workspace, api, source):
    replay, viewer = api.steer(source, "replay", mode="live"), workspace.member("viewer")

    assert api.get(f"/runs/{replay['id']}/compare")["first_difference"] == "turn-1/model"
    assert viewer.get(f"/runs/{replay['id']}/compare")["first_difference"] == "turn-1/tool-1"
    assert "r-1" in api.pages.get(f"/console/runs/{replay['id']}/compare/").text
    assert "&quot;r-1" not in viewer.pages.get(f"/console/runs/{replay['id']}/compare/").text


def test_calls_that_differ_only_in_a_hidden_value_differ(api):
    first, second = (api.invoke("refund", {**ORDER, "token": token}).json()["run_id"] for token in "AB")

    assert api.get(f"/runs/{second}/compare?with={first}")["first_difference"] == "call"
