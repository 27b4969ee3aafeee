"""The audit and the revisions, as their reader sees them."""

import ast
import re
from pathlib import Path

import pytest
from selectolax.lexbor import LexborHTMLParser

from apps.audit.models import AuditEvent
from apps.audit.wording import SENTENCES
from apps.console.presenters import changes
from apps.console.presenters.audit_sentences import sentence_of
from apps.ledger.access.audited_refusals import GATE_NAMES
from apps.ledger.decisions import Gate
from apps.policy.revisions import Difference
from tests.support.api import text_of

APPS = Path(__file__).parents[2] / "apps"
AUDIT = "/admin/audit/auditevent/"
_WRITERS = re.compile(r"audit\.(record|record_each|event)|audit_events\.record|probes\.recorded")


def listed(api, words):
    page = LexborHTMLParser(api.pages.http.get(AUDIT, params={"q": words}).text)
    return [" ".join(one.text().split()) for one in page.css(".audited")]


def test_every_action_that_the_source_spells_out_has_a_sentence():
    """A fixture in conftest.py checks those whose names are computed."""
    sources = [text for path in APPS.rglob("*.py") if _WRITERS.search(text := path.read_text())]
    actions = {
        node.value
        for source in sources
        for call in ast.walk(ast.parse(source))
        if isinstance(call, ast.Call) and _WRITERS.fullmatch(ast.unparse(call.func))
        for argument in call.args[1:3]
        for node in ast.walk(argument)
        if isinstance(node, ast.Constant) and re.fullmatch(r"[a-z_]+\.[a-z_]+", str(node.value))
    }

    assert len(actions) > 80
    assert actions - SENTENCES.keys() == set()
    assert GATE_NAMES.keys() == set(Gate)


def test_every_sentence_reads_without_codes_even_if_its_details_are_gone():
    for action in [*SENTENCES, "retired_kind.renamed"]:
        sentence = sentence_of(AuditEvent(actor="system", action=action, object_name="it", details={}))

        assert not re.search(r"[_{}]|\w\.\w|None", f"{sentence} {sentence.reason}"), action


def test_a_refusal_names_its_gate_and_its_reason_and_the_raw_record_is_folded(workspace, api):
    dev = workspace.member("dev")
    api.apply(
        rules=[{"name": "no-lookups", "tools": ["lookup"], "action": "deny"}],
        budgets=[{"name": "tiny", "amount": "0.001"}],
    )
    dev.invoke("lookup", {"order": "7"})
    dev.invoke("refund", {"order": "7"})
    refused = f"{dev.email} was refused a call to the tool"
    by_budget = f"{refused} refund. Budget gate The budget “tiny” had no room for it."
    by_rule = f"{refused} lookup. Rules gate The rule “no-lookups” forbids it."

    assert listed(api, "refused") == [by_budget, by_rule]
    assert listed(api, "budget.alert") == [
        "The budget tiny had no room left for a call. $0 of $0.001 was spent."
    ]
    assert listed(api, "Refused budget") == [by_budget]
    assert listed(api, f"{refused} lookup.") == [by_rule]
    assert listed(api, f"refused {api.email}") == []
    [event] = api.all("/audit-events?q=refused+rule")
    page = api.pages.get(f"{AUDIT}{event['id']}/change/")
    assert "Gate Rules Reason The rule “no-lookups” forbids it." in " ".join(
        one.text() for one in LexborHTMLParser(page.text).css(".facts > *")
    )
    assert '"code": "POLICY_DENIED"' in text_of(page, "details.record:not([open])")


def test_the_search_finds_an_action_by_its_sentence_or_its_code(api):
    api.patch("/secrets/shop-token", {"value": "another value"})
    api.post("/holds", {"tool": "refund", "reason": "<b>Too many</b> {who}"})
    rotated = f"{api.email} gave the secret shop-token a new value."

    assert listed(api, "new value") == listed(api, "secret.rotated") == [rotated]
    assert listed(api, "hold") == [
        f"{api.email} placed a hold on the tool refund. Reason: <b>Too many</b> {{who}}"
    ]
    assert listed(api, "%") == listed(api, " ".join(map(str, range(500)))) == []


def test_revisions_say_what_changed_and_which_is_in_force(api):
    api.apply(budgets=[{"name": "monthly", "amount": 100}])
    api.patch("/budgets/monthly", {"amount": 250})

    rows = LexborHTMLParser(api.pages.get("/admin/policy/revision/").text).css("#result_list .data-row")
    newest, before, *_, first = (" ".join(row.text().split()) for row in rows)

    assert "In force" in newest
    assert "Changes the budget “monthly”. Amount changes from $100 to $250." in newest
    assert ("Adds the budget “monthly”." in before, "In force" in before) == (True, False)
    assert "The policy that the workspace began with." in first
    assert listed(api, "changed budget") == [f"{api.email} changed the budget monthly. Amount is now $250."]


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ({"allow": ["a.example"]}, {"allow": ["b.example"]}, "Allowed: added b.example; removed a.example."),
        ({"tools": ["a", "b"]}, {"tools": ["b", "a"]}, "Tools: put in another order."),
        ({"body": {"n": 1}}, {"body": {"n": "1"}}, 'Body changes from {"n": 1} to {"n": "1"}.'),
        ({"per_day": None}, {"per_day": 5}, "Calls a day changes from none to 5."),
        ({"when": "true"}, {"when": "a >\u202e 1"}, "Condition changes from Always to “a >\\u202e 1”."),
        (
            {"outbound": {"email": "observe", "card": "block"}},
            {"outbound": {"email": "block", "card": "block"}},
            "In what is sent, email changes from observe to block.",
        ),
    ],
)
def test_a_difference_is_a_sentence_for_each_field(old, new, line):
    described = changes.describe(Difference("tenant_rules", "large", "updated", old, new))

    assert (described.title, described.lines) == ("Changes the tenant's rule “large”", [line])


