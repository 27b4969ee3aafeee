"""Embedding and reranking models."""

import pytest

from tests.support.dialects import OpenAI, use
from tests.support.upstream import Answer

PATHS = {
    "gemini": "/v1beta/models/fast-1:batchEmbedContents",
    "azure": "/openai/deployments/fast-1/embeddings?api-version=2025-04-01-preview",
}


@pytest.fixture(autouse=True)
def no_agent(api):
    api.ok("DELETE", "/agents/support")


@pytest.mark.parametrize("provider", ["openai", "ollama", "qwen", "gemini", "azure"])
def test_texts_become_vectors_in_their_order_through_the_gates(api, model, provider):
    dialect = use(api, model, provider, kind="embedding", price={"input": 1})
    model.will(dialect.embeds([0.1, 0.2], [0.3, 0.4]))

    reply = api.ask("fast", input=["first", "files/second"])

    assert reply["result"] == {"embeddings": [[0.1, 0.2], [0.3, 0.4]]}
    [sent], [cost] = model.received, api.record(reply)["costs"]
    assert sent.path == PATHS.get(provider, "/embeddings")
    assert sent.headers[dialect.key_header]
    assert b'"files/second"' in sent.body
    assert (float(cost["amount"]) > 0, cost["estimated"]) == (True, provider == "gemini")
    api.ok("PUT", "/egress", {})
    assert (
        api.refused("POST", "/models/fast/invoke", {"arguments": {"input": "x"}})["code"] == "EGRESS_DENIED"
    )


@pytest.mark.parametrize(
    "answer",
    [
        OpenAI.embeds([1.0]),
        OpenAI.embeds([1.0], [1.0, 2.0]),
        OpenAI.embeds(["a"], ["b"]),
        Answer("<html>"),
        Answer([]),
    ],
)
def test_an_answer_without_one_vector_for_each_text_fails(api, model, answer):
    api.patch("/models/fast", {"kind": "embedding"})
    model.will(answer)

    assert api.ask("fast", input=["a", "b"])["error"]["code"] == "PROVIDER_ERROR"


@pytest.mark.parametrize(
    ("price", "usage", "amount"),
    [
        ({"input": 2}, {"usage": {"total_tokens": 50}}, "0.0001"),
        ({"call": "0.002"}, {"meta": {"billed_units": {"search_units": 2}}}, "0.004"),
    ],
)
def test_documents_are_ranked_and_priced_by_tokens_or_by_searches(api, model, price, usage, amount):
    api.patch("/models/fast", {"kind": "rerank", "price": price})
    scores = [{"index": index, "relevance_score": score} for index, score in enumerate([0.1, 0.9, 0.5])]
    model.will(Answer({"results": scores, **usage}))

    reply = api.ask("fast", query="q", documents=["a", "b", "c"], top_n=2)

    assert reply["result"] == {"results": [{"index": 1, "score": 0.9}, {"index": 2, "score": 0.5}]}
    assert (model.received[0].path, model.received[0].json["documents"]) == ("/v1/rerank", ["a", "b", "c"])
    run = api.record(reply)["run"]
    assert (run["cost"], run["cost_is_estimated"]) == (amount, False)


def test_a_ranking_of_documents_that_were_not_sent_fails(api, model):
    api.patch("/models/fast", {"kind": "rerank"})
    model.will(Answer({"results": [{"index": 5, "relevance_score": 1}]}))

    assert api.ask("fast", query="q", documents=["a"])["status"] == "failed"


def test_each_kind_of_model_is_used_only_as_what_it_is(api, model):
    api.patch("/models/fast", {"kind": "embedding"})

    assert api.refused("POST", "/agents", {"name": "a", "model": "fast"})["details"]["field"] == "model"
    assert (
        api.refused("POST", "/models/fast/invoke", {"arguments": {"input": []}})["details"]["field"]
        == "arguments.input"
    )
    api.post(
        "/models",
        {"name": "first", "provider": "local", "model": "m", "kind": "embedding", "fallbacks": ["fast"]},
    )
    assert "model first" in api.refused("PATCH", "/models/fast", {"kind": "chat"})["message"]
    assert model.received == []


def test_anthropic_has_no_embeddings(api, model):
    use(api, model, "anthropic")

    assert api.refused("PATCH", "/models/fast", {"kind": "embedding"})["details"]["field"] == "kind"
