"""Output limits, answers that are not whole, and time."""

import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from apps.llm.targets import base as model_targets
from tests.support import openai
from tests.support.dialects import CURRENT, Anthropic, Gemini, add_fallback, use, use_current
from tests.support.network import eventually
from tests.support.providers import Provider, Turn
from tests.support.upstream import Answer

HELLO = [{"role": "user", "content": "Hello"}]
REAL_PAUSE_SECONDS = model_targets.FIRST_PAUSE_SECONDS
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def limits_in(request):
    body = {**request.json, **request.json.get("generationConfig", {})}
    return {name: value for name, value in body.items() if name.startswith("max_")}


def fragment_of(api, run):
    output = api.record(run)["steps"][0]["output"]
    return output.get("text") or output["details"]["fragment"]


def budget(api, amount):
    api.apply(budgets=[{"name": "all", "amount": amount}])


@pytest.mark.parametrize("kind", CURRENT)
def test_by_default_no_limit_is_sent_or_else_the_models_own(api, model, kind):
    use_current(api, model, kind)

    api.run()

    assert limits_in(model.received[0]) == ({"max_tokens": 128_000} if kind == "anthropic" else {})


def test_the_models_own_limit_stays_within_its_context(api, model):
    use_current(api, model, "anthropic", model="claude-haiku-4-5")

    api.run("word " * 110_000)

    assert 4096 < model.received[0].json["max_tokens"] < 200_000 - 110_000 * 5 / 4


@pytest.mark.parametrize(
    ("kind", "amount", "expected"),
    [
        ("openai", "2", {"max_output_tokens": 20_000}),
        ("openai", "0.1", {"max_output_tokens": 4096}),
        ("gemini", "1000", {"max_output_tokens": 65_536}),
        ("ollama", "1000", {"max_tokens": 128_000}),
        ("qwen", "2", {"max_completion_tokens": 20_000, "max_tokens": 20_000}),
    ],
)
def test_under_a_budget_the_limit_is_what_a_tenth_of_the_remainder_buys(api, model, kind, amount, expected):
    use_current(api, model, kind)
    budget(api, amount)

    assert (api.run()["output"], limits_in(model.received[0])) == ("Done.", expected)


def test_the_remainder_is_the_least_of_the_budgets_and_counts_calls_in_flight(api, model):
    api.apply(budgets=[{"name": "all", "amount": 100}, {"name": "tight", "amount": 10}])
    model.will(model.hang)
    api.start()
    eventually(lambda: model.received)

    api.run()

    first, second = (sent.json["max_tokens"] for sent in model.received)
    assert (first, 89_000 < second < 90_000) == (100_000, True)


def test_calls_that_read_the_same_remainder_are_all_admitted(api, model):
    budget(api, 10)
    model.default = lambda request: model.release.wait(60) and openai.says("Done.")

    with ThreadPoolExecutor(16) as pool:
        calls = [pool.submit(api.ask, "fast", messages=HELLO) for _ in range(16)]
        try:
            eventually(lambda: len(model.received) == 16)
            assert Decimal(api.get("/budgets/all")["reserved"]) <= 10
        finally:
            model.release.set()

    assert {call.result()["status"] for call in calls} == {"succeeded"}


def test_a_long_prompt_that_fits_a_budget_is_not_refused_for_the_default_limit(api, model):
    budget(api, 1)

    assert api.run("x" * 940_000)["status"] == "succeeded"
    assert 4096 <= model.received[0].json["max_tokens"] < 6000


def test_a_daily_limit_of_tokens_is_not_filled_by_the_default_limit(api, model):
    api.apply(budgets=[{"name": "all", "amount": 1000}], limits=[{"name": "day", "tokens_per_day": 100_000}])
    model.will(model.hang)
    waiting = api.start()
    eventually(lambda: model.received)

    assert (api.run()["status"], model.received[1].json["max_tokens"]) == ("succeeded", 128_000)
    assert "headroom" not in str(api.record(api.steer(waiting, "cancel"))["costs"])


def test_a_prompt_that_is_longer_than_the_listed_context_is_reserved_in_full(api, model):
    use_current(api, model, "anthropic", model="claude-haiku-4-5", context_tokens=1_000_000)
    budget(api, "0.5")

    assert (api.run("x" * 900_000)["error"]["code"], model.received) == ("BUDGET_EXCEEDED", [])


