import re

from django.utils.html import strip_tags

from tests.support.openai import calls

ASK = {"name": "ask", "tools": ["refund"], "action": "require_approval", "allow_self_approval": True}


def gates(api, run):
    """What the run's page says for each gate of its one call to a tool."""
    page = api.pages.get(f"/console/runs/{run['id']}/").text
    [facts] = [one for one in re.findall(r'<dl class="facts">(.*?)</dl>', page, re.S) if "Approval" in one]
    pairs = re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", facts, re.S)
    return {gate: " ".join(strip_tags(said).lower().split()) for gate, said in pairs}


def test_the_last_gates_show_as_passed_only_once_the_call_is_sent(api, model):
    api.apply(rules=[ASK], budgets=[{"name": "monthly", "amount": 10}])
    model.will(calls(("refund", {"order": "7"})))
    waiting = gates(api, run := api.run())

    api.decide()

    sent = gates(api, api.ended(run))
    assert (waiting["Approval"], waiting["Allowlist"], "Budget" in waiting) == (
        "pending wanted by ask",
        "passed",
        False,
    )
    assert (sent["Approval"], sent["Budget"]) == ("passed approved", "passed monthly")
    assert (sent["Identity"], sent["Egress"][:16]) == ("passed the owner role", "passed 127.0.0.1")


def test_an_approval_that_nobody_will_decide_is_not_shown_as_pending(api, model):
    api.apply(rules=[ASK])
    model.will(calls(("refund", {"order": "7"})))

    run = api.steer(api.run(), "cancel")

    assert gates(api, run)["Approval"] == "not reached wanted by ask"
