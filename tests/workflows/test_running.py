import threading

import pytest

from tests.support.graphs import (
    BROKEN,
    REFUND_ORDER,
    SLOW,
    approval,
    by_order,
    condition,
    foreach,
    llm,
    lookup,
    orders,
    refund,
    value,
)
from tests.support.network import eventually
from tests.support.openai import delta, ending, says, streams
from tests.support.upstream import DROP, Answer

REFUSAL = Answer({"why": "closed"}, 422)


def test_refund_order_pays_only_a_positive_amount(api, shop):
    api.post("/apply", REFUND_ORDER)

    paid = api.flow({"order": "7", "amount": 12.5}, "refund-order")
    unpaid = api.flow({"order": "8", "amount": 0}, "refund-order")

    assert (paid["output"], paid["cost"], paid["mode"]) == ({"paid": True}, "0.002", "workflow")
    assert [(request.path, request.json) for request in shop.received] == [
        ("/orders/7/refunds", {"amount": 12.5})
    ]
    assert unpaid["output"] == {"paid": False}
    assert api.nodes(unpaid) == {"positive": "succeeded", "pay": "skipped", "done": "succeeded"}
    assert api.record(unpaid)["steps"][0]["input"] == {"input.amount": 0}
    assert api.failed_evidence(paid) == api.failed_evidence(unpaid) == []


def test_a_node_that_both_arms_lead_to_runs_once_either_way(api, shop):
    nodes = {
        "big": condition("input.big"),
        "a": value(),
        "b": value(),
        "pay": refund("{{ string(input.big) }}"),
    }
    api.define(nodes, "big-true>a big-false>b a>pay b>pay big-true>pay")

    for big in (True, False):
        api.flow({"big": big})

    assert orders(shop) == ["true", "false"]


def test_a_node_that_two_conditions_feed_runs_once_if_either_holds(api, shop):
    nodes = {
        "a": condition("input.a"),
        "b": condition("{{ input.b }}"),
        "pay": refund("{{ input.n }}"),
        "then": value(),
    }
    api.define(nodes, "a-true>pay b-true>pay pay>then")

    runs = [api.flow({"a": a, "b": b, "n": f"{a}{b}"}) for a in (True, False) for b in (True, False)]

    assert orders(shop) == ["TrueTrue", "TrueFalse", "FalseTrue"]
    assert [api.nodes(run)["then"] for run in runs] == ["succeeded"] * 3 + ["skipped"]
    assert {run["status"] for run in runs} == {"succeeded"}


def test_independent_branches_run_at_once(api, shop):
    all_there = threading.Barrier(3, timeout=20)
    shop.default = lambda request: Answer({"place": all_there.wait()})
    api.define({name: refund(name) for name in "abc"})

    run = api.flow()

    assert sorted(run["output"][name]["place"] for name in "abc") == [0, 1, 2]


def test_a_failure_stops_new_work_lets_calls_settle_and_names_its_node(api, shop):
    def refuse(request):
        eventually(lambda: "slow" in orders(shop) and api.pending())
        return REFUSAL

    by_order(shop, slow=SLOW, bad=refuse)
    api.define(
        {"slow": refund("slow"), "bad": refund("bad"), "ask": approval(), "late": refund("late")}, "slow>late"
    )
    run = api.flow(wait=0)
    eventually(lambda: api.nodes(run).get("bad") == "failed")
    assert api.get(f"/runs/{run['id']}")["status"] == "running"

    shop.release.set()

    error = api.ended(run)["error"]
    assert (error["code"], error["message"][:20]) == ("TOOL_ERROR", "The node bad failed.")
    assert api.nodes(run) == {"slow": "succeeded", "bad": "failed", "ask": "canceled"}
    assert [one["status"] for one in api.all("/approvals")] == ["withdrawn"]
    assert api.failed_evidence(run) == []


def test_a_recorded_failure_also_stops_a_run_that_another_worker_takes_over(workspace, api, shop):
    def refuse(request):
        eventually(lambda: orders(shop, "GET"))
        return REFUSAL

    by_order(shop, slow=SLOW, bad=refuse)
    nodes = {
        "slow": lookup("slow"),
        "late": refund("late"),
        "one": value(),
        "two": value(),
        "bad": refund("bad"),
    }
    api.define(nodes, "slow>late one>two two>bad")
    run = api.flow(wait=0)
    eventually(lambda: api.nodes(run).get("bad") == "failed")

    workspace.lapse(run)

    assert api.ended(run)["error"]["message"].startswith("The node bad failed.")
    assert (orders(shop, "GET"), orders(shop)) == (["slow"], ["bad"])


