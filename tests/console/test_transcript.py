"""The one view of a run or a conversation."""

import pytest
from selectolax.lexbor import LexborHTMLParser

from apps.console.templatetags.soit_transcript import read_if_json
from apps.llm.protocols import CHAT, MESSAGES, RESPONSES, reading
from tests.support import coding, dialects, openai
from tests.support.api import text_of
from tests.support.doors import run_of
from tests.support.openai import calls, says
from tests.support.providers import Turn
from tests.support.queries import statements_of
from tests.support.upstream import Answer

DENY = {"name": "no-refunds", "tools": ["refund"], "action": "deny"}
HOSTILE = '<img src=x onerror="alert(1)">'


def page_of(api, run):
    return api.pages.get(f"/console/runs/{run['id']}/")


def entries(page):
    found = LexborHTMLParser(page.text).css(".transcript > .turn > :is(.message, .call)")
    return [" ".join(one.text().split()) for one in found]


def has(text, *pieces):
    return [piece for piece in pieces if piece not in text] == []


def test_an_agents_run_reads_as_messages_and_calls_with_gates_tokens_and_costs(api, model, shop):
    api.apply(rules=[DENY], budgets=[{"name": "monthly", "amount": 10}])
    cached = {
        "prompt_tokens": 1200,
        "completion_tokens": 10,
        "prompt_tokens_details": {"cached_tokens": 1000},
    }
    thinks = [openai.delta(reasoning_content="Weigh it."), openai.delta(content="It has **shipped**.")]
    model.will(
        calls(("lookup", {"order": "7"}), ("refund", {"order": "7"})),
        openai.streams(*thinks, *openai.ending(usage=cached)),
    )
    shop.will(Answer({"state": HOSTILE}))

    page = page_of(api, api.run(f"Where is {HOSTILE}?"))

    instructions, asked, first, lookup, refund, answer = entries(page)
    assert ("Be brief." in instructions, asked) == (True, f"User Where is {HOSTILE}?")
    assert has(first, "100 in, 10 out", "$0.0002", "It asks for lookup, refund.")
    assert has(lookup, "Order", "Result", HOSTILE, "passed", "Its worst case fits monthly.", "It may go to")
    assert has(refund, "Refused by rules.", "no-refunds")
    assert has(answer, "Reasoning", "Weigh it.", "It has shipped.", "1,200 in (1,000 from the cache), 10 out")
    assert has(text_of(page, ".failure"), "1 call had a problem", "refund was refused by rules")
    assert "<img src=x" not in page.text
    assert len(LexborHTMLParser(page.text).css("details#evidence tr")) == 13


@pytest.mark.parametrize(
    ("result", "read"),
    [('{"late": true}', {"late": True}), *((text, text) for text in ('{"a": 1, "a": 2}', "[1]", "{", "{}"))],
)
def test_a_clients_result_is_read_as_fields_only_if_that_loses_nothing(result, read):
    assert read_if_json(result) == read


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("protocol", "kind"),
    [(coding.Chat, "deepseek"), (coding.Messages, "anthropic"), (coding.Responses, "openai")],
)
def test_an_outside_conversation_reads_the_same_in_each_protocol(api, model, doors, protocol, kind, streams):
    dialects.use_current(api, model, kind)
    model.will(Turn("I will read it.", ("tool_1", {"path": "a.py"})), Turn("It is mended.", thinking="Easy."))
    talk = protocol(4, result_length=40)

    first = doors.http.post(talk.path, json=talk.request("fast")).raise_for_status()
    talk.go_on(first.json())
    second = doors.http.post(talk.path, json={**talk.request("fast"), "stream": streams}).raise_for_status()

    run = run_of(api, second)
    page = api.pages.get(f"/console/conversations/{run['conversation_id']}/")
    instructions, asked, reads, tool, answer = entries(page)
    assert ("careful programmer" in instructions, asked) == (
        True,
        "User Find and mend the fault in ticket 4.",
    )
    assert has(reads, "I will read it.", "It asks for tool_1.")
    assert has(tool, "tool_1", "a.py", "Its client reports that it succeeded.", "# 4, 1", "No rule denies it")
    assert has(answer, "It is mended.", " in", " out")
    alone = entries(page_of(api, run))
    assert (len(alone), "# 4, 1" in alone[1]) == (3, True)
    assert entries(page_of(api, run_of(api, first)))[-1].startswith("Tool tool_1")


@pytest.mark.parametrize(
    ("door", "kind", "answer"),
    [
        (
            "chat/completions",
            "openai_compatible",
            {"choices": [{"message": {"content": "Yes.", "reasoning": "Hm."}}]},
        ),
        ("messages", "anthropic", Turn("Yes.", thinking="Hm.")),
        (
            "responses",
            "openai",
            openai.response("Yes.", before=[{"type": "reasoning", "summary": [{"text": "Hm."}]}]),
        ),
    ],
)
def test_reasoning_is_shown_in_each_protocol(api, model, doors, door, kind, answer):
    if kind != "openai_compatible":
        dialects.use_current(api, model, kind)
    model.will(answer if isinstance(answer, Turn) else Answer(answer))
    more = {"thinking": {"type": "adaptive", "display": "summarized"}} if door == "messages" else {}

    page = page_of(api, run_of(api, doors.post(door, **more).raise_for_status()))

    assert text_of(page, ".reasoning p") == "Hm."
    assert text_of(page, ".model-call .prose") == "Yes."


