from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import text_of
from tests.support.graphs import approval, child, llm, lookup
from tests.support.network import eventually
from tests.support.openai import calls, ending, says, streams, tool_call

ORDER = {"order": "7", "amount": 150}


@pytest.fixture
def approver(workspace, api):
    """Their role lets them read nobody else's runs."""
    member = workspace.member("user")
    rule = {"name": "ask", "tools": ["refund", "Bash"], "action": "require_approval"}
    api.apply(rules=[{**rule, "approvers": {"members": [member.email]}}])
    return member


def page_of(member, asked, selector="main"):
    return text_of(member.pages.get(f"/console/approvals/{asked['id']}/"), selector)


def test_an_approver_reads_the_conversation_but_not_the_instructions(workspace, api, model, approver):
    workspace.publish(instructions="A trade secret.")
    first = api.run("The lamp arrived broken.")
    model.will(calls(("lookup", {"order": "7"})), calls(("refund", ORDER)))
    api.run("Yes, refund it.", thread_id=first["thread_id"])
    [asked] = api.pending()

    page = page_of(approver, asked)

    assert all(text in page for text in ("The agent support wants to call refund", "lamp arrived", "lookup"))
    assert ("trade secret" in page, "trade secret" in page_of(api, asked)) == (False, True)
    assert "150" not in page_of(approver, asked, ".transcript")
    assert "lamp" not in page_of(workspace.member("viewer"), asked)
    read = [one for one in api.all("/audit-events?action=content.read") if one["actor"] == approver.email]
    assert {first["id"], asked["run_id"]} == {run for one in read for run in one["details"]["run_ids"]}
    assert approver.send("GET", f"/runs/{first['id']}").status_code == 404


def test_of_earlier_turns_an_approver_reads_only_the_words(api, model, approver):
    model.will(calls(("lookup", {"order": "unrelated"})), says("It has shipped."), calls(("refund", ORDER)))
    api.run("Refund the lamp.", thread_id=api.run("Where is my desk?")["thread_id"])
    [asked] = api.pending()

    page = page_of(approver, asked, ".transcript")

    assert all(text in page for text in ("my desk", "It has shipped.", "Refund the lamp."))
    assert ("unrelated" in page, "unrelated" in page_of(api, asked, ".transcript")) == (False, True)


def test_a_restricted_agents_earlier_turns_stay_closed_to_an_approver(api, model, approver):
    api.patch("/agents/support", {"restricted": True})
    model.will(says("Noted."), calls(("refund", ORDER)))
    api.run("Refund the lamp.", thread_id=api.run("My diagnosis")["thread_id"])

    page = page_of(approver, api.pending()[0])

    assert ("Refund the lamp." in page, "diagnosis" in page) == (True, False)


def test_a_builder_who_names_themselves_in_a_node_reads_no_more_of_its_callers(workspace, api, model):
    dev = workspace.member("dev")
    dev.define({"check": approval(approvers={"members": [dev.email]})}, name="inner")
    api.define(
        {"look": lookup("payroll"), "think": llm("A salary"), "go": child("inner")}, "look>think think>go"
    )
    api.patch("/workflows/flow", {"restricted": True})
    api.flow({"task": "Month end"})

    page = page_of(dev, api.pending()[0])

    assert [text in page for text in ("Month end", "payroll", "salary")] == [True, False, False]


def test_a_node_opens_no_earlier_turn_to_its_approver(workspace, api, model):
    dev = workspace.member("dev")
    dev.define({"check": approval(approvers={"members": [dev.email]})})
    workspace.publish(workflows=["flow"])
    model.will(says("Noted."), calls(("flow", {})))
    api.run("Go ahead.", thread_id=api.run("My diagnosis")["thread_id"])

    page = page_of(dev, api.pending()[0])

    assert ("Go ahead." in page, "diagnosis" in page) == (True, False)


def test_an_approver_reads_what_the_parent_of_a_child_was_asked(workspace, api, model, approver):
    api.define({"help": {"type": "agent", "agent": "support", "input": "Settle this."}})
    model.will(calls(("refund", ORDER)))
    api.flow({"complaint": "A broken lamp"})

    conversation = page_of(approver, api.pending()[0], ".transcript")

    assert "A broken lamp" in conversation
    assert "Settle this." in conversation


def test_a_workflows_request_has_its_message_and_its_earlier_steps(api):
    api.define({"look": lookup(), "check": approval("Pay <b>now</b>?")}, "look>check")
    api.flow({"order": "7"})
    [asked] = api.pending()

    assert page_of(api, asked, "h1") == "The workflow flow asks for approval at check"
    assert page_of(api, asked, ".asked") == "Pay <b>now</b>?"
    assert "lookup" in page_of(api, asked, ".transcript")


def test_an_outside_agents_request_has_its_conversation(api, model, approver):
    model.will(calls(("Bash", {"command": "rm -r build"})))
    tools = [{"type": "function", "function": {"name": "Bash", "parameters": {"type": "object"}}}]
    messages = [{"role": "system", "content": "A trade secret."}, {"role": "user", "content": "Clean up."}]
    body = {"model": "fast", "messages": messages, "tools": tools}
    with ThreadPoolExecutor(1) as pool:
        pool.submit(api.with_key("run").send, "POST", f"{api.url}/v1/chat/completions", body)
        [asked] = eventually(api.pending)
        page = page_of(approver, asked)
        approver.post(f"/approvals/{asked['id']}/reject")

    assert all(text in page for text in ("An outside agent wants to run Bash", "rm -r build", "Clean up."))
    assert "trade secret" not in page


def test_an_outside_agents_request_has_its_task_however_many_calls_followed_it(api, model, approver):
    tools = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("Bash", "Read")]
    messages, key = [{"role": "user", "content": "Clean up."}], api.with_key("run")
    body, url = {"model": "fast", "messages": messages, "tools": tools}, f"{api.url}/v1/chat/completions"
    for number in range(4):
        model.will(streams(tool_call("Read", {"n": number}, call_id=f"c{number}"), *ending("tool_calls")))
        messages.append(answer := key.send("POST", url, body).json()["choices"][0]["message"])
        messages.append({"role": "tool", "tool_call_id": answer["tool_calls"][0]["id"], "content": "A file"})
    model.will(calls(("Bash", {"command": "rm -r build"})))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(key.send, "POST", url, body)
        [asked] = eventually(api.pending)
        page = page_of(approver, asked, ".transcript")
        approver.post(f"/approvals/{asked['id']}/reject")

    assert all(text in page for text in ("Clean up.", "in between are left out", "N 3"))


def test_labels_come_from_the_tool_and_lists_show_them_only_to_those_who_may_read(workspace, api, approver):
    amount = {"type": "number", "title": "Dollars", "description": "With tax."}
    api.patch(
        "/tools/refund", {"input_schema": {"type": "object", "properties": {"order": {}, "amount": amount}}}
    )
    api.invoke("refund", {**ORDER, "token": "hunter22", "note": "x"})

    assert "Dollars amountWith tax. 150" in page_of(approver, api.pending()[0], ".values")
    for path in ("/console/approvals/", "/admin/approvals/approval/"):
        brief = text_of(api.pages.get(path), ".in-brief")
        assert brief == 'Order: "7" Dollars (amount): 150 Token: "[redacted]" Other arguments: 1'
    assert "Dollars" not in workspace.member("viewer").pages.get("/console/approvals/").text