def test_an_error_edge_goes_on_from_a_failure(api, shop):
    shop.will(REFUSAL)
    told = value("{{ nodes.pay.status }} {{ nodes.pay.error.code }} {{ nodes.pay.error.details.status }}")
    api.define({"pay": refund(), "thank": value("thanks"), "tell": told}, "pay>thank pay-error>tell")

    assert [api.flow()["output"] for _ in range(2)] == [
        {"tell": "failed TOOL_ERROR 422"},
        {"thank": "thanks"},
    ]


def test_a_call_in_doubt_holds_up_only_its_own_branch(api, shop):
    by_order(shop, lost=DROP, slow=SLOW)
    nodes = {name: refund(name) for name in ("lost", "after", "slow", "last")}
    api.define(nodes, "lost>after slow>last")
    run = api.flow(wait=0)
    eventually(api.in_doubt)

    api.resolve("happened", result={"found": True})
    eventually(lambda: "after" in orders(shop))
    shop.release.set()

    assert api.ended(run)["status"] == "succeeded"
    assert sorted(orders(shop)) == ["after", "last", "lost", "slow"]


def test_a_rate_limit_holds_up_only_its_own_branch(api, shop):
    api.apply(limits=[{"name": "one", "tools": ["refund"], "per_minute": 1}])
    nodes = {"a": refund("a"), "b": refund("b"), "c": lookup("c"), "d": lookup("d")}
    api.define(nodes, "a>b a>c c>d")
    run = api.flow(wait=0)

    waiting_on = eventually(lambda: api.get(f"/runs/{run['id']}")["waiting_on"])

    assert waiting_on["reason"] == "limit"
    assert (orders(shop), orders(shop, "GET")) == (["a"], ["c", "d"])


def test_a_tool_node_has_its_own_key_attempts_and_timeout(api, shop):
    by_order(shop, busy=Answer(status=503), slow=SLOW)
    nodes = {
        "keyed": refund("keyed", idempotency_key="refund-{{ input.n }}"),
        "busy": lookup("busy", max_attempts=2),
        "slow": lookup("slow", max_attempts=1, timeout_seconds=0.2),
        "why": value("{{ nodes.slow.error.message }}"),
    }
    api.define(nodes, "busy-error>why slow-error>why")

    run = api.flow({"n": 41})

    assert "within 0.2 s" in run["output"]["why"]
    assert sorted(orders(shop, "GET")) == ["busy", "busy", "slow"]
    assert [one.headers["Idempotency-Key"] for one in shop.received if one.method == "POST"] == ["refund-41"]
    assert api.get("/tools/lookup")["timeout_seconds"] == 30


@pytest.mark.parametrize(("of_tool", "of_node", "sent"), [(None, 4, 1), (2, 4, 2), (3, 2, 2)])
def test_a_node_can_only_lower_a_writes_attempts(workspace, api, shop, of_tool, of_node, sent):
    shop.default = Answer(status=503, headers={"Retry-After": "0"})
    api.patch("/tools/refund", {"max_attempts": of_tool})
    dev = workspace.member("dev")

    report = dev.define({"each": foreach("[1]", {"pay": refund(max_attempts=of_node)})})

    assert (dev.flow()["status"], len(shop.received)) == ("failed", sent)
    assert any("pay asks for 4 attempts" in text for text in report["warnings"]) == (of_node == 4)


def test_what_a_template_yields_keeps_its_type_and_stays_text(api):
    given = {"n": 10**30, "trap": "{{ run.id }}", "odd": "a\x00\ud800", "list": [1, 2]}
    shaped = {
        "n": "{{ input.n }}",
        "trap": "<{{ input.trap }}>",
        "odd": "{{ input.odd }}",
        "absent": "{{ input.?nothing }}",
        "doubled": "{{ input.list.map(n, n * 2) }}",
        "has": "{{ has(input.list) && !has(input.other) }}",
        "id": "{{ run.id }}",
        "for": "{{ run.scheduled_for }}",
    }
    api.define({"first": value(shaped), "second": value("{{ nodes['first'].output }}")}, "first>second")

    run = api.flow(given)

    assert run["output"] == {
        "n": 10**30,
        "trap": "<{{ run.id }}>",
        "odd": "a\x00\ud800",
        "doubled": [2, 4],
        "has": True,
        "id": run["id"],
        "for": None,
    }


