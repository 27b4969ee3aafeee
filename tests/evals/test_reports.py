import json
import threading
from decimal import Decimal

from apps.core.http.request_context import Source
from apps.ledger.journal import executors
from tests.support.api import fields_in
from tests.support.graphs import graph, lookup, refund
from tests.support.network import eventually
from tests.support.openai import says
from tests.support.storage import everything_stored
from tests.support.suites import BAD, GOOD, POLICY, define, evaluate, parrot, verdicts
from tests.support.upstream import Answer


def test_a_report_sets_the_draft_beside_the_published_version_and_no_write_leaves(api, shop):
    pays = [
        "tools_called == ['tool:http:refund']",
        "calls[0].arguments.order == '7'",
        "steps == 3 && cost > 0 && cost < 1",
    ]
    define(
        api,
        POLICY,
        {"name": "firm", "input": "Really?", "expect": "output.contains('never')"},
        {"name": "pays", "input": "refund 7", "expect": pays},
    )
    api.patch("/agents/support", {"instructions": BAD})

    report = evaluate(api)

    assert (report["status"], report["version"], report["baseline_version"]) == ("failed", None, 2)
    assert [case["change"] for case in report["cases"]] == ["regressed", "fixed", "unchanged"]
    assert verdicts(report) == {"policy": "failed", "firm": "passed", "pays": "passed"}
    assert [report["cases"][0][side]["output"] for side in ("candidate", "baseline")] == [BAD, GOOD]
    assert (report["summary"]["regressed"], report["summary"]["fixed"]) == (1, 1)
    assert shop.received == []
    runs = api.all(f"/runs?source=suite&metadata.report={report['id']}")
    assert [run["sandbox"] for run in runs] == [True] * 6
    spent = sum(Decimal(report["summary"][side]["cost"]) for side in ("candidate", "baseline"))
    assert spent == sum(Decimal(run["cost"]) for run in runs) > 0
    assert report["summary"]["candidate"]["median_latency_ms"] > 0
    assert api.failed_evidence({"id": report["cases"][2]["candidate"]["run_id"]}) == []
    again = f"/runs/{report['cases'][0]['candidate']['run_id']}/replay"
    assert api.with_key("run", "read").refused("POST", again, {"mode": "rehearsal"})["status"] == 403


def test_cases_run_side_by_side_with_progress_and_a_canceled_report_passes_nothing(api, model):
    model.default = lambda request: model.release.wait(60) and says(GOOD)
    model.will(says(GOOD))
    define(api, *({**POLICY, "name": f"case {number}"} for number in range(5)), concurrency=2)
    key = {"Idempotency-Key": "once"}

    report = api.post("/suites/checks/runs", headers=key)

    eventually(lambda: len(model.received) == 3)
    assert api.post("/suites/checks/runs", headers=key)["id"] == report["id"]
    assert api.refused("POST", "/suites/checks/runs", {"version": 1}, headers=key)["status"] == 409
    assert api.get(f"/reports/{report['id']}?wait=0.3")["progress"] == {"done": 1, "total": 5}
    canceled = api.post(f"/reports/{report['id']}/cancel")
    assert (canceled["status"], sorted(verdicts(canceled).values())) == (
        "canceled",
        [*["error"] * 4, "passed"],
    )
    eventually(lambda: len(api.all("/runs?status=canceled")) == 2)
    assert len(model.received) == 3


