"""What a translation carries, what it names as left out, and what it refuses."""

import base64
import json

import pytest

from tests.support import openai
from tests.support.dialects import add_fallback, use, use_current
from tests.support.doors import BODIES, HELLO, error_of, run_of
from tests.support.furniture import ORDER
from tests.support.providers import Provider, Turn
from tests.support.upstream import Answer

CHAT = "chat/completions"
CALL = ("lookup", {"order": "7"})
CACHED = {"cache_control": {"type": "ephemeral"}}
PDF = base64.b64encode(b"%PDF-1.4 a page").decode()
TOOLS = {
    CHAT: [{"type": "function", "function": {"name": "lookup", "parameters": ORDER}}],
    "responses": [{"type": "function", "name": "lookup", "parameters": ORDER}],
    "messages": [{"name": "lookup", "input_schema": ORDER}],
}
#: What shows that each provider has had its own state back.
STATE = {
    "openai": b'"encrypted_content":',
    "anthropic": b'"signature":',
    "gemini": b'"thoughtSignature":"',
    "deepseek": b"I should think first.",
    "openrouter": b'"reasoning.encrypted"',
}


class Conversation:
    """A client's loop: it sends each answer back as it came, with the results of its calls."""

    def __init__(self, doors, door, **fields):
        self.doors, self.door, self.fields, self.turns = doors, door, fields, list(HELLO)

    def go_on(self):
        fields = {"input" if self.door == "responses" else "messages": self.turns, **self.fields}
        response = self.doors.post(self.door, tools=TOOLS[self.door], **fields)
        assert response.is_success, response.text
        answer = response.json()
        if self.door == CHAT:
            self.turns.append(message := answer["choices"][0]["message"])
            self.turns += [
                {"role": "tool", "tool_call_id": one["id"], "content": "Yes"}
                for one in message.get("tool_calls", [])
            ]
        elif self.door == "responses":
            ids = [one["call_id"] for one in answer["output"] if "call_id" in one]
            self.turns += [
                *answer["output"],
                *({"type": "function_call_output", "call_id": one, "output": "Yes"} for one in ids),
            ]
        else:
            ids = [one["id"] for one in answer["content"] if one["type"] == "tool_use"]
            results = [{"type": "tool_result", "tool_use_id": one, "content": "Yes"} for one in ids]
            self.turns += [
                {"role": "assistant", "content": answer["content"]},
                {"role": "user", "content": results or "Go on"},
            ]
        return response


def ignored_in(response):
    assert response.is_success, response.text
    return set(filter(None, response.headers.get("X-Soit-Ignored", "").split(", ")))


ASKING = {
    "messages": {"thinking": {"type": "adaptive"}},
    "responses": {"include": ["reasoning.encrypted_content"], "store": False},
}
TRANSLATED = [
    *((CHAT, kind) for kind in ("openai", "anthropic", "gemini")),
    *(("responses", kind) for kind in ("anthropic", "gemini", "deepseek", "openrouter")),
    *(("messages", kind) for kind in ("openai", "gemini", "deepseek", "openrouter")),
]


@pytest.mark.parametrize(("door", "kind"), TRANSLATED)
def test_a_providers_state_makes_the_round_trip_through_any_client(api, model, doors, door, kind):
    use_current(api, model, kind)

    for fields in ({}, ASKING.get(door, {})):
        model.will(Turn("Looking.", CALL, CALL), Turn("", CALL))
        conversation = Conversation(doors, door, **fields)
        for _ in range(3):
            conversation.go_on()

        assert (model.received[-1].body.count(STATE[kind]) >= 2, model.refusals) == (True, [])
        assert b"c2tpcF90aG91Z2h0" not in model.received[-1].body
        assert b"soit" not in model.received[-1].body


def test_a_client_can_neither_read_nor_forge_the_state_that_it_carries(api, model, doors):
    use_current(api, model, "deepseek")
    api.apply(safety={"inbound": {"email": "redact"}})
    model.will(Turn("", CALL, thinking="Ask ann@example.com"))
    conversation = Conversation(doors, "messages")
    [call] = conversation.go_on().json()["content"]
    start, _, sealed = call["soit_state"].rpartition(":")
    forged = {"owner": start.removeprefix("soit:"), "message": {"reasoning_content": "forged"}}
    conversation.turns[1]["content"][0]["soit_state"] = (
        f"{start}:{base64.b64encode(json.dumps(forged).encode()).decode()}"
    )

    conversation.go_on()

    assert (b"ann@" in base64.b64decode(sealed), b"forged" in model.received[1].body) == (False, False)


