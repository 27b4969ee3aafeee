"""Rules that read the earlier calls of a conversation."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.utils import timezone

from apps.history import cache, records
from apps.observe.retention import eraser
from apps.ports import one_at_a_time
from tests.observe.test_content import erased
from tests.policy.test_safety import classifier  # noqa: F401
from tests.support.doors import Doors
from tests.support.openai import calls, says
from tests.support.outside_agents import PROTOCOLS, Chat, Responses
from tests.support.providers import Turn
from tests.support.seal import seal_all
from tests.support.upstream import Answer

LOOKED_UP = (
    "history.exists(c, c.tool.endsWith(':lookup') && c.status == 'succeeded' && c.args.order == args.order)"
)
TOTAL = "sum(history.filter(c, c.tool == tool && c.status != 'failed').map(c, c.args.amount) + [args.amount])"


def rule(when, name="no", **fields):
    return {"name": name, "tools": ["refund"], "when": when, "action": "deny", **fields}


def call(api, tool, thread="one", **arguments):
    headers = {"X-Soit-Thread": thread} if thread else {}
    body = {"arguments": {"order": "7", **arguments}}
    return api.send("POST", f"/tools/tool:http:{tool}/invoke", body, headers=headers)


def code_of(response):
    return (response.json().get("error") or response.json()).get("code")


def refund(order="7", amount=10):
    return "refund", {"order": order, "amount": amount}


def lookup(order="7"):
    return "lookup", {"order": order}


def refunds_in(api, run):
    return [status for _, target, status in api.steps(run) if target == "tool:http:refund"]


def test_only_an_order_that_was_looked_up_in_this_conversation_is_refunded(workspace, api, shop):
    api.apply(rules=[rule(f"!{LOOKED_UP}")])
    shop.will(Answer({}, status=404))

    assert [code_of(call(api, "lookup", order=order)) for order in "87"] == ["TOOL_ERROR", None]

    assert call(api, "refund").status_code == 200
    others = [
        call(api, "refund", order="8"),
        call(api, "refund", thread="two"),
        call(api, "refund", thread=None),
        call(workspace.member("admin"), "refund"),
    ]
    assert [one.json()["code"] for one in others] == ["POLICY_DENIED"] * 4


def test_an_item_has_every_field(api, shop):
    shop.default = Answer({"paid": 12.5, "huge": 10**30})
    api.apply(
        rules=[
            {"name": "ask", "tools": ["lookup"], "action": "require_approval", "allow_self_approval": True}
        ]
    )
    call(api, "lookup", amount=1)
    api.decide()
    call(api, "lookup", amount=1)
    exactly = (
        "size(history) == 1 && history.all(c, c.tool == 'tool:http:lookup' && c.effect == 'read' "
        "&& c.args == {'order': '7', 'amount': 1} && c.status == 'succeeded' && c.result.paid == 12.5 "
        "&& c.approved && c.result.huge > 1e29 && c.at < now && now - c['at'] < duration('1m'))"
    )
    api.apply(rules=[rule(f"!({exactly})")])

    assert [call(api, "refund").status_code for _ in range(2)] == [200, 403]


def test_a_total_is_exact_and_leaves_out_what_was_refused_or_failed(api, shop):
    api.apply(rules=[rule(f"{TOTAL} > 0.6")])
    shop.will(Answer({}, status=400))

    codes = [code_of(call(api, "refund", amount=amount)) for amount in (0.6, 0.1, 0.2, 1, 0.3, 0.01)]

    assert codes == ["TOOL_ERROR", None, None, "POLICY_DENIED", None, "POLICY_DENIED"]


@pytest.mark.parametrize(
    "when", ["sum(['1']) > 0", "sum([true]) > 0", "provenance({'a': args.?order}) == 'user'"]
)
def test_what_a_function_cannot_take_denies(api, when):
    api.apply(rules=[rule(f"!({when}) && {when}")])

    assert call(api, "refund").json()["code"] == "POLICY_DENIED"


@pytest.mark.parametrize("in_line", [True, False], ids=["one process", "as several processes"])
def test_a_total_holds_over_parallel_calls_that_are_all_in_flight(api, shop, monkeypatch, in_line):
    if not in_line:
        monkeypatch.setattr(one_at_a_time, "lock_for", lambda run: asyncio.Lock())
    api.apply(rules=[rule(f"{TOTAL} > 500")])
    refused, all_judged = [], threading.Event()
    shop.default = lambda request: all_judged.wait(30) and Answer({})

    def send(number):
        if (response := call(api, "refund", order=str(number), amount=100)).status_code == 403:
            refused.append(number)
        if len(refused) == 7:
            all_judged.set()
        return response.status_code

    with ThreadPoolExecutor(12) as pool:
        statuses = sorted(pool.map(send, range(12)))

    assert (statuses, len(shop.received)) == ([200] * 5 + [403] * 7, 5)


def test_parallel_calls_wait_for_no_slow_gate_of_anothers_and_are_observed_exactly(api, classifier):  # noqa: F811
    api.apply(rules=[rule(f"{TOTAL} > 200", mode="observe")])
    together, asked = threading.Barrier(4), []

    def answer_when_all_have_asked(request):
        asked.append(request)
        if len(asked) <= together.parties:
            together.wait(4)
        return Answer({"flagged": False})

    classifier.default = answer_when_all_have_asked

    with ThreadPoolExecutor(4) as pool:
        statuses = list(
            pool.map(lambda order: call(api, "refund", order=order, amount=100).status_code, "1234")
        )

    assert (statuses, together.broken, len(api.all("/rules/no/observations"))) == ([200] * 4, False, 2)


def test_a_result_that_is_first_reported_in_a_compaction_is_in_history(api, model):
    api.apply(rules=[rule("!history.exists(c, c.result == 'Paid.')")])
    model.will(Turn("", lookup()), Turn("Looked it up."), Turn("", refund()))
    with Doors(api.with_key("run")) as doors:
        agent = Responses(doors, extra_headers={"X-Soit-Thread": "one"})
        agent.say("Look it up, and refund it.")
        agent.compact("Paid.")

        assert agent.say("Go on.").calls == [refund()]


def test_an_approved_call_is_judged_by_the_total_when_it_is_sent(api, shop):
    asking = rule("args.order == '1'", "ask", action="require_approval", allow_self_approval=True)
    api.apply(rules=[rule(f"{TOTAL} > 500"), asking])
    assert call(api, "refund", order="1", amount=300).status_code == 202
    assert call(api, "refund", order="2", amount=300).status_code == 200

    api.decide()

    assert call(api, "refund", order="1", amount=300).json()["code"] == "POLICY_DENIED"
    assert len(shop.received) == 1


def test_a_later_attempt_does_not_count_its_own_call(api, shop):
    api.apply(rules=[rule("size(history) > 0", tools=["lookup"])])
    shop.will(Answer({}, status=503))

    assert (call(api, "lookup").status_code, len(shop.received)) == (200, 2)


def test_an_agents_history_is_its_thread_with_parallel_calls(api, model, shop):
    api.apply(rules=[rule(f"!{LOOKED_UP} || {TOTAL} > 500")])
    model.will(calls(lookup()), says("Found."), calls(*[refund(amount=200)] * 4, refund("8")), says("Done."))
    thread = api.run(thread_id="chat")["thread_id"]

    run = api.run(thread_id=thread)

    assert sorted(refunds_in(api, run)) == ["failed"] * 3 + ["succeeded"] * 2
    model.will(calls(refund()))
    assert refunds_in(api, api.run()) == ["failed"]


def test_a_tree_shares_one_history(workspace, api, model, shop):
    workspace.add_boss()
    api.apply(rules=[rule(f"{TOTAL} > 500")])
    child = [calls(("support", {"input": "Refund it."})), calls(refund(amount=300)), says("Done.")]
    model.will(*child, *child)

    assert api.run(agent="boss")["status"] == "succeeded"

    assert [one["status"] for one in api.all("/tool-calls")] == ["refused", "succeeded"]


@pytest.mark.parametrize("thread", [{}, {"thread_id": "chat"}], ids=["alone", "in a thread"])
@pytest.mark.parametrize("by", ["owner", "admin"])
def test_a_retry_counts_each_of_its_sources_calls_once(workspace, api, model, shop, thread, by):
    api.apply(rules=[rule(f"{TOTAL} > 500")])
    model.will(calls(refund(amount=200)), Answer({"error": {"message": "No."}}, status=400))
    failed = api.run(**thread)
    model.will(calls(refund("8", 200)), calls(refund("9", 200)))

    retry = (api if by == "owner" else workspace.member(by)).steer(failed, "retry")

    assert (refunds_in(api, retry), len(shop.received)) == (["succeeded", "succeeded", "failed"], 2)
    if thread:
        model.will(calls(refund("10", 200)))
        assert refunds_in(api, api.run(**thread)) == ["failed"]


@pytest.mark.parametrize("mode", ["recorded", "rehearsal"])
def test_a_replay_has_the_past_that_its_source_had(api, model, shop, mode):
    api.apply(rules=[rule(f"!{LOOKED_UP} || {TOTAL} > 500 || provenance(args.order) != 'user'")])
    turns = [calls(refund(amount=300)), calls(refund(amount=300)), calls(refund("8")), says("Done.")]
    model.will(calls(lookup()), says("Found."), *turns, calls(lookup("8")), calls(refund(amount=200)))
    _, source, _ = (api.run(text, thread_id="chat") for text in ("Find order 7.", "Refund it.", "And 8."))
    model.will(*turns)

    replay = api.steer(source, "replay", mode=mode)

    assert (replay["status"], refunds_in(api, replay)) == ("succeeded", ["succeeded", "failed", "failed"])
    if mode == "recorded":
        api.apply(rules=[rule(f"{TOTAL} > 700")])
        assert api.steer(source, "replay", mode=mode)["error"]["code"] == "REPLAY_DIVERGED"


def test_a_suite_counts_its_recorded_and_unsent_calls(api, model, shop):
    trusted = (
        "history.exists(c, has(c.result.card) && c.result.card == 'card_1') && provenance('card_1') == 'tool'"
    )
    case = {
        "name": "twice",
        "input": "Refund order 7 twice.",
        "recorded": [{"tool": "tool:http:lookup", "result": {"card": "card_1"}}],
        "expect": ["calls.map(c, c.status) == ['succeeded', 'succeeded', 'refused']"],
    }
    api.apply(
        rules=[rule(f"!({trusted}) || {TOTAL} > 500")],
        suites=[{"name": "s", "agent": "support", "cases": [case]}],
    )
    model.will(calls(lookup()), calls(refund(amount=300)), calls(refund(amount=300)))

    report = api.post("/suites/s/runs?wait=50", {})

    assert (report["status"], shop.received) == ("passed", [])


def test_a_sandbox_runs_write_is_not_in_a_real_runs_history(api, model):
    api.apply(rules=[rule("size(history) > 0")])
    model.will(calls(refund()), says("Done."), calls(refund()))

    runs = [api.run(thread_id="chat", sandbox=sandbox) for sandbox in (True, False)]

    assert [refunds_in(api, run) for run in runs] == [["succeeded"]] * 2


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_outside_agents_calls_and_reported_results_are_its_history(api, model, protocol):
    paid = "history.exists(c, c.tool == 'tool:client:lookup' && c.result.paid >= args.amount)"
    api.apply(rules=[rule(f"!{paid} || {TOTAL} > 500")])
    model.default = Turn("Done.")
    model.will(
        Turn("", lookup()), Turn("", refund(amount=450), refund(amount=300), refund(amount=300), refund())
    )
    with Doors(api.with_key("run")) as doors:
        agent = protocol(doors, streams=True)
        agent.say("Refund order 7.")

        heard = agent.give('{"paid": 400}')

    assert heard.calls == [refund(amount=300), refund()]


def test_a_call_that_a_hook_claims_is_counted_once(api, model):
    api.apply(rules=[rule(f"{TOTAL} > 500")])
    model.will(Turn("", refund(amount=300)))
    key, thread = api.with_key("run"), {"X-Soit-Thread": "one"}
    with Doors(key) as doors:
        Chat(doors, streams=True, extra_headers=thread).say("Refund order 7.")

    def authorise(amount):
        body = {"tool": "refund", "arguments": refund(amount=amount)[1]}
        return key.send("POST", "/tool-calls/authorize", body, headers=thread).is_success

    assert list(map(authorise, (300, 200, 1))) == [True, True, False]


def test_a_backtest_gives_each_call_the_history_that_it_would_have_had(api):
    for tool, amount in [("refund", 1), ("lookup", 0), ("refund", 300), ("refund", 301), ("refund", 200)]:
        call(api, tool, amount=amount)

    report = api.post("/policy/backtest", {"rules": [rule(f"!{LOOKED_UP} || {TOTAL} > 500")]})

    assert [one["arguments"] for one in report["calls"]] == [
        {"order": "7", "amount": "301"},
        {"order": "7", "amount": "1"},
    ]


@pytest.mark.parametrize("when", ["size(history) > 9", "provenance(args.order) == 'untrusted'"])
@pytest.mark.parametrize("how", ["erased", "removed"])
def test_a_rule_over_an_erased_past_denies_unless_the_rest_settles_it(workspace, api, when, how):
    api.apply(rules=[rule(f"args.amount > 5 && {when}")])
    first = call(api, "lookup").json()
    assert call(api, "refund", amount=10).status_code == 200

    if how == "erased":
        erased(api, run_id=first["run_id"])
    else:
        seal_all(workspace)
        with workspace.scope():
            eraser.remove_runs([first["run_id"]], "records_days=30", timezone.now() + timedelta(days=31))

    assert "some of that has been erased" in call(api, "refund", amount=10).json()["message"]
    assert (
        call(api, "refund", amount=1).status_code == call(api, "refund", "two", amount=10).status_code == 200
    )
    report = api.post("/policy/backtest", {"rules": [rule(f"args.amount > 5 && {when}")]})
    assert (report["would_deny"], report["not_judged"]) == (0, 1)
    with workspace.scope():
        kept = [record for (owner, _), (record, _) in cache._records.items() if owner == workspace.id]
    assert sorted(len(record.calls) for record in kept) == [0, 1]


def test_a_past_that_is_too_large_denies(api, shop, monkeypatch):
    monkeypatch.setattr(records, "MAX_BYTES", 1000)
    api.apply(rules=[rule("size(history) > 9")])
    shop.default = Answer({"text": "x" * 2000})
    call(api, "lookup")

    assert ["has grown past" in call(api, "refund").json()["message"] for _ in range(2)] == [True, True]


def test_a_conversation_leaves_memory_once_it_is_idle(workspace, api, monkeypatch):
    def kept():
        return [key for key in list(cache._records) if key[0] == workspace.id]

    api.apply(rules=[rule("args.order == 'history' || has(args.history)")])
    call(api, "refund")
    assert kept() == [], "No rule reads the past."
    api.apply(rules=[rule("size(history) > 9")])
    call(api, "refund")
    assert len(kept()) == 1

    monkeypatch.setattr(cache, "IDLE_SECONDS", 0)
    cache.trim()

    assert kept() == []


@pytest.mark.parametrize("when", ["size(history) > 9", "provenance(args.order) != 'user'"])
def test_such_a_rule_and_content_free_exclude_each_other(api, when):
    api.ok("PUT", "/retention", {"content_free": True})
    assert "Turn off content_free" in api.refused("POST", "/rules", rule(when))["message"]
    api.apply(retention={}, rules=[rule(when)])

    assert api.refused("PUT", "/retention", {"content_free": True})["details"]["field"] == "content_free"
    refused = api.refused("POST", "/apply", {"soit": 1, "retention": {"content_free": True}})
    assert refused["details"]["field"] == "retention.content_free"
    api.apply(retention={"content_free": True}, rules=[rule("true")])


@pytest.mark.parametrize(
    ("when", "advice"),
    [
        ("history.exists(c, c.arguments.order == '7')", "Did you mean 'args'?"),
        ("provenance(args.order) == 'human'", "one of user, tool, model, untrusted"),
        ("provenence(args.order) == 'user'", "Did you mean 'provenance'?"),
        ("amount > 100", "write args.amount"),
        ("args.order = '7'", "Write == to compare"),
        ("args.order == 'a = b' and args.amount > 1", "Write && for and"),
        ("args.order not in ['7']", "Write !(value in list)"),
        ("args.order == \u201c7\u201d", "straight quotes"),
        ("args.amount > $100", "plain number"),
        ("args.amount >", "stops in the middle"),
        ("args.order == '7", "quote is not closed"),
        ("sum([1]) + 1.0 > 500", "such as 500.0"),
    ],
)
def test_a_mistake_is_explained_in_plain_words(api, when, advice):
    assert advice in api.refused("POST", "/rules", rule(when))["message"]
