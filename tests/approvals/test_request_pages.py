from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import text_of
from tests.support.graphs import approval, lookup
from tests.support.network import eventually
from tests.support.openai import calls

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