def test_direct_and_mcp_calls_show_their_arguments_and_results(api, shop, doors):
    shop.default = Answer({"state": "shipped", "password": "hunter2"})
    doors.tool("lookup", order="7")
    api.ask("fast", messages=[{"role": "user", "content": "Hi"}])

    asked, called = (page_of(api, run) for run in api.all("/runs"))

    assert [one[:10] for one in entries(asked)] == ["User Hi", "Model fast"]
    assert has(entries(called)[0], "Tool lookup", "Order", "shipped", "[redacted]")
    assert "hunter2" not in called.text


def test_a_failure_names_its_cause_inside_a_child_run_first(api, model):
    api.define({"write": {"type": "llm", "model": "fast", "prompt": "Write a poem."}}, name="inner")
    api.define({"go": {"type": "workflow", "workflow": "inner"}})
    model.default = Answer({"error": {"message": "No poems."}}, 400)

    page = page_of(api, api.flow({"topic": "rain"}))

    assert text_of(page, ".failure") == "It stopped at model fast, inside inner."
    anchor = LexborHTMLParser(page.text).css_first(".failure a").attributes["href"]
    assert "No poems." in text_of(page, f"details.child[open] {anchor}")
    assert text_of(page, ".cause") == "The provider said: No poems."
    assert has(text_of(page, ".transcript"), "Topic", "rain", "Write a poem.")
    assert page.text.index("It stopped at") < page.text.index('class="transcript"')


def test_a_reader_without_the_right_sees_the_calls_and_none_of_what_was_said(workspace, api, model):
    workspace.add_boss()
    api.apply(rules=[{**DENY, "when": "args.order == 'plum'"}])
    model.will(calls(("support", {"input": "plum"})), calls(("refund", {"order": "plum"})), says("plum"))
    run = api.run("plum", agent="boss", thread_id="t")

    chats = LexborHTMLParser(api.pages.get("/console/conversations/?kind=chats").text)

    for path in (f"/console/runs/{run['id']}/", chats.css_first("td a").attributes["href"]):
        own, others = (one.pages.get(path) for one in (api, workspace.member("dev")))

        assert (text_of(own, ".transcript").count("plum") > 3, "plum" in others.text) == (True, False)
        assert has(text_of(others, ".transcript"), "Tool refund", "Refused by rules.", "shown only to")


def test_a_long_conversation_is_paged_and_its_queries_do_not_grow_with_it(api, model, doors):
    talk, counts = coding.Chat(1, result_length=50), []
    model.default = lambda _: openai.whole(
        "", choices=[{"index": 0, "message": coding.chat_answer(talk.turn)}]
    )

    for turns in (3, 57):
        for _ in range(turns):
            talk.go_on(doors.http.post(talk.path, json=talk.request("fast")).raise_for_status().json())
        path = f"/console/conversations/{api.all('/conversations')[0]['id']}/"
        api.pages.get(path)
        with statements_of("counted") as statements:
            latest = api.pages.http.get(f"{path}?latest", headers={"X-Request-Id": "counted"})
        counts.append(len(statements))

    assert 0 < counts[1] <= counts[0]
    assert has(text_of(latest), "Runs 71 to 120 of 120", "# 1, 59")
    assert (len(entries(latest)), "Find and mend" in latest.text) == (1 + 50, False)
    earlier = LexborHTMLParser(latest.text).css(".pager a")[1].attributes["href"]
    assert "Runs 21 to 70 of 120" in api.pages.get(path + earlier).text
    assert has(api.pages.get(f"{path}?after=zzz").text, "Runs 1 to 50 of 120", "Find and mend")


BLOCKS = [{"type": "text", "text": text} for text in ('{"credential": {"value": "marlin"}}', "Quince")]


@pytest.mark.parametrize(
    ("protocol", "message"),
    [
        (CHAT, {"role": "tool", "tool_call_id": "1", "content": BLOCKS}),
        (CHAT, {"role": "system", "content": BLOCKS}),
        (
            MESSAGES,
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": BLOCKS}]},
        ),
        (
            RESPONSES,
            {
                "type": "function_call_output",
                "call_id": "1",
                "output": [{**block, "type": "input_text"} for block in BLOCKS],
            },
        ),
    ],
)
def test_json_in_one_of_several_blocks_is_redacted(protocol, message):
    said = repr(reading.said_in_part(protocol, "messages", message))

    assert ("Quince" in said, "marlin" in said) == (True, False)


def test_a_user_reads_a_workflows_answer_and_not_its_prompt(workspace, api, model):
    api.define({"ask": {"type": "llm", "model": "fast", "instructions": "Marlin.", "prompt": "Marlin?"}})
    user = workspace.member("user")
    api.post("/grants", {"workflow": "flow", "member": user.email, "permission": "run"})
    run = user.flow()
    [step] = [one for one in api.record(run)["steps"] if one["type"] == "model"]
    prompt = f"/runs/{run['id']}/steps/{step['id']}/prompt"

    for reader, reads_it in ((api, True), (user, False)):
        page = page_of(reader, run).text
        graph = reader.pages.http.get(f"/console/runs/{run['id']}/graph/").text
        assert "Done." in page
        assert [
            "Marlin" in one for one in (page, str(reader.record(run)), reader.send("GET", prompt).text)
        ] == [reads_it] * 3
    assert "Marlin" not in graph + str(list(user.events(run)))