def test_a_case_that_could_not_run_is_never_a_pass(api, model, shop):
    def answer(request):
        asked = request.json["messages"][-1]["content"]
        if request.json["messages"][0]["content"].startswith("You grade"):
            return says("It could PASS, I suppose.") if "unsure" in asked else Answer({}, status=400)
        return Answer({}, status=400) if asked == "down" else parrot(request)

    model.default = answer
    api.apply(rules=[{"name": "ask", "tools": ["lookup"], "action": "require_approval"}])
    define(
        api,
        {"name": "down", "input": "down", "expect": ["!output.contains('x')"]},
        {"name": "asks", "input": "lookup 7"},
        {"name": "odd", "input": "Hi", "expect": ["output.paid"]},
        {"name": "unsure", "input": "unsure", "rubric": "Is kind."},
        {"name": "no judge", "input": "Hi", "rubric": "Is kind."},
    )

    report = evaluate(api)

    assert set(verdicts(report).values()) == {"error"}
    assert [case["candidate"]["error"]["code"] for case in report["cases"]] == [
        *("PROVIDER_ERROR", "INPUT_REQUIRED", "VALIDATION_ERROR", "PROVIDER_ERROR", "PROVIDER_ERROR")
    ]
    assert (report["status"], report["summary"]["candidate"]["errors"], api.pending()) == ("failed", 5, [])

    model.will(lambda request: model.release.wait(60) and says(GOOD))
    define(api, POLICY, timeout_seconds=1)
    assert evaluate(api)["cases"][0]["candidate"]["error"]["code"] == "DEADLINE_EXCEEDED"
    api.ok("DELETE", "/rules/ask")
    api.patch("/tools/lookup", {"max_attempts": 1})
    shop.will(Answer({}, status=503), Answer({}, status=401))
    barred = {"name": "barred", "input": "lookup https://unlisted.example.com"}
    meant = {**barred, "name": "meant", "may_fail": ["tool:http:lookup"]}
    define(api, *({"name": name, "input": "lookup 7"} for name in ("down", "locked")), barred, meant)
    assert list(verdicts(evaluate(api)).values()) == ["error", "error", "error", "passed"]
    api.post("/holds", {"agent": "support"})
    assert evaluate(api)["cases"][0]["candidate"]["error"]["code"] == "ON_HOLD"
    api.ok("DELETE", f"/holds/{api.all('/holds')[0]['id']}")
    budget = api.post("/budgets", {"name": "none", "amount": "0.000001"})
    assert f"/budget/{budget['id']}/" in api.pages.get(f"/console/reports/{evaluate(api)['id']}/").text


def test_another_model_is_tried_and_the_published_one_judges_it(workspace, api, model):
    api.post("/models", {"name": "unpriced", "provider": "local", "model": "other-1"})
    model.default = lambda request: says(BAD) if request.json["model"] == "other-1" else parrot(request)
    define(
        api,
        {"name": "days", "input": "How long?", "rubric": "Names the days."},
        {**POLICY, "expect": "cost < 1"},
    )

    report = evaluate(api, model="unpriced")

    judged, priced = report["cases"]
    assert (report["version"], report["model"], report["judge_model"]) == (2, "unpriced", "fast")
    assert judged["change"] == "regressed"
    assert judged["candidate"]["checks"] == [
        {"expectation": "Names the days.", "model_judged": True, "passed": False}
    ]
    assert judged["candidate"]["judgement"] == "FAIL: I looked for the days."
    assert "no price" in priced["candidate"]["error"]["message"]
    assert (report["summary"]["candidate"]["cost"], Decimal(report["summary"]["judge_cost"]) > 0) == (
        None,
        True,
    )
    assert api.get("/agents/support")["model"] == "fast"
    judge = {"id": judged["candidate"]["judge_run_id"]}
    assert api.failed_evidence(judge) == []
    assert api.pages.get(f"/console/runs/{judge['id']}/").status_code == 200
    assert api.refused("POST", f"/runs/{judge['id']}/replay", {"mode": "live"})["status"] == 409

    colleague = workspace.member("dev")
    seen = colleague.get(f"/reports/{report['id']}")["cases"][0]["candidate"]
    assert (seen["status"], seen["output"], seen["judgement"]) == ("failed", None, None)
    assert BAD not in colleague.pages.get(f"/console/reports/{report['id']}/").text


