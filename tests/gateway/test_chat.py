import json

import pytest

from tests.support import openai
from tests.support.dialects import use
from tests.support.doors import BODIES, HELLO, error_of, run_of
from tests.support.furniture import MODEL_KEY, ORDER
from tests.support.upstream import Answer

LOOKUP = {"type": "function", "function": {"name": "lookup", "parameters": ORDER}}
PIXEL = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="  # noqa: E501
CHAT = "chat/completions"


def shows(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


def test_a_call_passes_through_whole_and_is_a_priced_run(api, model, doors):
    api.patch("/models/fast", {"aliases": ["gpt-4o", "team/fast"]})
    model.will(openai.whole("Hi.", novelty=7))

    raw = doors.openai.chat.completions.with_raw_response.create(
        model="team/fast",
        messages=shows(PIXEL),
        user="u-7",
        metadata={"app": "desk"},
        extra_body={"top_k": 3},
    )

    assert (raw.parse().choices[0].message.content, raw.parse().novelty) == ("Hi.", 7)
    [sent] = model.received
    assert sent.json == {
        "model": "fast-1",
        "messages": shows(PIXEL),
        "user": "u-7",
        "metadata": {"app": "desk"},
        "top_k": 3,
    }
    assert sent.headers["Authorization"] == f"Bearer {MODEL_KEY}"
    run = run_of(api, raw)
    assert (run["name"], run["cost"], run["end_user"], run["metadata"]) == (
        "model:fast",
        "0.0002",
        "u-7",
        {"app": "desk"},
    )
    assert api.failed_evidence(run) == []
    assert [api.steer(run, "replay", mode=mode)["status"] for mode in ("recorded", "live")] == [
        "succeeded"
    ] * 2
    assert len(model.received) == 2


@pytest.mark.parametrize("kind", ["openai", "azure", "anthropic", "gemini"])
def test_tools_images_and_structured_output_work_with_each_kind_of_provider(api, model, doors, kind):
    from pydantic import BaseModel

    class Verdict(BaseModel):
        shipped: bool

    speaks = use(api, model, kind)
    model.will(
        speaks.calls(("lookup", {"order": "7"}), ("lookup", {"order": "8"})),
        speaks.says('{"shipped"', ": true}"),
    )
    chat, asked = doors.openai.chat.completions, {"model": "fast", "max_tokens": 70}

    with chat.stream(
        **asked,
        messages=shows(PIXEL),
        tools=[LOOKUP],
        tool_choice="required",
        stream_options={"include_usage": True},
    ) as stream:
        first = stream.get_final_completion()
    calls = first.choices[0].message.tool_calls
    made = [
        {
            "id": one.id,
            "type": "function",
            "function": {"name": "lookup", "arguments": one.function.arguments},
        }
        for one in calls
    ]
    results = [{"role": "tool", "tool_call_id": call.id, "content": "In a van"} for call in calls]
    second = chat.parse(
        **asked,
        messages=[*HELLO, {"role": "assistant", "tool_calls": made}, *results],
        response_format=Verdict,
    )

    assert [json.loads(call.function.arguments) for call in calls] == [{"order": "7"}, {"order": "8"}]
    assert (first.choices[0].finish_reason, first.usage.prompt_tokens) == ("tool_calls", 100)
    assert (second.choices[0].message.parsed, second.usage.completion_tokens) == (Verdict(shipped=True), 10)
    one, two = (request.body.decode() for request in model.received)
    assert PIXEL.partition(",")[2] in one
    assert {"openai": "required", "azure": "required", "anthropic": '"any"', "gemini": '"ANY"'}[kind] in one
    assert (two.count("In a van"), '"shipped"' in two, ":70" in two) == (2, True, True)


def test_no_field_changes_the_destination_the_credential_or_the_spend_bound(api, model, shop, doors):
    api.patch("/models/fast", {"max_output_tokens": 100})
    sly = {
        "api_base": shop.url,
        "api_key": "mine",
        "extra_headers": {"A": "b"},
        "models": ["dear"],
        "Model": "dear",
        "Web_Search_Options": {},
        "aws_role_name": "r",
    }
    sly |= {
        "n_predict": 9999,
        "best_of": 9,
        "max_output_tokens": 9999,
        "service_tier": "priority",
        "soit": {"x": 1},
    }

    response = doors.post(CHAT, max_tokens=5000, max_completion_tokens=4000, **sly)

    assert model.received[0].json == {"model": "fast-1", "messages": HELLO, "max_tokens": 100}
    assert response.headers["X-Soit-Ignored"].split(", ") == sorted(name.lower() for name in sly)
    assert shop.received == []


def test_a_budget_counts_every_choice_and_an_image_by_what_it_can_cost(api, model, doors):
    api.apply(budgets=[{"name": "tight", "amount": "0.1"}])

    assert error_of(doors.post(CHAT, max_tokens=1000, n=10)) == (402, "BUDGET_EXCEEDED")
    assert error_of(doors.post(CHAT, max_tokens=1, messages=shows(PIXEL) * 3)) == (402, "BUDGET_EXCEEDED")
    assert doors.post(CHAT, messages=shows("data:image/png;base64," + "A" * 1_000_000)).is_success
    assert [request.json["max_tokens"] for request in model.received] == [4096]


@pytest.mark.parametrize(
    ("fields", "status", "code", "place"),
    [
        ({"model": "nobody"}, 404, "NOT_FOUND", None),
        ({"model": None}, 400, "VALIDATION_ERROR", "model"),
        ({"messages": []}, 400, "VALIDATION_ERROR", "messages"),
        ({"max_tokens": -1}, 400, "VALIDATION_ERROR", "max_tokens"),
        ({"n": "9"}, 400, "VALIDATION_ERROR", "n"),
        ({"stream": "yes"}, 400, "VALIDATION_ERROR", "stream"),
        (
            {"tools": [{"type": "browser_search"}], "tool_choice": "required"},
            403,
            "NOT_IN_ALLOWLIST",
            "tools[0]",
        ),
        ({"messages": shows("http://127.0.0.1:1/a.png")}, 403, "EGRESS_DENIED", "messages[0].content[0]"),
        (
            {"messages": [{"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}]},
            400,
            "VALIDATION_ERROR",
            "messages[0].content[0]",
        ),
    ],
)
def test_a_refusal_names_its_field_and_tells_the_sdk_not_to_retry(model, doors, fields, status, code, place):
    response = doors.post(CHAT, **fields)

    assert (*error_of(response), response.json()["error"]["param"]) == (status, code, place)
    assert (response.headers["X-Should-Retry"], model.received) == ("false", [])


def test_the_sdk_raises_the_error_that_fits(api, model, doors):
    from openai import AuthenticationError, BadRequestError, InternalServerError, RateLimitError

    def error_from(kind, client=doors.openai):
        with pytest.raises(kind) as caught:
            client.chat.completions.create(**BODIES[CHAT])
        return caught.value

    model.will(
        Answer({"error": {"message": "No such knob."}}, 400), Answer({"error": {"message": MODEL_KEY}}, 401)
    )
    assert "No such knob." in error_from(BadRequestError).message
    wrong_key = error_from(InternalServerError)
    assert (wrong_key.code, MODEL_KEY in wrong_key.response.text, len(model.received)) == (
        "PROVIDER_ERROR",
        False,
        2,
    )
    model.will(Answer({}, 429, {"Retry-After": "3000"}))
    assert (
        error_from(RateLimitError, doors.openai.with_options(max_retries=0)).response.headers["Retry-After"]
        == "3000"
    )
    api.apply(limits=[{"name": "slow", "per_day": 1}])
    limited = error_from(RateLimitError, doors.openai.with_options(max_retries=0))
    assert (limited.code, int(limited.response.headers["Retry-After"]) > 0) == ("RATE_LIMITED", True)
    assert "X-Should-Retry" not in limited.response.headers
    assert (
        error_from(AuthenticationError, doors.openai.with_options(api_key="soit_no")).code == "UNAUTHORIZED"
    )


def test_what_another_protocol_cannot_carry_is_refused_by_name(api, model, doors):
    use(api, model, "anthropic")
    broken = {"type": "function", "function": {"name": "f", "parameters": {"$ref": 3}}}
    sound = [{"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "AA"}}]}]

    refusals = [
        doors.post(CHAT, **fields).json()["error"]
        for fields in ({"messages": sound}, {"n": 2}, {"temperature": "hot"}, {"tools": [broken]})
    ]

    assert [one["param"] for one in refusals] == ["messages[0].content[0]", "n", "temperature", "tools[0]"]
    assert ("'input_audio'" in refusals[0]["message"], model.received) == (True, [])


def test_a_call_that_needs_approval_is_sent_once_when_it_is_repeated(api, model, doors):
    api.apply(
        rules=[{"name": "ask", "models": ["*"], "action": "require_approval", "allow_self_approval": True}]
    )

    error = doors.post(CHAT, stream=True).json()["error"]
    approval = error["details"]["approval_id"]
    assert (error["code"], f"{api.url}/console/approvals/{approval}/" in error["message"]) == (
        "APPROVAL_REQUIRED",
        True,
    )
    api.post(f"/approvals/{approval}/approve")

    chunks = doors.openai.chat.completions.create(**BODIES[CHAT], stream=True)
    assert ("".join(chunk.choices[0].delta.content or "" for chunk in chunks), len(model.received)) == (
        "Done.",
        1,
    )


def test_the_list_has_the_models_that_the_key_may_use_under_all_their_names(api, workspace, doors_for):
    api.post("/models", {"name": "dear", "provider": "local", "model": "d", "aliases": ["org/dear"]})
    doors = doors_for(api.with_key("run", allowed_models=["dear"]))

    assert [one.id for one in doors.openai.models.list()] == ["dear", "org/dear"]
    assert [one.id for one in doors.anthropic.models.list()] == ["dear", "org/dear"]
    assert doors.openai.models.retrieve("org/dear").owned_by == "local"
    assert error_of(doors.http.get("/v1/models/fast")) == (404, "NOT_FOUND")
    assert error_of(doors.post(CHAT)) == (403, "NOT_IN_ALLOWLIST")
    assert doors_for(workspace.member("viewer")).http.get("/v1/models").json()["data"] == []


def test_a_name_means_one_model(api):
    dear = {"name": "dear", "provider": "local", "model": "d"}
    api.patch("/models/fast", {"aliases": ["gpt"]})

    for changes, field in [
        ({"aliases": ["gpt"]}, "aliases"),
        ({"aliases": ["fast"]}, "aliases"),
        ({"name": "gpt"}, "name"),
    ]:
        assert api.refused("POST", "/models", {**dear, **changes})["details"]["field"] == field
    api.apply(models=[{**dear, "aliases": ["gpt"]}, {**dear, "name": "fast"}])
    assert api.get("/models/dear")["aliases"] == ["gpt"]


def test_bad_requests_get_the_protocols_error(doors):
    send = doors.http.request

    assert error_of(send("POST", "/v1/chat/completions", content="{")) == (400, "VALIDATION_ERROR")
    assert error_of(send("POST", "/v1/chat/completions", content=b" " * 33_600_000)) == (413, "TOO_LARGE")
    assert error_of(send("GET", "/v1/chat/completions")) == (405, "METHOD_NOT_ALLOWED")
    assert error_of(send("POST", "/v1/v1/messages")) == (404, "NOT_FOUND")
    assert error_of(send("GET", "/v1/models?api_key=x")) == (400, "VALIDATION_ERROR")
    assert error_of(send("GET", "/v1/models", headers={"Host": "other.example"})) == (400, "VALIDATION_ERROR")
    assert doors.post(CHAT, messages=[{"role": "user", "content": "a\x00\ud800"}], user="\x00").is_success
    assert doors.post(CHAT, **{"aws_\r\né": 1}).headers["X-Soit-Ignored"] == "aws_%0D%0A%C3%A9"


def test_a_stray_type_on_a_message_hides_nothing_from_the_gates(api, model, doors):
    api.apply(budgets=[{"name": "tight", "amount": "0.2"}])
    long, [linked] = {"role": "user", "content": "word " * 200_000}, shows("http://127.0.0.1:1/a.png")

    for kind in ("image", "tool_use"):
        answers = [doors.post(CHAT, messages=[{**message, "type": kind}]) for message in (long, linked)]
        assert list(map(error_of, answers)) == [(402, "BUDGET_EXCEEDED"), (403, "EGRESS_DENIED")]
