import pytest

from apps.agents.verdicts import objection_in
from tests.support.openai import calls, delta, ending, says, streams


def test_an_answer_that_falls_short_sends_the_loop_on(workspace, api, model, shop):
    workspace.publish(verify=True)
    model.will(
        says("I guess so."),
        says("FAIL: it never looked the order up."),
        calls(("lookup", {"order": "7"})),
        says("It shipped."),
        says("PASS"),
    )

    run = api.run("Did order 7 ship?", thread_id="t")

    assert (run["output"], run["cost"]) == ("It shipped.", "0.001")
    assert [key for key, _, _ in api.steps(run)] == [
        "turn-1/model",
        "turn-1/verify",
        "turn-2/model",
        "turn-2/tool-1",
        "turn-3/model",
        "turn-3/verify",
    ]
    judged = model.received[1].json
    assert "tools" not in judged
    assert all(
        text in judged["messages"][1]["content"] for text in ("Be brief.", "Did order 7 ship?", "I guess so.")
    )
    assert "never looked the order up" in model.received[2].json["messages"][-1]["content"]
    assert "PASS" not in str(list(api.events(run)))

    api.run("Thanks", thread_id="t")
    assert b"It shipped." in model.received[5].body
    assert b"I guess so." not in model.received[5].body


def test_an_answer_that_never_passes_fails_the_run_at_the_cap(workspace, api, model):
    workspace.publish(verify=True, max_iterations=2)
    model.default = says("FAIL")

    run = api.run()

    assert (run["error"]["code"], run["output"], len(model.received)) == ("MAX_ITERATIONS", None, 4)
    assert "its own check" in run["error"]["message"]


@pytest.mark.parametrize(
    ("text", "finish", "code"),
    [
        ("", "length", "OUTPUT_TRUNCATED"),
        ("To PASS, it would have to", "length", "OUTPUT_TRUNCATED"),
        ("", "stop", "PROVIDER_ERROR"),
        ("PASS, since it", "length", None),
    ],
)
def test_an_answer_is_not_taken_as_checked_without_a_verdict(workspace, api, model, text, finish, code):
    workspace.publish(verify=True)
    model.will(says("It shipped."), streams(delta(content=text), *ending(finish)))

    run = api.run()

    assert ((run["error"] or {}).get("code"), run["output"]) == (code, None if code else "It shipped.")


@pytest.mark.parametrize(
    ("verdict", "stands"),
    [
        ("PASS", True),
        ("Pass. It does not fail anywhere.", True),
        ("Hmm.", True),
        ("Fails? No. PASS", True),
        ("Result: FAIL - wrong", False),
        ("It is wrong. FAIL", False),
        ("**FAIL**\nNo date.", False),
        ("<think>pass?</think> Verdict: fail", False),
    ],
)
def test_only_a_clear_fail_sends_an_answer_back(verdict, stands):
    assert (objection_in(verdict) is None) is stands