@pytest.mark.parametrize("status", [413, 429])
def test_a_default_limit_that_is_over_the_accounts_rate_is_lowered(api, model, status):
    budget(api, 1000)
    model.will(
        Answer({"error": {"message": "Request too large for m: Limit 30000, Requested 128100."}}, status)
    )

    assert (api.run()["output"], model.received[1].json["max_tokens"]) == ("Done.", 4096)


def test_a_call_that_gemini_cut_off_is_not_made(api, model, shop):
    use_current(api, model, "gemini")
    model.will(Turn("", ("refund", {"order": "7"}), cut_off=True))

    assert (api.run()["error"]["code"], shop.received) == ("OUTPUT_TRUNCATED", [])


def test_hidden_reasoning_is_charged_by_its_time_and_a_failed_response_as_it_reports(api, model):
    use_current(api, model, "openai", max_attempts=1)
    thinking = {"type": "response.output_item.added", "output_index": 0, "item": {"type": "reasoning"}}
    usage = {"input_tokens": 50_000, "output_tokens": 9000}
    failed = {"type": "response.failed", "response": {"error": {"code": "server_error"}, "usage": usage}}
    dropped = (time.sleep(seconds) or openai.event(thinking) for seconds in (0, 0.5))
    model.will(Answer(dropped, headers=openai.EVENT_STREAM), openai.streams(failed))

    lost, reported = api.run(), api.run()

    assert api.record(lost)["costs"][0]["quantities"]["output_tokens"] >= 125
    assert (reported["cost"], reported["cost_is_estimated"]) == ("0.14", False)


def test_a_wait_of_minutes_in_an_errors_words_is_not_sat_out(api, model):
    model.will(Answer({"error": {"message": "Rate limit reached. Please try again in 7m12s."}}, 429))

    assert (api.run()["error"]["code"], len(model.received)) == ("PROVIDER_ERROR", 1)


def test_a_server_that_refuses_the_default_limit_is_sent_the_least(api, model):
    budget(api, 1000)
    model.will(
        Answer(
            {"message": "'max_tokens' is too large. This model's maximum context length is 32768 tokens."},
            400,
        )
    )

    assert api.run()["output"] == "Done."
    assert [sent.json["max_tokens"] for sent in model.received] == [128_000, 4096]


@pytest.mark.parametrize("kind", CURRENT)
def test_an_answer_that_is_cut_off_fails_the_run_which_keeps_the_fragment(api, model, kind):
    use_current(api, model, kind, max_output_tokens=2000)
    model.will(Turn("The first half", cut_off=True))

    run = api.run()

    error = run["error"]
    assert (run["status"], error["code"], fragment_of(api, run)) == (
        "failed",
        "OUTPUT_TRUNCATED",
        "The first half",
    )
    assert ("2,000 tokens" in error["message"], "max_output_tokens" in error["message"]) == (True, True)
    assert (run["cost"], api.steer(run, "retry")["output"]) == ("0.0002", "Done.")


def test_an_answer_that_a_budget_cut_off_says_so(api, model):
    budget(api, 1)
    model.will(Turn("Half", cut_off=True))

    assert "The budget left room for no more" in api.run()["error"]["message"]


@pytest.mark.parametrize(
    ("kind", "reason", "code"),
    [
        ("anthropic", "model_context_window_exceeded", "OUTPUT_TRUNCATED"),
        ("anthropic", "schema_enforcement_failed", "PROVIDER_ERROR"),
        ("anthropic", "pause_turn", "PROVIDER_ERROR"),
        ("deepseek", "insufficient_system_resource", "PROVIDER_ERROR"),
        ("openai_compatible", "abort", "PROVIDER_ERROR"),
        ("gemini", "LANGUAGE", "PROVIDER_ERROR"),
        ("gemini", "CONTINUATION", "PROVIDER_ERROR"),
    ],
)
def test_an_answer_that_the_provider_ended_fails_an_agent_and_a_node_with_its_reason(
    api, model, kind, reason, code
):
    use(api, model, kind, max_attempts=1)
    model.default = {
        "anthropic": Anthropic.streams(Anthropic.events(Anthropic.text("Half"), reason=reason)),
        "gemini": Answer(Gemini.says("Half").body.replace("STOP", reason), headers=openai.EVENT_STREAM),
    }.get(kind, openai.streams(openai.delta(content="Half"), *openai.ending(reason)))
    api.define({"ask": {"type": "llm", "model": "fast", "prompt": "Hi"}})

    for run in (api.run(), api.flow()):
        assert (run["error"]["code"], reason in run["error"]["message"], fragment_of(api, run)) == (
            code,
            True,
            "Half",
        )


