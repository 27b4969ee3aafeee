import pytest

from tests.support import openai
from tests.support.furniture import MODEL_KEY
from tests.support.openai import says
from tests.support.upstream import Answer


def test_the_request_streams_asks_for_usage_and_carries_the_key(api, model):
    api.run()

    [request] = model.received
    assert request.path == "/v1/chat/completions"
    assert request.headers["Authorization"] == f"Bearer {MODEL_KEY}"
    assert (request.json["stream"], request.json["stream_options"]) == (True, {"include_usage": True})


@pytest.mark.parametrize(
    ("kind", "limit"),
    [("openai", "max_completion_tokens"), *((kind, "max_tokens") for kind in ("deepseek", "qwen", "ollama"))],
)
def test_each_kind_gets_the_output_limit_under_its_own_name(api, model, kind, limit):
    api.patch("/providers/local", {"kind": kind})
    api.patch("/models/fast", {"max_output_tokens": 50})

    assert api.run()["output"] == "Done."
    assert model.received[0].json[limit] == 50


def test_a_kind_brings_its_default_address(api):
    assert api.post("/providers", {"name": "o", "kind": "openai"})["base_url"] == "https://api.openai.com/v1"
    assert (
        api.refused("POST", "/providers", {"name": "c", "kind": "openai_compatible"})["details"]["field"]
        == "base_url"
    )


def test_cached_prompt_tokens_cost_the_cache_price(api, model):
    api.patch("/models/fast", {"price": {"input": "2.50", "output": "10", "cache_read": "1.25"}})
    usage = {
        "prompt_tokens": 17_903,
        "completion_tokens": 0,
        "prompt_tokens_details": {"cached_tokens": 17_817},
    }
    model.will(says("Hi", usage=usage))

    record = api.record(api.run())

    [cost] = record["costs"]
    assert (cost["quantities"]["input_tokens"], cost["quantities"]["cache_read_tokens"]) == (86, 17_817)
    assert (cost["amount"], cost["estimated"]) == ("0.02248625", False)
    assert record["trace_spec"]["usage_summary"]["total_tokens"] == 17_903
    assert record["trace_spec"]["charge_summary"]["total"] == "0.02248625"


def test_a_cost_entry_keeps_the_price_that_it_used(api):
    run = api.run()

    api.patch("/models/fast", {"price": {"input": 9, "output": 9}})

    assert api.record(run)["costs"][0]["price"] == {"input": "1", "output": "10"}
    assert api.get(f"/runs/{run['id']}")["cost"] == "0.0002"


def test_an_unknown_price_is_never_zero(api):
    api.patch("/models/fast", {"price": None})

    run = api.run()

    assert run["cost"] is None
    assert api.record(run)["costs"][0]["amount"] is None
    assert "unknown" in api.pages.get(f"/console/runs/{run['id']}/").text


def test_without_usage_the_cost_is_an_estimate(api, model):
    model.will(says("Hello there", usage=None))

    [cost] = api.record(api.run())["costs"]

    assert cost["estimated"] is True
    assert float(cost["amount"]) > 0


def test_a_server_that_does_not_stream_works(api, model, shop):
    function = {"name": "lookup", "arguments": {"order": "7"}}
    model.will(
        Answer(
            {"choices": [{"message": {"tool_calls": [{"function": function}] * 2}}], "usage": openai.USAGE}
        ),
        Answer({"choices": [{"message": {"content": "Whole."}}], "usage": openai.USAGE}),
    )

    assert api.run()["output"] == "Whole."
    assert len(shop.received) == 2


@pytest.mark.parametrize(
    "broken",
    [
        openai.streams(openai.delta(content="Half an ans")),
        openai.streams(openai.delta(content="Half"), {"error": {"message": "overloaded"}}),
        openai.streams(openai.delta(content="Half"), "not json"),
    ],
    ids=["cut off", "error in the stream", "not JSON"],
)
def test_a_broken_answer_is_tried_again_and_charged_as_an_estimate(api, model, broken):
    model.will(broken, says("Whole."))

    record = api.record(api.run())

    assert record["run"]["output"] == "Whole."
    assert [cost["estimated"] for cost in record["costs"]] == [True, False]


def test_a_rejected_request_fails_the_run_at_once_with_a_hint(api, model):
    model.will(Answer({"error": {"message": "bad key"}}, 401))

    run = api.run()

    assert (run["status"], run["error"]["code"], run["cost"]) == ("failed", "PROVIDER_ERROR", "0")
    assert "credential" in run["error"]["message"]
    assert len(model.received) == 1


@pytest.mark.parametrize(("body", "sent"), [("<html>A login page</html>", 1), ({"error": "busy"}, 3)])
def test_an_answer_in_which_nothing_was_generated_costs_nothing(api, model, body, sent):
    model.default = Answer(body)

    run = api.run()

    assert (run["error"]["code"], run["cost"], len(model.received)) == ("PROVIDER_ERROR", "0", sent)


def test_a_finished_answer_counts_even_if_the_connection_stays_open(api, model):
    def pieces():
        yield says("Whole.").body
        model.release.wait(60)

    model.will(Answer(pieces(), headers=openai.EVENT_STREAM))

    assert api.run()["output"] == "Whole."
    assert len(model.received) == 1


def test_a_streams_wrapping_does_not_count_against_the_size_limit(api, model):
    model.will(
        openai.streams(*[{**openai.delta(content="a"), "padding": "x" * 20_000}] * 1000, *openai.ending())
    )

    assert api.run()["output"] == "a" * 1000