def test_a_translated_claude_conversation_goes_on_when_its_tools_or_instructions_change(api, model, doors):
    use_current(api, model, "anthropic")
    model.will(Turn("", CALL))
    conversation = Conversation(doors, "responses", **ASKING["responses"])
    conversation.go_on()
    conversation.fields["instructions"] = "Be kind."

    conversation.go_on()

    assert (model.refusals, b"signature" in model.received[1].body) == ([], False)


@pytest.mark.parametrize(
    ("door", "first", "second"),
    [
        ("messages", "anthropic", "anthropic"),
        ("messages", "anthropic", "openai"),
        ("responses", "openai", "azure"),
        ("responses", "openai", "anthropic"),
        (CHAT, "deepseek", "deepseek"),
    ],
)
def test_a_conversation_that_is_passed_through_survives_a_fallback_and_the_way_back(
    api, model, doors, door, first, second
):
    use_current(api, model, first)
    with Provider() as other:
        add_fallback(api, other, second)
        model.will(Turn("", CALL, thinking="of the first"), Answer(status=503), Answer(status=503))
        other.will(Turn("", CALL), Turn("", CALL))
        conversation = Conversation(doors, door, **ASKING.get(door, {}))
        for _ in range(4):
            conversation.go_on()

    assert (model.refusals, other.refusals, b"of the first" in other.received[1].body) == ([], [], False)
    assert b"soit" not in model.received[-1].body + other.received[-1].body
    if door != CHAT:
        assert STATE["openai" if second == "azure" else second] in other.received[1].body


def test_a_fallback_gets_its_own_plain_reasoning_back_from_a_client_that_streams(api, model, doors):
    use_current(api, model, "qwen")
    model.default = Answer(status=503)
    with Provider() as other:
        add_fallback(api, other, "deepseek")
        other.will(Turn("", CALL, thinking="of the second"))
        function = {**TOOLS[CHAT][0]["function"], "strict": True}
        asked = {"model": BODIES[CHAT]["model"], "tools": [{"type": "function", "function": function}]}
        with doors.openai.chat.completions.stream(messages=HELLO, **asked) as stream:
            message = stream.get_final_completion().choices[0].message.to_dict(exclude_none=True)
        for call in message["tool_calls"]:
            del call["index"], call["function"]["parsed_arguments"]
        result = {"role": "tool", "tool_call_id": call["id"], "content": "Yes"}
        doors.openai.chat.completions.create(messages=[*HELLO, message, result], **asked)

    assert other.received[1].json["messages"][1]["reasoning_content"] == "of the second"
    assert (b"of the second" in model.received[-1].body, b"soit" in other.received[1].body) == (False, False)


def test_a_chat_client_with_tools_reaches_a_deployment_that_needs_the_responses_api(api, model, doors):
    use_current(api, model, "azure", model="prod")
    model.deployments["prod"] = "gpt-6-luna"
    model.will(Turn("", CALL))

    answer = doors.openai.chat.completions.create(**BODIES[CHAT], tools=TOOLS[CHAT])

    assert (answer.choices[0].message.tool_calls[0].function.name, model.received[-1].json["store"]) == (
        "lookup",
        False,
    )


