import pytest

from tests.support.mcp import MODERN, WITH_SESSIONS, SdkServer, asks, call, code_of, form, install
from tests.support.network import eventually
from tests.support.openai import calls


@pytest.fixture
def waiting(workspace, api, model):
    def start(upstream, name):
        install(api, upstream)
        workspace.publish(tools=["mcp_tool:crm:*"])
        model.will(calls((f"crm__{name}", {})))
        run = api.run()
        assert run["status"] == "waiting_input"
        return run

    return start


def test_a_real_server_of_either_era_asks_and_gets_its_answer(api, model, real, waiting):
    run = waiting(real, "paint")

    [question] = run["questions"]
    assert (question["message"], question["schema"]["required"]) == ("Which colour?", ["colour"])
    error = api.refused("POST", f"/runs/{run['id']}/resume", {"input": {"colour": 7}})
    assert error["details"]["field"] == "input.colour"
    done = api.steer(run, "resume", input={"colour": "red"})

    assert (done["status"], real.writes, api.failed_evidence(run)) == ("succeeded", ["red"], [])
    assert "Painted red." in model.received[-1].json["messages"][-1]["content"]
    assert api.steer(run, "replay", mode="recorded")["status"] == "succeeded"
    assert real.writes == ["red"]


def test_a_person_may_decline(api, real, waiting):
    run = waiting(real, "paint")

    assert api.steer(run, "resume", decline=True)["status"] == "succeeded"
    assert (api.steps(run)[1][2], real.writes) == ("failed", [])


def test_a_canceled_write_is_in_doubt_only_if_it_was_held_open(api, real, waiting):
    run = waiting(real, "paint")

    assert api.steer(run, "cancel")["status"] == "canceled"
    assert (len(api.in_doubt()), real.writes) == (real.era != MODERN, [])


def test_a_restart_while_it_waits_never_repeats_the_write(api, real, waiting):
    run = waiting(real, "paint")

    real.restart()

    if real.era == MODERN:
        # The SDK signs its state with a key that a restart replaces.
        api.steer(run, "resume", input={"colour": "red"})
        assert api.steps(run)[1][2] == "failed"
    else:
        eventually(api.in_doubt)
    assert real.writes == []


@pytest.mark.parametrize("key", ["k", None])
def test_a_direct_call_is_made_counted_and_charged_once_however_often_it_is_repeated(api, real, key):
    install(api, real, tools={"paint": {"price": {"call": 1}}})
    api.apply(limits=[{"name": "one", "per_day": 1}], budgets=[{"name": "tight", "amount": 1}])

    asked = call(api, "paint", key=key)
    assert (asked["status"], call(api, "paint", key=key)["question_id"]) == (
        "waiting_input",
        asked["question_id"],
    )
    api.post(f"/runs/{asked['run_id']}/resume", {"input": {"colour": "red"}})

    assert call(api, "paint", key=key)["result"] == "Painted red."
    assert (real.writes, float(api.get("/observe/costs")["total"])) == (["red"], 1)


def test_an_answer_that_the_run_never_came_back_for_is_kept_with_the_doubt(api, waiting):
    with SdkServer(WITH_SESSIONS) as real:
        run = waiting(real, "hurry")
        api.steer(run, "pause")

        real.has_waited_enough.set()
        eventually(lambda: api.all("/tool-calls")[0]["late_replies"])
        api.steer(run, "cancel")

    assert "Went ahead." in str(api.in_doubt()[0]["late_replies"])


def test_an_answer_goes_only_to_the_server_that_asked(api, crm, shop, waiting):
    crm.results.append(asks())
    run = waiting(crm, "change")
    api.patch("/mcp-servers/crm", {"url": shop.url})

    api.steer(run, "resume", input={"colour": "crimson"})

    assert (api.steps(run)[1][2], [one for one in shop.received if b"crimson" in one.body]) == ("failed", [])


def test_several_forms_and_rounds_carry_the_servers_state(api, crm, waiting):
    crm.results += [asks("one", a=form(), b=form(size={"type": "integer"})), asks("two")]
    run = waiting(crm, "change")

    api.steer(run, "resume", input={"a": {"colour": "red"}, "b": {"size": 2}})
    assert api.steer(run, "resume", input={"colour": "blue"})["status"] == "succeeded"

    sent = [one.json["params"] for one in crm.calls]
    assert [one.get("requestState") for one in sent] == [None, "one", "two"]
    assert sent[1]["inputResponses"]["b"] == {"action": "accept", "content": {"size": 2}}


def test_only_someone_who_may_steer_the_run_answers_and_only_once(workspace, api, crm, waiting):
    crm.results.append(asks())
    run = waiting(crm, "change")
    path, body = (
        f"/runs/{run['id']}/resume",
        {"input": {"colour": "red"}, "question_id": run["questions"][0]["id"]},
    )

    assert workspace.member("dev").refused("POST", path, body)["status"] == 403
    api.post(f"{path}?wait=50", body)
    assert api.refused("POST", path, body)["status"] == 409
    assert len(crm.calls) == 2


def test_the_gates_are_passed_again_after_the_answer(api, crm, waiting):
    crm.results.append(asks())
    run = waiting(crm, "change")
    api.apply(rules=[{"name": "no", "tools": ["mcp_tool:crm:*"], "action": "deny"}])

    api.steer(run, "resume", input={"colour": "red"})

    assert (api.record(run)["steps"][1]["error"]["code"], len(crm.calls)) == ("POLICY_DENIED", 1)


def test_a_paused_run_asks_again_when_it_is_resumed(api, crm, waiting):
    crm.results.append(asks())
    run = waiting(crm, "change")

    assert api.steer(run, "pause")["status"] == "paused"
    assert api.steer(run, "resume")["status"] == "waiting_input"
    assert len(crm.calls) == 1


def test_a_server_that_only_ever_says_come_back_is_given_up_on(api, crm):
    install(api, crm)
    crm.results += [{"resultType": "input_required", "requestState": "again"}] * 50

    assert (code_of(call(api, "change")), len(crm.calls) <= 11) == ("TOOL_ERROR", True)


def test_a_server_cannot_borrow_a_model(api, crm, model):
    install(api, crm)
    crm.results.append(asks(q={"method": "sampling/createMessage", "params": {}}))

    assert (code_of(call(api, "change")), model.received) == ("TOOL_ERROR", [])
