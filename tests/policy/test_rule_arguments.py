"""A rule's `args` are checked against what it covers, wherever it is saved."""

import html

from tests.support.furniture import ORDER

TYPO = {"name": "large", "tools": ["refund"], "when": "args.amont > 100", "action": "deny"}


def test_every_way_of_saving_names_the_unknown_argument_and_what_it_would_deny(api):
    said = "This would deny calls to tool:http:refund, which has no argument 'amont'. Did you mean 'amount'?"
    form = {**TYPO, "tools": "tool:http:refund"}

    pages = [
        api.pages.post("/admin/policy/rule/add/", **form, **{button: ""}) for button in ("_save", "_try")
    ]

    assert [said in html.unescape(page.text) for page in pages] == [True, True]
    assert api.refused("POST", "/rules", TYPO)["message"] == f"when: {said}"
    assert api.refused("POST", "/apply", {"soit": 1, "rules": [TYPO]})["message"] == f"rules[0].when: {said}"
    assert said in api.refused("POST", "/policy/backtest", {"rules": [TYPO]})["message"]
    assert api.all("/rules") == []


def test_a_rule_is_refused_only_if_it_would_fail_for_something_that_it_covers(api, shop):
    api.post("/tools", {"name": "anything", "http": {"url": shop.url}})
    api.post("/rules", {"name": "rule", "action": "deny"})
    cases = [
        ([], "args.amount > 100", "model:fast, which have no argument 'amount'. Choose only the tools"),
        ([], "run.untrusted && args['amount'] > 100", "model:fast"),
        (["refund"], "has(args.amount) && args.amont > 100", "no argument 'amont'"),
        (["refund"], "args.order == '7' && has(args.custmer.id)", "no argument 'custmer'"),
        (["refund"], "args.order > 100", "does not fit their types: order is text"),
        (["refund"], "args.amount.contains('9')", "does not fit their types: amount is a number"),
        ([], "has(args.amount) && args.amount > 100 && args.order != ''", None),
        ([], "'amount' in args && args.amount > 100", None),
        ([], "args.?amount.orValue(0) > 100", None),
        ([], "tool == 'tool:http:refund' && args.amount > 100", None),
        ([], "effect == 'write' && args.amount > 100", None),
        ([], "model != '' && size(args.messages) > 9", None),
        (["refund"], "args.order == 'args.amont' // args.amont", None),
        (["refund"], "int(args.order) + 1 > 100 && args.amount % 2 == 0 && args.size() > 1", None),
        (["anything", "tool:client:*"], "args.colour == 'mauve'", None),
    ]

    for tools, when, problem in cases:
        reply = api.send("PATCH", "/rules/rule", {"tools": tools, "when": when})
        assert reply.is_success if problem is None else problem in reply.json().get("message", ""), when


def test_saving_says_which_other_calls_a_rule_denies_or_never_meets(api):
    def warnings(when):
        return api.apply(rules=[{**TYPO, "when": when}])["warnings"]

    assert warnings("has(args.amount) && args.amount > 100 && args.order != ''") == []
    assert warnings("args.amount > 100") == [
        "rules[0]: It denies calls to tool:http:refund that leave out 'amount'. "
        "To let them through, test has(args.amount) first."
    ]
    assert warnings("has(args.amont) && args.amont > 100") == [
        "rules[0]: Nothing that it covers has an argument 'amont'. Did you mean 'amount'?"
    ]


def test_a_stored_rule_that_no_longer_fits_still_applies_and_can_be_edited_and_restored(api):
    api.patch("/tools/refund", {"input_schema": {"type": "object"}})
    api.post("/rules", TYPO)
    number = api.all("/policy/revisions")[0]["number"]
    tool = {**api.get("/export")["tools"][1], "input_schema": ORDER}

    [warning] = api.apply(tools=[tool])["warnings"]

    assert "The rule large does not fit it. This would deny calls to tool:http:refund" in warning
    assert api.invoke("refund", {"order": "7"}).json()["code"] == "POLICY_DENIED"
    assert api.patch("/rules/large", {"description": "Old."})["when"] == TYPO["when"]
    api.ok("DELETE", "/rules/large")
    api.post(f"/policy/revisions/{number}/restore")
    assert api.get("/rules/large")["when"] == TYPO["when"]