@pytest.mark.parametrize(
    ("door", "kind", "fields", "names"),
    [
        (CHAT, "openai", {"temperature": 0, "stop": ["x"], "seed": 1}, {"temperature", "stop"}),
        (
            CHAT,
            "anthropic",
            {"seed": 1, "top_p": 0.5, "user": "u", "n": 1, "store": False},
            {"seed", "top_p", "user"},
        ),
        (CHAT, "anthropic", {"tools": TOOLS[CHAT], "tool_choice": "required"}, {"tool_choice"}),
        (CHAT, "gemini", {"messages": [{**HELLO[0], "name": "ann", **CACHED}]}, {"name", "cache_control"}),
        (
            CHAT,
            "deepseek",
            {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": ORDER}}},
            {"json_schema"},
        ),
        (CHAT, "openai", {"web_search_options": {}}, {"web_search_options"}),
        (
            "responses",
            "openai",
            {"top_p": 0.5, "tools": [{"type": "web_search"}], "tool_choice": "auto"},
            {"top_p", "web_search"},
        ),
        (
            "responses",
            "anthropic",
            {"text": {"verbosity": "low"}, "truncation": "auto", "reasoning": {"mode": "pro"}},
            {"text.verbosity", "truncation", "reasoning.mode"},
        ),
        (
            "messages",
            "openai",
            {"top_k": 3, "stop_sequences": ["x"], "temperature": 0},
            {"top_k", "stop_sequences", "temperature"},
        ),
        (
            "messages",
            "ollama",
            {"thinking": {"type": "adaptive"}, "context_management": {}},
            {"thinking", "context_management"},
        ),
        (
            "messages",
            "anthropic",
            {"temperature": 0, "tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            {"temperature", "web_search_20250305"},
        ),
        *((door, "deepseek", {}, set()) for door in BODIES),
    ],
)
def test_whatever_is_left_out_is_named(api, model, doors, door, kind, fields, names):
    use_current(api, model, kind)

    assert [ignored_in(doors.post(door, stream=stream, **fields)) for stream in (False, True)] == [names] * 2
    assert b"web_search" not in model.received[0].body


def test_a_providers_tool_is_left_out_wherever_it_is_declared_and_refused_if_it_is_demanded(
    api, model, doors
):
    use_current(api, model, "openai")
    search, [lookup] = {"type": "web_search"}, TOOLS["responses"]
    added = {"type": "additional_tools", "role": "developer", "tools": [lookup, {"type": "file_search"}]}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [search]}

    response = doors.post("responses", input=[added, *HELLO], tools=[lookup, search], tool_choice="required")

    assert (ignored_in(response), b"_search" in model.received[0].body) == (
        {"web_search", "file_search"},
        False,
    )
    assert run_of(api, response)["untrusted"] is False
    for choice, tools in [({"type": "web_search_preview"}, [lookup]), (allowed, [lookup]), ("required", [])]:
        refused = doors.post("responses", tools=[*tools, search], tool_choice=choice)
        assert error_of(refused) == (403, "NOT_IN_ALLOWLIST")


def test_a_providers_tool_cannot_be_added_in_the_middle_of_a_conversation(api, model, doors):
    use_current(api, model, "anthropic")
    tool = {"type": "tool_definition", "definition": {"type": "web_search_20250305", "name": "web_search"}}
    late = {
        "role": "system",
        "content": [{"type": "text", "text": "Go."}, {"type": "tool_addition", "tool": tool}],
    }

    response = doors.post("messages", messages=[*HELLO, late])

    assert (ignored_in(response), b"web_search" in model.received[0].body) == ({"web_search_20250305"}, False)


@pytest.mark.parametrize("door", BODIES)
@pytest.mark.parametrize(
    ("field", "value", "takes_it", "does_not"),
    [
        ("inference_geo", "us", "anthropic", "openai"),
        ("provider", {"data_collection": "deny"}, "openrouter", "anthropic"),
        ("thinking_budget", 500, "qwen", "gemini"),
    ],
)
def test_a_field_that_limits_cost_or_says_where_data_may_go_is_passed_on_or_refused(
    api, model, doors, door, field, value, takes_it, does_not
):
    use_current(api, model, takes_it)
    assert (ignored_in(doors.post(door, **{field: value})), model.received[0].json[field]) == (set(), value)

    use_current(api, model, does_not)
    refused = doors.post(door, **{field: value})

    assert (error_of(refused), field in refused.text, len(model.received)) == (
        (400, "VALIDATION_ERROR"),
        True,
        1,
    )


def test_a_fallback_that_cannot_keep_the_data_in_its_region_is_not_called(api, model, doors):
    use_current(api, model, "anthropic")
    model.will(Answer(status=503))
    with Provider() as other:
        add_fallback(api, other, "deepseek")

        assert (doors.post("messages", inference_geo="us").status_code, other.received) == (503, [])


def test_a_limit_is_kept_under_whichever_name_it_comes(api, model, doors):
    use_current(api, model, "qwen")
    names = ["max_completion_tokens", "max_tokens", "max_output_tokens", "n_predict"]

    assert [ignored_in(doors.post(CHAT, **{name: 70})) for name in names] == [set()] * 4
    assert {(sent.json["max_completion_tokens"], sent.json["max_tokens"]) for sent in model.received} == {
        (70, 70)
    }
    assert error_of(doors.post(CHAT, aws_region_name="eu-west-1")) == (400, "VALIDATION_ERROR")


def test_a_clients_limit_is_fitted_to_the_model(api, model, doors):
    use_current(api, model, "gemini")
    doors.post("messages", max_tokens=128_000)
    use_current(api, model, "openai")
    doors.post("messages", max_tokens=1, tools=TOOLS["messages"])
    use_current(api, model, "anthropic")
    doors.post("messages", max_tokens=0)

    gemini, gpt, claude = (sent.json for sent in model.received)
    assert (
        gemini["generationConfig"]["max_output_tokens"],
        gpt["max_output_tokens"],
        claude["max_tokens"],
    ) == (65_536, 16, 0)
    assert model.refusals == []


def test_cache_markers_survive_translation(api, model, doors):
    use_current(api, model, "anthropic")
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    system = {"role": "system", "content": [{"type": "text", "text": "Be brief.", **hour}]}
    doors.post(CHAT, messages=[system, {**HELLO[0], **CACHED}], tools=[{**TOOLS[CHAT][0], **hour}])
    doors.post("responses", prompt_cache_key="one")
    use_current(api, model, "openrouter", model="anthropic/claude-sonnet-5.5")
    doors.post("messages", system=system["content"])

    marked, keyed, resold = (sent.json for sent in model.received)
    places = (
        marked["tools"][0],
        marked["system"][0],
        marked["messages"][0]["content"][0],
        keyed["messages"][0]["content"][0],
    )
    assert [place["cache_control"].get("ttl") for place in places] == ["1h", "1h", None, None]
    assert resold["messages"][0] == system


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("openai", '"input_file"'),
        ("gemini", '"inline_data"'),
        ("openrouter", '"file_data"'),
        ("deepseek", ""),
    ],
)
def test_a_document_in_a_tools_result_and_a_late_system_message_translate(api, model, doors, kind, form):
    use_current(api, model, kind)
    model.will(Turn("", CALL))
    conversation = Conversation(doors, "messages")
    conversation.go_on()
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF}}
    note = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "A note"}}
    conversation.turns[-1]["content"][0]["content"] = [pdf, note]
    conversation.turns.append({"role": "system", "content": "Answer in French."})

    response = conversation.go_on()

    sent = model.received[1].body.decode()
    assert (form in sent, PDF in sent, "A note" in sent, "Answer in French." in sent) == (
        True,
        bool(form),
        True,
        True,
    )
    assert (ignored_in(response), model.refusals) == (set() if form else {"document"}, [])


