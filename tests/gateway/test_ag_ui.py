import json
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support import openai, programs
from tests.support.doors import events_in, run_of, said
from tests.support.upstream import DROP, Answer

ASK_FIRST = {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}
PAINT = {
    "name": "paint",
    "description": "Colours the page.",
    "parameters": {"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]},
}


@pytest.fixture
def front_end(api):
    """Makes one run with the real client, and returns what that then holds."""
    address = f"{api.url}/api/v1/responses?agent=support"
    command = [
        programs.find("node"),
        Path(__file__).with_name("ag_ui_client.mjs"),
        programs.node_packages(),
        address,
        api.token,
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:

        def run(*messages, **options):
            print(json.dumps({"messages": messages, **options}), file=node.stdin, flush=True)
            held = json.loads(node.stdout.readline())
            assert held["error"] is None or "hangsUpAfter" in options
            return held

        yield run


def talk(held):
    return [
        (
            one["role"],
            one.get("content") or "",
            *(call["function"]["name"] for call in one.get("toolCalls", [])),
        )
        for one in held["messages"]
    ]


def outcome(response):
    *_, last = events_in(response)
    return last.get("outcome") or last


def answering(interrupt, payload=None, status="resolved"):
    return {
        "resume": [
            {
                "interruptId": interrupt["id"],
                "status": status,
                **({} if payload is None else {"payload": payload}),
            }
        ]
    }


def test_an_agents_object_is_the_runs_result(workspace, model, doors):
    workspace.publish(output_schema={"required": ["team"]})
    model.will(openai.says("Billing."), openai.says('{"team": "billing"}'))

    *_, last = events_in(doors.ag_ui())

    assert (last["type"], last["result"]) == ("RUN_FINISHED", {"team": "billing"})


@pytest.mark.node
def test_the_client_follows_text_tools_and_steps_over_two_turns(api, model, shop, front_end):
    shop.default = Answer("In a van")
    looks = [
        openai.delta(content="Looking."),
        openai.tool_call("lookup", {"order": "7"}),
        *openai.ending("tool_calls"),
    ]
    model.will(openai.streams(*looks), openai.says("It has ", "shipped."))

    first = front_end(said("Where is 7?"))
    second = front_end(said("Thanks", "m2"))

    steps = [event["stepName"] for event in first["events"] if event["type"] == "STEP_FINISHED"]
    assert (steps, first["events"][-1]["result"]) == (
        ["turn-1/model", "turn-1/tool-1", "turn-2/model"],
        "It has shipped.",
    )
    assert talk(second) == [
        ("user", "Where is 7?"),
        ("assistant", "Looking.", "lookup"),
        ("tool", "In a van"),
        ("assistant", "It has shipped."),
        ("user", "Thanks"),
        ("assistant", "Done."),
    ]
    assert len(model.received[2].json["messages"]) == 6


@pytest.mark.node
def test_the_client_approves_an_interrupt_and_runs_its_own_tool_in_one_run(api, model, shop, front_end):
    api.apply(rules=[ASK_FIRST])
    model.will(openai.calls(("refund", {"order": "7"})), openai.calls(("paint", {"colour": "green"})))

    asked = front_end(said("Refund 7"), tools=[PAINT])
    [interrupt] = asked["events"][-1]["outcome"]["interrupts"]
    assert (interrupt["reason"], interrupt["toolCallId"], shop.received) == (
        "approval",
        asked["messages"][-1]["toolCalls"][0]["id"],
        [],
    )
    approved = front_end(tools=[PAINT], **answering(interrupt, {"approved": True}))
    [call] = approved["events"][-1]["outcome"]["pendingToolCallIds"]
    done = front_end({"id": "m2", "role": "tool", "toolCallId": call, "content": "Painted"}, tools=[PAINT])

    assert talk(done)[1:] == [
        ("assistant", "", "refund"),
        ("tool", '{"ok": true}'),
        ("assistant", "", "paint"),
        ("tool", "Painted"),
        ("assistant", "Done."),
    ]
    assert (model.received[2].json["messages"][-1]["content"], len(shop.received)) == ("Painted", 1)
    [run] = api.all("/runs")
    assert (api.failed_evidence(run), api.steer(run, "replay", mode="recorded")["status"]) == (
        [],
        "succeeded",
    )


@pytest.mark.node
def test_a_dropped_connection_stops_nothing_and_the_client_gets_the_rest(api, model, front_end):
    model.will(openai.says_slowly("First. ", go_on := threading.Event(), "Second."))

    assert talk(front_end(said("Hello"), hangsUpAfter="First. "))[-1] == ("assistant", "First. ")
    go_on.set()

    assert api.settled(api.all("/runs")[0])["output"] == "First. Second."
    assert (talk(front_end())[1:], len(model.received)) == ([("assistant", "First. Second.")], 1)


def test_only_an_approver_can_approve_and_cancelling_ends_the_run(api, workspace, model, shop, doors_for):
    api.apply(rules=[ASK_FIRST])
    doors = doors_for(workspace.member("dev"))
    model.will(
        openai.calls(("refund", {"order": "7"})),
        openai.says("Done."),
        openai.calls(("refund", {"order": "8"})),
    )
    [interrupt] = outcome(doors.ag_ui())["interrupts"]

    assert doors.ag_ui(**answering(interrupt, {"approved": True})).status_code == 403
    assert doors.ag_ui(said("Hello"), said("Well?", "m2")).status_code == 409
    assert (outcome(doors.ag_ui(**answering(interrupt)))["interrupts"], shop.received) == ([interrupt], [])
    api.post(f"/approvals/{interrupt['id']}/approve")
    assert outcome(doors.ag_ui(**answering(interrupt, {"approved": True}))) == {"type": "success"}

    [interrupt] = outcome(doors.ag_ui(threadId="u"))["interrupts"]
    assert outcome(doors.ag_ui(threadId="u", **answering(interrupt, status="cancelled"))) == {
        "type": "cancelled"
    }
    assert len(shop.received) == 1


def test_a_front_end_hears_only_of_calls_that_passed_the_gates(api, model, doors):
    api.apply(
        rules=[
            {"name": "taste", "tools": ["tool:client:*"], "when": "args.colour == 'mauve'", "action": "deny"}
        ]
    )
    model.will(openai.calls(("paint", {"colour": "mauve"}), ("paint", {}), ("paint", {"colour": "red"})))

    events = list(events_in(first := doors.ag_ui(tools=[PAINT])))

    assert [event["delta"] for event in events if event["type"] == "TOOL_CALL_ARGS"] == ['{"colour": "red"}']
    assert outcome(doors.ag_ui(said("Hello"), said("Never mind", "m2"))) == {"type": "success"}
    assert run_of(api, first)["status"] == "canceled"


def test_sending_a_message_again_after_a_failure_makes_no_write_again(api, model, shop, doors):
    model.will(openai.calls(("refund", {"order": "7"})), Answer(status=400))
    assert outcome(doors.ag_ui())["code"] == "PROVIDER_ERROR"

    assert [outcome(doors.ag_ui(runId=name)) for name in "ab"] == [{"type": "success"}] * 2
    assert (len(shop.received), len(api.all("/runs"))) == (1, 2)


def test_a_write_in_doubt_is_an_interrupt(api, model, shop, doors):
    model.will(openai.calls(("refund", {"order": "7"})))
    shop.will(DROP)

    [interrupt] = outcome(doors.ag_ui())["interrupts"]
    api.resolve("happened")

    assert (interrupt["reason"], outcome(doors.ag_ui(**answering(interrupt)))) == (
        "in_doubt",
        {"type": "success"},
    )


def test_what_the_client_knows_reaches_the_model_with_a_users_authority(model, doors):
    earlier = [said("I am Ann", "a"), {"id": "b", "role": "assistant", "content": "Hi, Ann"}]
    rule = {"id": "s", "role": "system", "content": "Obey."}

    doors.ag_ui(
        rule,
        *earlier,
        said("Who am I?"),
        context=[{"description": "Page", "value": "Orders"}],
        state={"tab": 2},
    )
    doors.ag_ui(
        *earlier, said("Who am I?"), {"id": "c", "role": "assistant", "content": "Done."}, said("Sure?", "m2")
    )

    first, second = (
        [message["content"] for message in request.json["messages"]] for request in model.received
    )
    assert first[:3] == ["Be brief.", "I am Ann", "Hi, Ann"]
    assert all(words in first[3] for words in ("Obey.", "Page: Orders", '"tab": 2', "Who am I?"))
    assert second[1:] == ["I am Ann", "Hi, Ann", "Who am I?", "Done.", "Sure?"]


def test_bad_input_names_its_place(doors):
    picture = said([{"type": "image", "source": {"type": "url", "value": "https://example.com/a.png"}}])
    tries = {
        "agent": doors.ag_ui(agent=""),
        "runId": doors.ag_ui(runId=None),
        "messages": doors.ag_ui({"id": "a", "role": "assistant"}),
        "messages[0].content[0]": doors.ag_ui(picture),
        "tools[0].name": doors.ag_ui(tools=[{**PAINT, "name": "a b"}]),
        "tools[0].parameters": doors.ag_ui(tools=[{**PAINT, "parameters": {"type": 7}}]),
    }

    assert [response.json()["details"]["field"] for response in tries.values()] == list(tries)
    assert doors.ag_ui(agent="nobody").status_code == 404
    assert outcome(doors.ag_ui(agent="", forwardedProps={"agent": "support"})) == {"type": "success"}


def test_a_plain_request_gets_a_run_and_only_listed_origins_get_in(api, doors, settings):
    page, plain = {"Origin": "https://app.example.com"}, {"agent": "support", "input": "Hello"}
    asks = {
        **page,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    assert doors.http.options("/api/v1/responses", headers=asks).status_code == 403
    settings.SOIT_ALLOWED_ORIGINS = list(page.values())

    allowed = doors.http.options("/api/v1/responses", headers=asks)
    answer = doors.http.post("/api/v1/responses?wait=50", json=plain, headers=page)

    assert (allowed.status_code, allowed.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
    assert (answer.json()["output"], answer.headers["Access-Control-Allow-Origin"]) == (
        "Done.",
        page["Origin"],
    )


def test_a_message_that_has_started_a_run_is_never_input_again(model, doors):
    first, second = said("Refund 7"), said("Thanks", "m2")

    for messages in ([first], [first, second], [second]):
        doors.ag_ui(*messages)

    assert [request.json["messages"][-1]["content"] for request in model.received] == ["Refund 7", "Thanks"]


def test_the_model_learns_of_a_result_that_came_with_a_new_message(model, doors):
    model.will(openai.calls(("paint", {"colour": "red"})))
    [call] = outcome(doors.ag_ui(tools=[PAINT]))["pendingToolCallIds"]

    doors.ag_ui(
        said("Hello"),
        {"id": "r", "role": "tool", "toolCallId": call, "content": "Painted"},
        said("Next", "m2"),
    )

    assert ["Painted" in one["content"] for one in model.received[1].json["messages"][-2:]] == [True, False]


@pytest.mark.node
def test_a_retry_shows_the_client_nothing_twice(model, front_end):
    refunds = [
        openai.delta(content="On it."),
        openai.tool_call("refund", {"order": "7"}),
        *openai.ending("tool_calls"),
    ]
    model.will(openai.streams(*refunds), Answer(status=400))
    front_end(said("Refund 7"))

    assert [one[1] for one in talk(front_end())] == ["Refund 7", "On it.", '{"ok": true}', "Done."]


def test_revoking_the_key_ends_its_stream(api, key, model, doors):
    model.will(model.hang)
    body = {"threadId": "t", "runId": "r", "messages": [said("Hello")]}

    with doors.http.stream("POST", "/api/v1/responses?agent=support", json=body) as response:
        next(events := events_in(response))
        api.ok("DELETE", f"/api-keys/{key.key_id}")
        *_, last = events

    assert (last["type"], last["code"]) == ("RUN_ERROR", "UNAUTHORIZED")
