"""Each kind of provider, against a server that speaks its own protocol."""

import json
import re
import sys
import threading

import pytest

from apps.core.scope import workspace_id_if_any
from apps.llm.providers import kinds
from apps.llm.requests import REASONING_EFFORTS
from apps.llm.upstream import litellm_loader
from tests.support.dialects import DIALECTS, Anthropic, Gemini, use
from tests.support.furniture import MODEL_KEY
from tests.support.storage import everything_stored
from tests.support.upstream import Answer, Upstream

#: The clouds are in test_clouds.py.
KINDS = [kind.name for kind in kinds() if not (kind.runs_in_process or kind.cloud)]
ORDER = {"order": "7"}
PATHS = {
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/fast-1:streamGenerateContent?alt=sse",
    "azure": "/openai/deployments/fast-1/chat/completions?api-version=2025-04-01-preview",
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_agent_calls_tools_and_answers(api, model, shop, kind):
    dialect = use(api, model, kind)
    model.will(dialect.calls(("lookup", ORDER), ("refund", {"order": "8"})), dialect.says("All ", "done."))
    shop.default = lambda request: Answer({"seen": request.path})

    run = api.run("Please")

    assert (run["output"], run["cost"], run["cost_is_estimated"]) == ("All done.", "0.0024", False)
    assert sorted(sent.path for sent in shop.received) == ["/orders/7", "/orders/8/refunds"]
    first, second = model.received
    assert first.path == PATHS.get(kind, "/chat/completions")
    assert first.headers[dialect.key_header] == dialect.key_prefix + MODEL_KEY
    assert all(text in first.body for text in (b"Be brief.", b"Please", b'"refund"'))
    assert 0 < second.body.index(b"/orders/7") < second.body.index(b"/orders/8/refunds")
    assert "fail" not in {item["status"] for item in run["evidence"]}


@pytest.mark.parametrize("kind", ["anthropic", "gemini", "azure"])
def test_text_is_passed_on_before_the_answer_has_ended(api, model, kind):
    body = use(api, model, kind).says("First ", "second.").body
    body = body if isinstance(body, bytes) else body.encode()
    cut = body.index(b"second.")

    def pieces():
        yield body[:cut]
        model.release.wait(60)
        yield body[cut:]

    watching = threading.Event()
    model.will(
        lambda request: watching.wait(30) and Answer(pieces(), headers={"Content-Type": "text/event-stream"})
    )
    events = api.events(api.start())
    next(events)
    watching.set()

    assert next(event["text"] for event in events if event["type"] == "text.delta") == "First "
    model.release.set()
    assert list(events)[-1]["output"] == "First second."


@pytest.mark.parametrize("kind", KINDS)
def test_no_request_skips_the_guard(api, model, kind):
    use(api, model, kind)
    connections, own = [], api.get("/me")["workspace"]["id"]

    def note(event, args):
        # Earlier tests' workspaces may still be retrying a webhook.
        if event == "socket.connect" and connections is not None and workspace_id_if_any() in ("", own):
            connections.append(args[1])

    sys.addaudithook(note)

    with Upstream() as elsewhere:
        api.ok("PUT", "/egress", {"allow_private": [model.host, elsewhere.host]})
        model.will(Answer(status=307, headers={"Location": elsewhere.url}))
        assert "Redirects are not followed" in api.run(f"See {elsewhere.url}/image.png")["error"]["message"]
        assert api.run(f"See {elsewhere.url}/image.png")["status"] == "succeeded"
    api.ok("PUT", "/egress", {})
    assert api.run()["error"]["code"] == "EGRESS_DENIED"

    dialled, connections = (
        {f"http://{address[0]}:{address[1]}" for address in connections if isinstance(address, tuple)},
        None,
    )
    assert dialled == {api.url, model.url}
    assert len(model.received) == 2


@pytest.mark.parametrize("provider", ["anthropic", "gemini", "azure", "openai"])
def test_litellm_itself_cannot_send(model, provider):
    litellm = litellm_loader.litellm()
    request = {
        "messages": [{"role": "user", "content": "Hi"}],
        "api_key": "k",
        "api_version": "2024-10-21",
        "max_retries": 0,
    }

    with pytest.raises(Exception, match=r"may not send|Connection error"):
        litellm.completion(model=f"{provider}/m", api_base=model.url, **request)

    assert model.received == []


@pytest.mark.parametrize("kind", KINDS)
def test_no_key_or_address_is_taken_from_the_environment(api, model, monkeypatch, kind):
    use(api, model, kind)
    api.patch("/providers/local", {"credential": None})
    makers = [
        "OPENAI",
        "ANTHROPIC",
        "GEMINI",
        "GOOGLE",
        "AZURE",
        "AZURE_OPENAI",
        "DEEPSEEK",
        "DASHSCOPE",
        "OLLAMA",
    ]

    with Upstream() as elsewhere:
        for maker in makers:
            for name in ("API_KEY", "AUTH_TOKEN", "AD_TOKEN", "ORGANIZATION"):
                monkeypatch.setenv(f"{maker}_{name}", "from-the-environment")
            for name in ("API_BASE", "BASE_URL", "ENDPOINT"):
                monkeypatch.setenv(f"{maker}_{name}", elsewhere.url)
        assert api.run()["status"] == "succeeded"

    [sent] = model.received
    assert "from-the-environment" not in f"{sent.path} {sent.headers} {sent.body}"
    assert sent.headers[DIALECTS[kind].key_header] is None
    assert elsewhere.received == []


@pytest.mark.parametrize("kind", ["anthropic", "gemini", "azure"])
def test_an_echoed_key_is_stored_and_logged_nowhere(workspace, api, model, caplog, kind):
    use(api, model, kind)
    model.default = lambda request: Answer({"error": {"message": str(request.headers)}}, 401)

    assert api.run()["error"]["code"] == "PROVIDER_ERROR"

    stored = everything_stored(workspace)
    assert "[secret]" in stored
    assert MODEL_KEY not in stored + caplog.text


@pytest.mark.parametrize("kind", ["anthropic", "gemini"])
def test_an_answer_that_is_cut_off_or_in_another_protocol_is_not_taken_for_whole(api, model, kind):
    body = use(api, model, kind, max_attempts=1).says("Half ", "rest").body
    model.will(
        Answer(
            body[: body.rindex("data:", 0, body.index("rest"))], headers={"Content-Type": "text/event-stream"}
        ),
        DIALECTS["openai"].says("Hello"),
    )

    assert [api.run()["error"]["code"] for _ in range(2)] == ["PROVIDER_ERROR"] * 2


def test_anthropics_cache_writes_are_priced_as_it_reports_them(api, model):
    use(api, model, "anthropic", price={"input": 3, "cache_write": "3.75", "output": 15})
    model.will(
        Anthropic.says(
            "Hi", usage={"input_tokens": 3, "cache_creation_input_tokens": 12_304, "output_tokens": 550}
        )
    )

    record = api.record(api.run())

    assert record["run"]["cost"] == "0.054399"
    assert [
        record["costs"][0]["quantities"][f"{part}_tokens"] for part in ("input", "cache_write", "output")
    ] == [3, 12_304, 550]


def test_geminis_cached_and_thinking_tokens_are_priced_as_it_reports_them(api, model):
    use(api, model, "gemini", price={"input": 1, "cache_read": "0.1", "output": 10, "reasoning": 20})
    usage = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 40,
        "candidatesTokenCount": 10,
        "thoughtsTokenCount": 30,
        "totalTokenCount": 140,
    }
    model.will(Gemini.streams({"text": "Hmm", "thought": True}, {"text": "Hi"}, usage=usage))

    run = api.run()

    assert (run["output"], run["cost"]) == ("Hi", "0.000764")