def test_a_deferred_tool_is_offered_once_the_conversation_has_loaded_it(api, model, doors):
    tools = [
        *TOOLS["messages"],
        *({"name": name, "input_schema": ORDER, "defer_loading": True} for name in "abc"),
    ]
    search = {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "s", "name": "lookup", "input": {}}],
    }
    found = {
        "type": "tool_result",
        "tool_use_id": "s",
        "content": [{"type": "tool_reference", "tool_name": "a"}],
    }
    changes = [
        {"type": f"tool_{change}", "tool": {"type": "tool_reference", "name": name}}
        for change, name in (("addition", "b"), ("removal", "lookup"))
    ]

    doors.post(
        "messages",
        tools=tools,
        messages=[
            *HELLO,
            search,
            {"role": "user", "content": [found]},
            {"role": "system", "content": changes},
        ],
    )

    assert [tool["function"]["name"] for tool in model.received[0].json["tools"]] == ["a", "b"]


def test_custom_namespaced_and_searched_tools_translate_both_ways(api, model, doors):
    use_current(api, model, "anthropic")
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
    crm = {"type": "namespace", "name": "crm", "description": "The CRM.", "tools": TOOLS["responses"]}
    tools = [
        {"type": "custom", "name": "patch", "format": grammar},
        crm,
        {"type": "tool_search", "execution": "client"},
    ]
    model.will(
        Turn(
            "",
            ("patch", {"input": "*** Begin\n"}),
            ("crm__lookup", {"order": "7"}),
            ("tool_search", {"query": "mail"}),
            thinking="",
        )
    )

    with doors.openai.responses.stream(model="fast", input="Hello", tools=tools) as stream:
        patch, lookup, search = (first := stream.get_final_response()).output
    results = [
        {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "Patched"},
        {"type": "function_call_output", "call_id": lookup.call_id, "output": "Found"},
        {
            "type": "tool_search_output",
            "call_id": search.call_id,
            "tools": [{"type": "function", "name": "mail"}],
        },
    ]
    doors.openai.responses.create(model="fast", input=results, tools=tools, previous_response_id=first.id)

    assert (patch.type, patch.input, lookup.namespace, lookup.name) == (
        "custom_tool_call",
        "*** Begin\n",
        "crm",
        "lookup",
    )
    assert (search.type, search.arguments, model.refusals) == ("tool_search_call", {"query": "mail"}, [])
    sent = model.received[1].json
    assert [tool["name"] for tool in sent["tools"]] == ["patch", "crm__lookup", "tool_search", "mail"]
    assert (
        "start: PATCH" in sent["tools"][0]["description"],
        sent["messages"][1]["content"][0]["input"],
    ) == (True, {"input": "*** Begin\n"})