@pytest.mark.parametrize("said", ["", " \n", "<think>Only this", "<think>Only this</think>"])
def test_an_empty_answer_is_no_success(api, model, said):
    model.default = openai.says(said)
    api.define({"ask": {"type": "llm", "model": "fast", "prompt": "Hi"}})

    assert ["was empty" in run["error"]["message"] for run in (api.run(), api.flow())] == [True, True]


def test_the_chat_shows_the_fragment_and_leads_to_the_models_limits(api, model):
    model.will(Turn("The first half", cut_off=True))

    page = api.pages.get(f"/console/runs/{api.run()['id']}/exchange/").text

    assert ("The first half" in page, "Change the limits of fast" in page) == (True, True)


def flowing(seconds, then):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        yield openai.event(openai.delta(content="a "))
        time.sleep(0.05)
    yield from then


def test_the_timeout_bounds_silence_and_a_flowing_answer_lasts_up_to_its_own_bound(api, model, monkeypatch):
    assert (api.get("/models/fast")["timeout_seconds"], model_targets.LONGEST_SECONDS) == (600, 3600)
    api.patch("/models/fast", {"timeout_seconds": 1, "max_attempts": 1})
    stalls = (model.release.wait(60) and b"" for _ in "1")
    ends = [flowing(2.5, map(openai.event, openai.ending())), flowing(0.2, stalls), flowing(60, [])]
    model.will(*(Answer(body, headers=openai.EVENT_STREAM) for body in ends))

    whole, stalled = api.run(), api.run()
    monkeypatch.setattr(model_targets, "LONGEST_SECONDS", 1.5)
    endless = api.run()

    assert (whole["status"], "was silent for 1 s" in stalled["error"]["message"]) == ("succeeded", True)
    assert "was still answering after 1.5 s" in endless["error"]["message"]


@pytest.mark.parametrize("has_budget", [False, True])
def test_an_attempt_with_no_answer_is_charged_the_output_that_its_time_allowed(api, model, has_budget):
    use_current(api, model, "anthropic", timeout_seconds=0.4, max_attempts=2, max_output_tokens=100_000)
    if has_budget:
        budget(api, 100)
    model.will(model.hang, model.hang)
    started = time.monotonic()

    costs = api.record(api.run())["costs"]

    outputs = [cost["quantities"]["output_tokens"] for cost in costs if cost["estimated"]]
    assert (len(outputs), min(outputs) >= 100, sum(outputs) <= (time.monotonic() - started) * 250) == (
        2,
        True,
        True,
    )


def test_an_overload_before_any_content_is_tried_again_after_some_seconds(api, model, monkeypatch):
    monkeypatch.setattr(model_targets, "FIRST_PAUSE_SECONDS", REAL_PAUSE_SECONDS)
    use(api, model, "anthropic")
    model.will(Anthropic.streams([next(Anthropic.events()), OVERLOADED]))
    started = time.monotonic()

    run = api.run()

    assert (run["output"], run["cost"], time.monotonic() - started >= 1.5) == ("Done.", "0.0002", True)


def asks_to_wait(delay):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    return Answer({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}}, 429)


def test_a_wait_in_an_errors_body_is_kept_to_unless_there_is_a_fallback(api, model):
    use_current(api, model, "gemini")
    model.will(asks_to_wait("1.2s"), Turn("Waited."), asks_to_wait("61s"))
    started = time.monotonic()

    assert (api.run()["output"], time.monotonic() - started >= 1.2) == ("Waited.", True)
    with Provider() as other:
        add_fallback(api, other, "deepseek")
        api.patch("/models/fast", {"max_attempts": 3})
        assert ([api.run()["output"] for _ in range(2)], len(model.received)) == (["Spare."] * 2, 3)