@pytest.mark.parametrize(
    ("node", "problem"),
    [
        (refund("{{ input.typo }}"), "arguments.order: {{ input.typo }} has no value."),
        (BROKEN, "value: The template cannot be worked out."),
        (condition("input"), "when: Expected true or false."),
        (refund(idempotency_key="{{ input.?key }}"), "idempotency_key: It is empty."),
        ({"type": "wait", "until": "{{ input }}"}, "until: Expected a time with its offset"),
    ],
)
def test_a_template_that_gives_no_fitting_value_fails_its_node(api, shop, node, problem):
    api.define({"it": node})

    assert api.flow()["error"]["message"].startswith(f"The node it failed. {problem}")
    assert shop.received == []


def test_a_value_cannot_be_doubled_without_end(api):
    doubling = {f"n{n + 1}": value("{{ nodes.nX.output }}".replace("X", str(n)) * 16) for n in range(8)}
    api.define({"n0": value("x" * 20), **doubling}, " ".join(f"n{n}>n{n + 1}" for n in range(8)))

    assert api.flow()["error"]["message"].startswith("The node n5 failed. value: The value is over 16 MiB")


VERDICT = {"type": "object", "properties": {"urgent": {"type": "boolean"}}, "required": ["urgent"]}


def test_an_llm_node_gives_text_or_an_object_that_fits_its_schema(api, model):
    model.will(says('Here:\n```json\n{"urgent": true}\n```'), says("On ", "it."))
    judge = llm("Ticket: {{ input.text }}", instructions="Judge.", output_schema=VERDICT, temperature=0)
    nodes = {"judge": judge, "urgent": condition("nodes.judge.output.urgent"), "reply": llm()}
    api.define(nodes, "judge>urgent urgent-true>reply")

    run = api.flow({"text": "Fire!"})

    asked = model.received[0].json
    assert (run["output"], run["cost"], api.failed_evidence(run)) == ("On it.", "0.0004", [])
    assert asked["messages"][1] == {"role": "user", "content": "Ticket: Fire!"}
    assert asked["messages"][0]["content"].startswith("Judge.\n\nAnswer with one JSON object")
    assert asked["response_format"]["json_schema"]["schema"] == {**VERDICT, "additionalProperties": False}
    assert (asked["temperature"], "response_format" in model.received[1].json) == (0, False)


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (says("Yes."), "PROVIDER_ERROR"),
        (says('{"urgent": "very"}'), "PROVIDER_ERROR"),
        (streams(delta(content='{"urgent": true}'), *ending("length")), "OUTPUT_TRUNCATED"),
    ],
)
def test_an_answer_that_does_not_fit_fails_the_node_and_a_retry_asks_again(api, model, answer, code):
    model.will(answer, says('{"urgent": false}'))
    api.define({"judge": llm(output_schema=VERDICT)})

    failed = api.flow()

    assert (failed["error"]["code"], len(model.received)) == (code, 1)
    assert api.steer(failed, "retry")["output"] == {"urgent": False}


def test_an_llm_node_falls_back_and_asks_only_for_json_where_schemas_are_not_taken(api, model):
    provider = {"name": "deep", "kind": "deepseek", "base_url": f"{model.url}/v1"}
    api.post("/providers", provider)
    api.post(
        "/models", {"name": "spare", "provider": "deep", "model": "s", "price": {"input": 1, "output": 1}}
    )
    api.patch("/models/fast", {"fallbacks": ["spare"], "max_attempts": 1})
    model.will(Answer(status=500), says('{"urgent": true}'))
    api.define({"judge": llm(output_schema=VERDICT)})

    run = api.flow()

    assert run["output"] == {"urgent": True}
    assert model.received[1].json["response_format"] == {"type": "json_object"}
    assert api.steer(run, "replay", mode="recorded")["output"] == {"urgent": True}


def test_input_is_checked_against_the_schema_and_takes_its_defaults(api):
    schema = {"properties": {"n": {"type": "integer"}, "unit": {"default": "kg"}}, "required": ["n"]}
    api.define({"echo": value("{{ input }}")}, input_schema={**schema, "additionalProperties": False})

    places = [
        api.refused("POST", "/workflows/flow/runs", {"input": given})["details"]["field"]
        for given in ({}, {"n": "1"}, {"n": 1, "other": 1}, "text")
    ]

    assert places == ["input.n", "input.n", "input.other", "input"]
    assert api.all("/runs") == []
    assert api.flow({"n": 1})["output"] == {"n": 1, "unit": "kg"}