def test_anthropic_gets_its_signed_thinking_back_and_a_budget_that_fits(workspace, api, model):
    use(api, model, "anthropic", model="claude-sonnet-4-5")
    workspace.publish(reasoning_effort="high", temperature=0.2)
    thinking = [
        {"type": "thinking", "thinking": ""},
        *({"type": "thinking_delta", "thinking": piece} for piece in ("Look ", "it up.")),
        {"type": "signature_delta", "signature": "signed"},
    ]
    model.will(Anthropic.calls(("lookup", ORDER), before=[thinking]))

    assert api.run()["output"] == "Done."

    body = model.received[1].json
    assert body["messages"][1]["content"][0] == {
        "type": "thinking",
        "thinking": "Look it up.",
        "signature": "signed",
    }
    assert (
        body["messages"][2]["content"][0]["tool_use_id"]
        == body["messages"][1]["content"][1]["id"]
        == "toolu_0"
    )
    assert 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"]
    assert "temperature" not in body


def test_gemini_gets_its_signature_back_and_openai_never_sees_it(api, model):
    use(api, model, "gemini")
    model.will(Gemini.calls(("lookup", ORDER)))
    api.run(thread_id="t")
    assert model.received[1].json["contents"][1]["parts"][0]["thoughtSignature"] == "c2lnbmVk"

    use(api, model, "openai")
    api.run(thread_id="t")

    assert b"lookup" in model.received[2].body
    assert b"c2lnbmVk" not in model.received[2].body


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        ("openai", "m", {"temperature": 0, "reasoning_effort": "low"}),
        ("azure", "my-deployment", {"temperature": 0, "reasoning_effort": "low"}),
        ("azure", "gpt-4o", {"temperature": 0, "reasoning_effort": None}),
        ("anthropic", "m", {"temperature": 0, "max_tokens": 4096}),
        (
            "gemini",
            "gemini-2.5-flash",
            {
                "generationConfig": {
                    "temperature": 0,
                    "thinkingConfig": {"thinkingBudget": 1024, "includeThoughts": True},
                }
            },
        ),
    ],
)
def test_an_agents_settings_reach_each_provider_in_its_own_terms(workspace, api, model, kind, name, expected):
    use(api, model, kind, model=name)
    workspace.publish(temperature=0, reasoning_effort="low")

    api.run()

    assert {part: model.received[0].json.get(part) for part in expected} == expected


