import json

import pytest

from tests.support import openai
from tests.support.dialects import use
from tests.support.doors import error_of, run_of
from tests.support.furniture import ORDER
from tests.support.upstream import Answer

LOOKUP = {"type": "function", "name": "lookup", "parameters": ORDER}


@pytest.fixture
def native(api, model):
    api.patch("/providers/local", {"responses_api": True})
    model.default = Answer(openai.response("Done."))


def test_it_passes_through_to_a_provider_that_has_it(api, model, doors, native):
    model.will(openai.responds("Hello ", "there"))
    asked = {"input": "Hi", "tools": [LOOKUP, {"type": "apply_patch"}], "truncation": "auto"}

    with doors.openai.responses.stream(model="fast", **asked) as stream:
        events = list(stream)
    doors.openai.responses.create(model="fast", input="More", previous_response_id="resp_1")

    assert stream.get_final_response().output_text == "Hello there"
    assert [event.sequence_number for event in events] == list(range(len(events)))
    first, second = model.received
    assert (first.path, first.json) == ("/v1/responses", {**asked, "model": "fast-1", "stream": True})
    assert second.json == {"model": "fast-1", "input": "More", "previous_response_id": "resp_1"}
    assert [
        cost["quantities"]["cache_read_tokens"]
        for run in api.all("/runs")
        for cost in api.record(run)["costs"]
    ] == [
        40,
        40,
    ]


def test_azure_has_it_at_its_own_address(api, model, doors):
    use(api, model, "azure")
    model.will(Answer(openai.response("Done.")))

    assert doors.post("responses").is_success
    assert model.received[0].path.startswith("/openai/responses?api-version=")


@pytest.mark.parametrize("kind", ["openai_compatible", "anthropic", "gemini"])
def test_for_others_it_is_translated_and_the_conversation_comes_from_the_ledger(api, model, doors, kind):
    speaks = use(api, model, kind)
    model.will(speaks.calls(("lookup", {"order": "7"})), speaks.says("It has ", "shipped."))
    responses = doors.openai.responses

    first = responses.create(model="fast", instructions="Be brief.", input="Where is 7?", tools=[LOOKUP])
    [call] = first.output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "In a van"}
    with responses.stream(
        model="fast", input=[result], tools=[LOOKUP], previous_response_id=first.id
    ) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
    second = stream.get_final_response()
    responses.create(model="fast", input="Thanks", previous_response_id=second.id)

    assert (call.name, json.loads(call.arguments), first.usage.total_tokens) == (
        "lookup",
        {"order": "7"},
        110,
    )
    assert ("".join(deltas), responses.retrieve(second.id).output_text) == ("It has shipped.",) * 2
    last = model.received[2].body.decode()
    assert [
        words in last for words in ("Where is 7?", "In a van", "It has shipped.", "Thanks", "Be brief.")
    ] == [*[True] * 4, False]


@pytest.mark.parametrize("is_native", [True, False])
def test_a_stored_response_is_open_only_to_its_maker(
    api, workspace, model, doors, doors_for, is_native, request
):
    if is_native:
        request.getfixturevalue("native")
    made = doors.post("responses").json()
    path, item = f"/v1/responses/{made['id']}", made["output"][0]["id"]
    uses = [{"previous_response_id": made["id"]}, {"input": [{"type": "item_reference", "id": item}]}]
    uses += [{"input": [{"id": item}]}, {"input": [{"type": "reasoning", "id": item, "summary": []}]}]

    for other in map(doors_for, (api, api.with_key("run"), workspace.member("admin"))):
        tries = [other.http.get(path), other.http.get(f"{path}/input_items"), other.http.delete(path)]
        assert {error_of(one) for one in [*tries, *(other.post("responses", **use) for use in uses)]} == {
            (404, "NOT_FOUND")
        }

    assert (len(model.received), doors.http.get(path).json()) == (1, made)
    assert [one.content[0].text for one in doors.openai.responses.input_items.list(made["id"])] == ["Hello"]
    assert (
        doors.post("responses", store=False, **uses[1]).is_success,
        b"Done." in model.received[1].body,
    ) == (True, True)
    doors.openai.responses.delete(made["id"])
    assert error_of(doors.post("responses", **uses[0])) == (404, "NOT_FOUND")
    assert error_of(doors_for(api).post("responses", **uses[3])) == (404, "NOT_FOUND")
    unstored = doors.post("responses", store=False).json()
    assert doors.http.get(f"/v1/responses/{unstored['id']}").status_code == 404


def test_a_conversation_goes_on_with_another_provider_and_is_screened_again(api, model, doors):
    api.apply(safety={"outbound": {"email": "redact"}})
    model.will(
        openai.streams(
            openai.delta(reasoning_content="Hmm."), openai.delta(content="Noted."), *openai.ending()
        )
    )
    first = doors.post("responses", input="I am ann@example.com").json()
    api.patch("/providers/local", {"responses_api": True})
    model.will(Answer(openai.response("Done.")))

    doors.post("responses", input="Who am I?", previous_response_id=first["id"])

    sent = model.received[1].json
    assert [item["type"] for item in first["output"]] == ["reasoning", "message"]
    assert ("previous_response_id" in sent, [item["role"] for item in sent["input"]]) == (
        False,
        ["user", "assistant", "user"],
    )
    assert (sent["input"][0]["content"], "id" in sent["input"][1]) == ("I am [redacted email]", False)


def test_what_a_provider_would_keep_is_refused_and_a_listed_tool_is_bounded(api, model, doors, native):
    keeps = [{"conversation": "conv_1"}, {"prompt": {"id": "p"}}, {"background": True}]
    keeps.append({"tools": [{"type": "code_interpreter", "container": "cntr_1"}]})

    assert {error_of(doors.post("responses", **fields)) for fields in keeps} == {(400, "VALIDATION_ERROR")}
    assert model.received == []
    api.patch("/models/fast", {"provider_tools": [{"type": "web_search", "price": "0.01"}]})
    model.will(Answer(openai.response("Found.", before=[{"type": "web_search_call", "id": "ws_1"}])))
    run = run_of(api, doors.post("responses", tools=[{"type": "web_search_preview"}], max_tool_calls=99))
    assert (model.received[0].json["max_tool_calls"], run["cost"]) == (5, "0.0102")