def test_a_run_becomes_a_case_that_gets_its_recorded_results_even_in_a_child(workspace, api, shop):
    api.patch("/tools/lookup", {"untrusted": True})
    steps = graph({"before": lookup(), "pay": refund(), "after": lookup()}, "before>pay pay>after")
    api.apply(
        workflows=[{"name": "inner", **steps, "output": "{{ [nodes.before.output, nodes.after.output] }}"}]
    )
    api.define(
        {
            "ask": {"type": "input", "message": "Sure?", "schema": {"type": "object"}},
            "go": {"type": "workflow", "workflow": "inner"},
        },
        "ask>go",
    )
    shop.will(Answer({"paid": False}), Answer({"receipt": "r-4471"}), Answer({"paid": True}))
    run = api.ended(api.steer(api.flow({"note": "first"}), "resume", input={"sure": True}))

    review = f"/console/runs/{run['id']}/keep/"
    page = api.pages.http.post(review, data=fields_in(api.pages.get(review).text))

    [case] = api.get("/suites/flow-cases")["cases"]
    assert (page.status_code, case["input"], case["source_run_id"]) == (302, {"note": "first"}, run["id"])
    assert [one["result"] for one in case["recorded"]] == [
        *({"sure": True}, {"paid": False}, {"receipt": "r-4471"}, {"paid": True})
    ]
    assert "r-4471" not in json.dumps(api.all("/audit-events?action=suite.updated"))
    expect = [*case["expect"], "output.map(one, one.paid) == [false, true]"]
    api.patch("/suites/flow-cases", {"cases": [{**case, "expect": expect}]})
    [result] = (one["candidate"] for one in evaluate(api, "flow-cases")["cases"])
    assert (result["status"], len(shop.received)) == ("passed", 3)
    assert api.get(f"/runs/{result['run_id']}")["untrusted"] is True

    api.define({"go": lookup("8")})
    [result] = (one["candidate"] for one in evaluate(api, "flow-cases")["cases"])
    assert (result["status"], shop.received[-1].path) == ("failed", "/orders/8")
    other = workspace.member("dev").refused("POST", "/suites/flow-cases/cases", {"run_id": run["id"]})
    assert other["status"] == 403


def test_a_recording_still_passes_the_gates_and_a_report_keeps_no_content(workspace, api, shop):
    recorded = [
        {"tool": "tool:http:lookup", "result": "shipped"},
        {"tool": "tool:http:refund", "result": "paid"},
    ]
    api.apply(rules=[{"name": "never", "tools": ["refund"], "action": "deny"}])
    define(
        api,
        {"name": "any", "input": "lookup 9", "recorded": recorded, "expect": "output.contains('shipped')"},
        {"name": "no", "input": "refund 9", "recorded": recorded, "expect": "calls[0].status == 'refused'"},
        {"name": "said", "input": "Parcel 55-X, please."},
    )

    report = evaluate(api)

    assert (report["status"], shop.received) == ("passed", [])
    api.ok("DELETE", "/suites/checks")
    api.post("/erasures", {"end_user": report["id"]})
    eventually(lambda: api.all("/erasures")[0]["status"] == "done")
    assert "55-X" not in str(everything_stored(workspace))
    assert verdicts(api.get(f"/reports/{report['id']}")) == verdicts(report)


def test_the_clock_carries_a_release_on_when_no_worker_reports_back(api, model, monkeypatch):
    monkeypatch.delitem(executors.watchers, Source.SUITE)
    define(api, POLICY, gate=True, concurrency=1)
    api.patch("/agents/support", {"description": "New."})
    answers = []
    threads = [
        threading.Thread(target=lambda: answers.append(api.post("/agents/support/publish?wait=60")))
        for _ in range(3)
    ]

    [thread.start() for thread in threads]
    [thread.join() for thread in threads]

    assert {(one["version"], one["status"]) for one in answers} == {(3, "published")}
    assert (len(api.all("/releases")), len(model.received)) == (1, 2)