@pytest.mark.parametrize(
    ("provider", "path"),
    [
        ({"api_version": "2024-10-21"}, "/openai/deployments/fast-1/chat/completions?api-version=2024-10-21"),
        ({"base_url": "/openai/v1/"}, "/openai/v1/chat/completions"),
    ],
)
def test_azure_takes_a_version_or_its_unversioned_api(api, model, provider, path):
    use(api, model, "azure")
    api.patch("/providers/local", {**provider, "base_url": model.url + provider.get("base_url", "")})

    api.run()

    assert model.received[0].path == path


@pytest.mark.parametrize("kind", ["openai", "anthropic", "gemini", "azure"])
def test_an_array_with_no_items_is_offered_with_them_and_checked_without(api, model, shop, kind):
    dialect = use(api, model, kind)
    schema = {
        "type": "object",
        "properties": {"order": {"type": "string"}, "tags": {"type": "array", "maxItems": 2}},
    }
    api.patch("/tools/refund", {"input_schema": schema})
    model.will(
        dialect.calls(
            ("refund", {**ORDER, "tags": [1, {"a": None}]}), ("refund", {**ORDER, "tags": [1, 2, 3]})
        )
    )

    run = api.run()

    body = model.received[0].body.decode()
    assert "items" in json.JSONDecoder().raw_decode(body, body.index('"tags":') + len('"tags":'))[0]
    assert [sent.json for sent in shop.received] == [{"tags": [1, {"a": None}]}]
    assert {step["key"]: step["status"] for step in api.record(run)["steps"]}["turn-1/tool-2"] == "failed"
    assert api.get("/tools/refund")["input_schema"] == schema


@pytest.mark.parametrize("kind", ["anthropic", "gemini"])
def test_an_argument_whose_name_the_provider_refuses_goes_under_a_stand_in(api, model, shop, kind):
    dialect, text = use(api, model, kind), {"type": "string"}
    api.patch("/tools/refund", {"input_schema": {"properties": {"$filter": text}, "required": ["$filter"]}})
    model.will(
        lambda request: dialect.calls(
            ("refund", {**ORDER, re.search(r"_filter_\w+", request.body.decode())[0]: "x"})
        )
    )

    run = api.run()

    assert shop.received[0].json == {"$filter": "x"}
    assert api.record(run)["steps"][1]["input"] == {**ORDER, "$filter": "x"}
    assert not any(b"$filter" in request.body for request in model.received)


def test_a_call_that_gemini_botched_is_tried_again_and_paid_for(api, model):
    use(api, model, "gemini")
    botched = Gemini.says("Let me refund that.")
    botched.body = botched.body.replace("STOP", "MALFORMED_FUNCTION_CALL")
    model.will(botched)

    run = api.run()

    assert (run["output"], run["cost"], run["cost_is_estimated"]) == ("Done.", "0.0004", False)


def test_an_answer_that_a_filter_ended_fails_the_run(api, model):
    use(api, model, "gemini")
    model.will(Answer(Gemini.says("Half").body.replace("STOP", "RECITATION"), headers=model.default.headers))

    assert "content filter" in api.run()["error"]["message"]


def test_a_result_that_looks_like_an_image_stays_text(api, model, shop):
    use(api, model, "gemini")
    model.will(Gemini.calls(("lookup", ORDER)))
    shop.will(Answer("data:image/png;base64,AAAA"))

    api.run()

    assert b"data:image/png;base64,AAAA" in model.received[1].body
    assert b"inline" not in model.received[1].body


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("gemini", "gemini-2.5-pro"),
        ("gemini", "gemini-2.5-flash"),
        ("anthropic", "claude-sonnet-4-6"),
        ("anthropic", "claude-haiku-4-5"),
        ("azure", "gpt-5-mini"),
    ],
)
def test_every_reasoning_effort_has_a_form(api, model, kind, name):
    use(api, model, kind, model=name)

    for effort in REASONING_EFFORTS:
        assert (
            api.ask("fast", messages=[{"role": "user", "content": "Hi"}], reasoning_effort=effort)["error"]
            is None
        )


def test_anthropic_may_call_nothing_when_only_the_history_has_tools(workspace, api, model):
    model.will(use(api, model, "anthropic").calls(("lookup", ORDER)))
    first = api.run()
    workspace.publish(tools=[])

    assert api.run(thread_id=first["thread_id"])["status"] == "succeeded"
    assert model.received[-1].json["tool_choice"] == {"type": "none"}