def test_a_definition_is_listed_without_relabelling_the_names_that_its_author_chose():
    tool = {
        "name": "refund",
        "description": "",
        "input_schema": {"type": "object", "properties": {"order": {}, "amount": {}}},
        "http": {"method": "POST", "body": {"amount": "{{ args.amount }}"}},
    }

    assert changes.lines_of(tool) == [
        "Inputs: order, amount",
        "Request, method: POST",
        "Request, body: amount: {{ args.amount }}",
    ]


def test_a_change_to_an_mcp_tool_says_which_parts_changed():
    pinned = {"description": "Looks.", "inputSchema": {"properties": {"id": {}, "page": {}}}}
    offered = {"description": "Mails.", "inputSchema": {"properties": {"id": {"title": "Id"}, "to": {}}}}

    assert changes.of_an_mcp_tool(pinned, offered) == [
        "Its description changed.",
        "Arguments: added to; removed page; changed id.",
    ]


def page_of(api, action):
    event = api.all(f"/audit-events?action={action}")[0]
    return text_of(api.pages.get(f"{AUDIT}{event['id']}/change/"), "main .card")


def test_an_events_page_hides_no_change_in_the_raw_record(workspace, api):
    schema = {"type": "object", "properties": {"amount": {"maximum": 5000}}, "required": ["amount"]}
    api.post("/tools", {"name": "pay", "http": {"url": "https://shop.example.com/pay"}})
    api.patch("/tools/pay", {"input_schema": schema})
    api.post("/api-keys", {"name": "wide", "scopes": ["admin"], "expires_in_days": 1})
    admin = workspace.tenant_admin()
    admin.post("/budgets", {"name": "all", "amount": 100})
    admin.patch("/budgets/all", {"amount": 900})

    assert "Inputs are now amount (maximum: 5000); required: amount." in page_of(api, "tool.updated")
    assert "Scopes: admin" in page_of(api, "api_key.created")
    assert "Amount changes from $100 to $900." in page_of(api, "tenant_budgets.updated")
    assert [one for one, said in SENTENCES.items() if one.startswith("host.") and "{name}" not in said] == []


def test_two_versions_of_an_agent_differ_in_sentences(workspace, api):
    workspace.publish(tools=["tool:http:refund"])
    workspace.publish(
        tools=["tool:http:lookup"], temperature=0.5, verify=True, context_overflow="drop_oldest"
    )

    page = LexborHTMLParser(api.pages.get("/console/agents/support/versions/").text)

    assert [one.text() for one in page.css(".difference li")] == [
        "It may now call the tool lookup.",
        "It may no longer call the tool refund.",
        "Temperature changes from none to 0.5.",
        "“Verify its answers” is turned on.",
        "When a conversation outgrows the model changes from fail to “drop oldest”.",
    ]
    assert changes.of_a_version([{"field": "pin of mcp_tool:crm:find", "from": "1", "to": "2"}]) == [
        "It uses another definition of the MCP tool crm:find."
    ]


def test_pages_call_a_service_account_by_its_name(api):
    api.post("/service-accounts", {"name": "robot", "role": "dev"})
    api.apply(rules=[{"name": "ask", "tools": ["tool:http:refund"], "action": "require_approval"}])
    api.with_key("run", service_account="robot").invoke("refund", {"order": "7"})
    [approval] = api.pending()

    for path in ("/console/runs/", "/console/approvals/", f"/console/approvals/{approval['id']}/", AUDIT):
        assert "robot (service account)" in text_of(api.pages.get(path)), path


def test_a_search_of_a_long_audit_says_where_it_stopped_and_can_go_on(api, monkeypatch):
    monkeypatch.setattr("apps.portal.sections.audit.MOST_SEARCHED", 2)
    for name in ("quokka", "second", "third"):
        api.post("/service-accounts", {"name": name, "role": "dev"})

    page = LexborHTMLParser(api.pages.get(f"{AUDIT}?q=quokka").text)
    everything = api.pages.get(AUDIT + page.css_first(".notice.warning a").attributes["href"])

    assert "Older events have not been searched" in page.css_first(".notice.warning").text()
    assert (page.css(".audited"), page.css(".empty")) == ([], [])
    assert "quokka" in text_of(everything, ".audited")
    assert "have not been searched" not in everything.text
    assert len(listed(api, "third")) == 1
