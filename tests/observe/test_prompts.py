"""A step's prompt is what the provider received."""

import pytest

from tests.observe.test_content import erased
from tests.support import dialects
from tests.support.api import text_of
from tests.support.doors import run_of
from tests.support.openai import calls, says
from tests.support.providers import Provider
from tests.support.upstream import Answer

TOO_LONG = Answer({"error": {"code": "context_length_exceeded", "message": "Too long."}}, 400)
#: What SOIT adds for the provider.
ADDED = ("model", "stream", "stream_options")
SAFETY = {
    "outbound": {"email": "redact"},
    "patterns": [{"name": "code", "words": ["falcon"], "outbound": "redact"}],
}


def paths_of(api, run):
    steps = [step for step in api.record(run)["steps"] if step["type"] == "model"]
    return [f"/runs/{run['id']}/steps/{step['id']}/prompt" for step in steps]


def requests_of(api, *runs):
    return [api.get(path)["request"] for run in runs for path in paths_of(api, run)]


def received(model):
    return [{name: one.json[name] for name in one.json if name not in ADDED} for one in model.received]


def test_each_prompt_of_an_agent_is_what_the_provider_received_after_redaction(workspace, api, model, shop):
    api.apply(safety=SAFETY)
    workspace.publish(verify=True, temperature=0.5)
    shop.default = Answer({"owner": "owner@example.com"})
    model.will(calls(("lookup", {"order": "7"}), ("nope", {})), says("Soon."), says("FAIL: vague"))
    model.will(says("On Monday."), says("PASS"), says("Yes."), says("PASS"))
    runs = [api.run(text, thread_id="t") for text in ("I am buyer@example.com, on falcon.", "Sure?")]
    # What has changed since must not show.
    api.apply(safety={"patterns": [{"name": "code", "words": ["Monday"], "outbound": "redact"}]})
    workspace.publish(instructions="Be long.", tools=[])

    assert (len(model.received), requests_of(api, *runs)) == (7, received(model))
    path = paths_of(api, runs[1])[0]
    assert api.get(path)["redacted"] == ["code", "email"]
    page = text_of(api.pages.get(f"/console{path}/"))
    assert "Instructions Be brief. User I am [redacted email], on [redacted code]." in page
    assert ("2 tools" in page, "@example.com" in page) == (True, False)


def test_a_shortened_prompt_and_a_fallbacks_are_what_was_received(workspace, api, model):
    workspace.publish(context_overflow="drop_oldest")
    runs = [api.run(text, thread_id="t") for text in ("one", "two")]
    model.will(TOO_LONG)
    runs.append(api.run("three", thread_id="t"))
    assert (len(model.received), requests_of(api, *runs)) == (4, received(model))

    with Provider() as spare:
        dialects.add_fallback(api, spare, "ollama")
        model.will(Answer({}, 500))
        prompts = requests_of(api, api.run("four"))

        assert [one["messages"] for one in prompts] == [
            one.received[-1].json["messages"] for one in (model, spare)
        ]


def test_an_outside_calls_prompt_and_a_workflows_are_what_was_received(api, model, doors):
    api.apply(safety=SAFETY)
    api.define({"write": {"type": "llm", "model": "fast", "prompt": "Write to a@example.com."}})
    outside = doors.post("chat/completions", messages=[{"role": "user", "content": "falcon"}], stream=True)

    assert requests_of(api, run_of(api, outside), api.flow()) == received(model)
    assert [one["messages"][-1]["content"] for one in received(model)] == [
        *("[redacted code]", "Write to [redacted email].")
    ]


def test_a_prompt_says_when_it_was_not_sent_and_when_it_hides_a_value(api, model):
    [sent] = paths_of(api, api.run('Use {"password": "hunter2"}'))
    api.apply(rules=[{"name": "never", "models": ["fast"], "action": "deny"}])
    [refused] = paths_of(api, api.run())

    assert [(one["was_sent"], one["hides_values"]) for one in map(api.get, (sent, refused))] == [
        *((True, True), (False, False))
    ]
    assert "hunter2" not in api.send("GET", sent).text + api.pages.get(f"/console{sent}/").text
    assert "was not sent" in api.pages.get(f"/console{refused}/").text


def test_a_prompt_with_an_erased_turn_is_not_shown_as_if_it_were_whole(api):
    first, second = (api.run(text, thread_id="t") for text in ("plum", "more"))
    [path] = paths_of(api, second)

    erased(api, run_id=first["id"])

    assert api.refused("GET", path)["code"] == "SNAPSHOT_MISSING"


@pytest.mark.parametrize(("role", "status"), [("dev", 403), ("user", 404), ("auditor", 200)])
def test_a_prompt_is_read_by_the_right_to_its_run_and_its_earlier_turns_are_audited(
    workspace, api, role, status
):
    runs, reader = [api.run(text, thread_id="t") for text in ("one", "two")], workspace.member(role)

    assert reader.send("GET", paths_of(api, runs[1])[0]).status_code == status

    events = api.all(f"/audit-events?action=content.read&actor={reader.email}")
    read = {one for event in events for one in event["details"]["run_ids"]}
    assert read == ({run["id"] for run in runs} if status == 200 else set())


def test_a_user_reads_their_own_run_and_never_its_agents_instructions(workspace, api):
    user = workspace.member("user")
    api.post("/grants", {"agent": "support", "member": user.email, "permission": "run"})
    run = user.run("plum")
    [path] = paths_of(api, run)

    page = user.pages.get(f"/console/runs/{run['id']}/").text

    assert [text in page for text in ("plum", "Be brief.", "/prompt/")] == [True, False, False]
    assert (user.send("GET", path).status_code, user.pages.get(f"/console{path}/").status_code) == (403, 403)


def test_a_grant_to_debug_does_not_open_the_description_of_a_restricted_agent(workspace, api):
    workspace.add_boss()
    workspace.publish(restricted=True, description="Pays out.")
    dev = workspace.member("dev")
    api.post("/grants", {"agent": "boss", "member": dev.email, "permission": "debug"})

    [path] = paths_of(api, api.run(agent="boss"))

    assert "Pays out." in api.send("GET", path).text
    assert "restricted" in dev.refused("GET", path)["message"]


@pytest.mark.parametrize("length", [1, 60_000])
def test_a_prompt_that_is_stored_for_approval_keeps_the_instructions_from_a_user(workspace, api, length):
    user = workspace.member("user")
    api.post("/grants", {"agent": "support", "member": user.email, "permission": "run"})
    api.apply(rules=[{"name": "ask", "models": ["fast"], "action": "require_approval"}])
    run = user.settled(user.start("plum " + "é" * length))
    [approval] = api.all("/approvals")
    paths = [f"/runs/{run['id']}", f"/observe/runs/{run['id']}/replay", f"/approvals/{approval['id']}"]
    paths += [f"/runs/{run['id']}/artifacts/{one['id']}" for one in api.record(run)["artifacts"]]
    pages = [f"/console/runs/{run['id']}/", f"/console/approvals/{approval['id']}/"]

    texts = {path: user.send("GET", path).text for path in paths}
    texts |= {path: user.pages.get(path).text for path in pages}

    assert [path for path, text in texts.items() if "Be brief." in text] == []
    assert "Be brief." in api.send("GET", paths[2]).text
    assert (len(paths) > 3) == (length > 1)