def test_a_chat_clients_custom_tool_translates(api, model, doors):
    use_current(api, model, "anthropic")
    model.will(Turn("", ("sql", {"input": "SELECT 1"})))

    answer = doors.openai.chat.completions.create(
        **BODIES[CHAT], tools=[{"type": "custom", "custom": {"name": "sql"}}]
    )

    [call] = answer.choices[0].message.tool_calls
    assert (call.type, call.custom.name, call.custom.input) == ("custom", "sql", "SELECT 1")


def test_reasoning_in_tags_reaches_a_translated_client_as_reasoning(api, model, doors):
    model.will(openai.says("<think>", "Hmm.</think>", "Yes."))

    thought, text = doors.post("messages", thinking={"type": "adaptive"}).json()["content"]

    assert (thought["thinking"], text["text"]) == ("Hmm.", "Yes.")


def test_an_unfinished_answer_is_not_translated_as_a_finished_one(api, model, doors):
    use(api, model, "openai_compatible")
    model.default = openai.streams(openai.delta(content="Half"), *openai.ending("abort"))

    assert (doors.post("messages").json()["stop_reason"], doors.post("responses").json()["status"]) == (
        "max_tokens",
        "incomplete",
    )


def test_qwens_thinking_is_bounded_and_reserved_on_a_compatible_server_too(api, model, doors):
    use(api, model, "openai_compatible", model="qwen3.8-max")
    api.apply(budgets=[{"name": "tight", "amount": "0.02"}])

    tries = [doors.post(CHAT, max_completion_tokens=100, thinking_budget=tokens) for tokens in (18_000, 50)]

    assert ([one.status_code for one in tries], model.received[0].json["max_completion_tokens"]) == (
        [402, 200],
        100,
    )


@pytest.mark.parametrize(("door", "kind"), [("responses", "openai"), ("messages", "anthropic")])
def test_a_conversation_that_is_passed_through_goes_on_after_the_key_is_replaced(
    api, model, doors, door, kind
):
    use_current(api, model, kind)
    model.will(Turn("", CALL))
    conversation = Conversation(doors, door, **ASKING[door])
    conversation.go_on()
    api.patch("/secrets/model-key", {"value": "sk-of-another-account"})

    assert (ignored_in(conversation.go_on()), len(model.refusals)) == ({"reasoning"}, 1)


@pytest.mark.parametrize(
    ("door", "first", "second"),
    [
        ("responses", "openai", "azure"),
        *((CHAT, "deepseek", kind) for kind in ("anthropic", "qwen")),
        (CHAT, "openrouter", "deepseek"),
    ],
)
def test_a_fallbacks_reasoning_that_is_not_encrypted_does_not_go_to_the_first_model(
    api, model, doors, door, first, second
):
    use_current(api, model, first)
    with Provider() as other:
        add_fallback(api, other, second)
        model.will(Answer(status=503))
        other.will(Turn("Yes.", thinking="of the second"))
        conversation = Conversation(doors, door)
        conversation.go_on()
    conversation.turns += HELLO

    conversation.go_on()

    assert (model.refusals, b"of the second" in model.received[1].body, b"rs_" in model.received[1].body) == (
        [],
        False,
        False,
    )


def test_compacted_state_stays_with_its_provider(api, model, doors):
    use_current(api, model, "openai")
    model.default = Answer(status=503)
    with Provider() as other:
        add_fallback(api, other, "azure")

        compacted = doors.post("responses/compact", model="fast", input=HELLO).json()
        refused = doors.post("responses", input=[{"type": "compaction", "encrypted_content": "x"}, *HELLO])

    assert ({item["type"] for item in compacted["output"]}, refused.status_code, len(other.received)) == (
        {"message"},
        503,
        1,
    )


def test_a_budget_for_thinking_goes_in_the_form_that_the_model_takes(api, model, doors):
    asked = {"max_tokens": 20_000, "thinking": {"type": "enabled", "budget_tokens": 2048}}
    use_current(api, model, "qwen")
    assert (ignored_in(doors.post("messages", **asked)), model.received[0].json["thinking_budget"]) == (
        set(),
        2048,
    )

    use_current(api, model, "anthropic")

    assert ignored_in(doors.post("messages", **asked)) == {"budget_tokens"}
    assert model.received[1].json["output_config"] == {"effort": "medium"}


def test_openais_own_cache_markers_and_the_standard_tier_reach_it_through_a_translation(api, model, doors):
    use_current(api, model, "openai")
    marked = {"type": "text", "text": "Be brief.", "prompt_cache_breakpoint": {"mode": "explicit"}}

    chat = doors.post(CHAT, tools=TOOLS[CHAT], messages=[{"role": "system", "content": [marked]}, *HELLO])
    messages = doors.post("messages", service_tier="standard_only")

    assert (ignored_in(chat), ignored_in(messages), model.received[1].json["service_tier"]) == (
        set(),
        set(),
        "default",
    )
    assert model.received[0].json["input"][0]["content"] == [{**marked, "type": "input_text"}]
    assert ignored_in(doors.post(CHAT, inference_geo="global")) == {"inference_geo"}


def test_tool_choice_stays_when_the_only_tools_left_are_inside_the_conversation(api, model, doors):
    use_current(api, model, "openai")
    added = {"type": "additional_tools", "role": "developer", "tools": TOOLS["responses"]}

    for choice in ("none", "required"):
        doors.post("responses", input=[added, *HELLO], tools=[{"type": "web_search"}], tool_choice=choice)

    assert [sent.json["tool_choice"] for sent in model.received] == ["none", "required"]


def test_content_safety_reads_what_a_translation_puts_in_fields_that_are_usually_signed(api, model, doors):
    use_current(api, model, "deepseek")
    api.apply(safety={side: {"email": "redact"} for side in ("inbound", "outbound")})
    model.default = Turn("Yes.", thinking="Ask ann@example.com")
    task = {
        "type": "agent_message",
        "content": [{"type": "encrypted_content", "encrypted_content": "To ann@example.com"}],
    }

    answers = [doors.post("messages", stream=stream, **ASKING["messages"]).text for stream in (False, True)]
    doors.post("responses", input=[task])

    assert [("ann@" in text, "redacted email" in text) for text in answers] == [(False, True)] * 2
    assert model.received[2].json["messages"] == [{"role": "user", "content": "To [redacted email]"}]


@pytest.mark.parametrize("kind", [["x"], 5])
def test_an_item_of_no_proper_type_is_refused(doors, kind):
    assert error_of(doors.post("responses", input=[{"type": kind, "execution": "server"}])) == (
        400,
        "VALIDATION_ERROR",
    )
