import math
import random
from collections import Counter
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from apps.knowledge import sweeper
from apps.knowledge.models import Index, KnowledgeBase, Vector
from apps.knowledge.search import keywords
from apps.knowledge.search.ranking import fused
from apps.knowledge.search.selection import Selection
from apps.knowledge.stores import store_for
from tests.support.knowledge import Base, add_embedder, embeds, held, sections
from tests.support.network import eventually, free_port
from tests.support.upstream import Answer, Upstream

RETURNS, TRAVEL = "An order may be returned within 30 days.", "Book trains through the office."
FOUND_BY = {
    "退货": "顾客可以在三十天内申请退货并获得退款。",
    "猫": "办公室里不可以养猫或者狗。",
    "有給休暇": "社員は有給休暇を取得できます。",
    "환불": "고객은 환불을 받을 수 있습니다.",
    "RUNNING": "She runs the Zürich branch.",
    "zurich": "She runs the Zürich branch.",
    "resumes": "Send résumés by e-mail.",
    "email": "Send résumés by e-mail.",
    "company": "The company's cars are grey.",
    "\uff36\uff30\uff2e": "请先连接VPN再登录。",
}


def test_keywords_find_stems_and_words_inside_unspaced_sentences(base):
    base.add("a.md", "".join(f"# {number}\n\n{text}\n\n" for number, text in enumerate({*FOUND_BY.values()})))

    assert {query: base.found(query, top_k=1)[0] for query in FOUND_BY} == FOUND_BY
    assert base.found("'; DROP TABLE -- % \x00 \ud800") == []


def test_a_base_stems_in_its_own_language_which_cannot_change_under_its_documents(api):
    base = Base.create(api, language="german")
    base.add("a.txt", "Die Häuser stehen leer.")

    assert base.found("Haus") == ["Die Häuser stehen leer."]
    assert api.refused("PATCH", base.path, {"language": "english"})["details"]["field"] == "language"


def test_scores_are_bm25s_also_when_only_the_rarer_terms_are_read(workspace, base):
    chance, words = random.Random(1), [f"w{number}" for number in range(40)]
    texts = [
        chance.choices(words, [1 / rank for rank in range(1, 41)], k=chance.randint(5, 40)) for _ in range(60)
    ]
    base.add("-.md", "".join(f"# -\n\n{' '.join(text)}\n\n" for text in texts))
    average, having = sum(map(len, texts)) / 60, Counter(word for text in texts for word in {*text})

    def score(text, query):
        rarities = {word: math.log(1 + (60 - having[word] + 0.5) / (having[word] + 0.5)) for word in query}
        damping = 1.2 * (0.25 + 0.75 * len(text) / average)
        return sum(rarities[word] * text.count(word) * 2.2 / (text.count(word) + damping) for word in query)

    for query in (chance.sample(words, 4) for _ in range(3)):
        expected = sorted((score(text, query) for text in texts), reverse=True)[:5]
        assert [one["score"] for one in base.query(" ".join(query))["results"]] == pytest.approx(
            expected, abs=1e-3
        )
        with workspace.scope():
            whole = keywords.query_of(KnowledgeBase.find("handbook"), " ".join(query), Selection())
            part = keywords.Query(whole.weights, whole.leading[:3], whole.average_length)
            assert next(iter(keywords.best(part, Selection(), 5).values())) == pytest.approx(expected[0])


def test_fusion_weighs_both_rankings_alike_whatever_their_scales():
    assert fused({1: 30, 2: 15}, {1: 0.7, 2: 0.8, 3: 0.9}) == pytest.approx({1: 0.5, 2: 0.5, 3: 0.5})


def test_vectors_find_what_keywords_miss_and_a_query_is_a_priced_run(api, hybrid):
    hybrid.add()

    answer = hybrid.query("railway", top_k=1)

    [result], run = answer["results"], api.get(f"/runs/{answer['run_id']}")
    assert (result["heading"], result["keyword_score"], answer["cost"]) == ("Handbook > Travel", 0, "0.001")
    assert result["vector_score"] > 0.3
    assert [key for key, _, _ in api.steps(run)] == ["embed", "search", "cite"]
    assert (api.failed_evidence(run), api.steer(run, "replay", mode="recorded")["output"]) == (
        [],
        run["output"],
    )


def test_one_base_never_answers_from_anothers_documents(api, hybrid):
    hybrid.add()
    other = Base.create(api, "other", embedding_model="embedder")
    other.add("a.txt", "Nothing of note.")

    assert other.found("returned trains") == ["Nothing of note."]


def test_a_reranking_model_has_the_last_word_and_its_failure_is_the_querys(api, base, model):
    base.add()
    api.post(
        "/models",
        {"name": "judge", "provider": "local", "model": "j", "kind": "rerank", "price": {"call": 1}},
    )
    api.patch(base.path, {"rerank_model": "judge"})
    model.will(Answer({"results": [{"index": 0, "score": 0.1}, {"index": 1, "score": 0.9}]}), Answer({}, 400))

    answer = base.query("returned order trains", top_k=1)

    assert ([(one["heading"], one["score"]) for one in answer["results"]], answer["cost"]) == (
        [("Handbook > Travel", 0.9)],
        "1",
    )
    assert base.refusal().json()["code"] == "PROVIDER_ERROR"


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        ({"budgets": [{"name": "all", "amount": "0.002"}]}, "BUDGET_EXCEEDED"),
        ({"limits": [{"name": "few", "models": ["embedder"], "per_day": 1}]}, "RATE_LIMITED"),
        ({"rules": [{"name": "no", "models": ["embedder"], "action": "deny"}]}, "POLICY_DENIED"),
        ({"egress": {}}, "EGRESS_DENIED"),
    ],
)
def test_a_refused_embedding_is_that_refusal_and_no_weaker_answer(api, hybrid, embedder, policy, code):
    hybrid.add()
    api.apply(**policy)

    error = api.refused("POST", f"{hybrid.path}/query", {"query": "returns"})

    assert (error["code"], len(embedder.received)) == (code, 1)
    assert api.get(f"/runs/{error['details']['run_id']}")["status"] == "failed"


def test_a_budget_stops_an_ingestion(api, hybrid, embedder):
    api.apply(budgets=[{"name": "all", "amount": "0"}])

    assert (hybrid.add()["error"]["code"], embedder.received) == ("BUDGET_EXCEEDED", [])


def test_a_hold_names_its_base_and_so_differs_from_one_on_the_whole_workspace(api, base):
    placed = [api.post("/holds", body) for body in ({"knowledge_base": "handbook"}, {})]

    assert [hold["knowledge_base"] for hold in placed] == ["handbook", None]
    assert {hold["knowledge_base"] for hold in api.all("/holds")} == {"handbook", None}


def test_a_hold_refuses_a_query_and_a_rule_can_make_it_wait(api, base):
    base.add()
    hold = api.post("/holds", {"knowledge_base": "handbook"})
    assert base.refusal().json()["code"] == "ON_HOLD"
    api.ok("DELETE", f"/holds/{hold['id']}")
    rule = {
        "name": "ask",
        "tools": ["knowledge_base:*"],
        "action": "require_approval",
        "allow_self_approval": True,
    }
    assert api.apply(rules=[rule])["warnings"] == []

    waiting = base.refusal()
    api.decide()

    assert (waiting.status_code, waiting.json()["results"]) == (202, None)
    assert RETURNS in api.ended({"id": waiting.json()["run_id"]})["output"]["results"][0]["text"]


@pytest.fixture
def newer(api):
    with Upstream() as upstream:
        add_embedder(api, upstream, "newer")
        yield upstream


def test_the_old_index_answers_until_the_new_one_is_whole(workspace, api, hybrid, embedder, newer):
    hybrid.add()
    newer.will(held(newer))
    api.patch(hybrid.path, {"embedding_model": "newer"})
    eventually(lambda: newer.received)

    hybrid.add("later.txt", "Added meanwhile.")
    assert (hybrid.index["status"], hybrid.index["answers"]) == ("building", "embedder")
    assert (hybrid.found("railway")[0], hybrid.found("meanwhile")[0]) == (TRAVEL, "Added meanwhile.")
    assert "handbook" in api.refused("DELETE", "/models/embedder")["message"]
    run, asked_of_old = {"id": hybrid.index["run_id"]}, len(embedder.received)
    newer.release.set()

    assert (api.ended(run)["cost"], api.failed_evidence(run), hybrid.index["answers"]) == (
        "0.002",
        [],
        "newer",
    )
    assert (hybrid.found("railway")[0], len(embedder.received)) == (TRAVEL, asked_of_old)
    with workspace.scope():
        Index.objects.filter(model="embedder").update(remove_after=timezone.now() - timedelta(seconds=1))
        sweeper.sweep()
        assert list(Vector.objects.values_list("index__model", flat=True)) == ["newer"] * 3
    api.ok("DELETE", "/models/embedder")


def test_a_document_that_was_under_way_for_the_old_model_gets_the_new_ones_vectors(
    api, hybrid, embedder, newer
):
    embedder.will(held(embedder))
    document = hybrid.upload("a.txt", TRAVEL)
    eventually(lambda: embedder.received)

    api.patch(hybrid.path, {"embedding_model": "newer"})
    embedder.release.set()

    assert hybrid.settled(document)["status"] == "ready"
    eventually(lambda: hybrid.index["status"] == "ready")
    assert hybrid.found("railway") == [TRAVEL]


def test_a_retry_searches_with_the_model_that_the_base_has_now(api, hybrid, embedder, newer):
    hybrid.add()
    api.define({"find": {"type": "retrieve", "knowledge": "handbook", "query": "railway", "top_k": 1}})
    embedder.default = Answer({}, 400)
    failed = api.flow()

    api.patch(hybrid.path, {"embedding_model": "newer"})
    eventually(lambda: hybrid.index["answers"] == "newer")

    assert TRAVEL in api.steer(failed, "retry")["output"]["results"][0]["text"]


def test_indexing_that_failed_says_so_and_goes_on_when_asked(api, base, embedder):
    base.add("long.md", sections(40))
    embedder.will(embeds, Answer({}, 400))

    api.apply(knowledge_bases=[{"name": "handbook", "embedding_model": "embedder"}])
    failed = eventually(lambda: (index := base.index)["status"] == "failed" and index)
    assert (failed["error"]["code"], failed["lacking"], len(base.found("n7"))) == ("PROVIDER_ERROR", 1, 1)
    api.post(f"{base.path}/reindex")

    eventually(lambda: base.index["answers"])
    assert [len(request.json["input"]) for request in embedder.received] == [32, 8, 8]
    api.patch(base.path, {"embedding_model": None})
    assert base.query("n7")["cost"] == "0"


def test_vectors_of_another_model_are_never_mixed_in(api, hybrid, embedder):
    hybrid.add()
    assert api.refused("PATCH", "/models/embedder", {"model": "other"})["details"]["field"] == "model"
    embedder.default = lambda request: embeds(request, 32)

    failed = hybrid.add("b.txt", "More.")

    assert "32 numbers" in failed["error"]["message"]
    assert api.get(f"/runs/{failed['run_id']}")["cost"] == "0.001"
    assert "32 numbers" in hybrid.refusal().json()["message"]


def test_a_store_that_is_down_fails_queries_and_neither_readiness_nor_ingestion(api, hybrid, settings):
    settings.SOIT_VECTOR_URL = f"http://127.0.0.1:{free_port()}"

    document, refusal = hybrid.add(), hybrid.refusal()

    assert (refusal.status_code, "vector store" in refusal.json()["message"]) == (503, True)
    assert (document["status"], api.http.get(f"{api.url}/health/ready").status_code) == ("ready", 200)


def test_pgvector_holds_a_copy_under_an_index_and_is_filled_again_if_it_is_lost(workspace, api, hybrid):
    if connection.vendor != "postgresql":
        pytest.skip("It needs TEST_DATABASE=postgres.")
    hybrid.add("long.md", sections(150))
    document = hybrid.add()
    with workspace.scope(), connection.cursor() as cursor:
        store = store_for(index := Index.objects.get())
        # Counted in the table, since a search of the index may miss some.
        rows = f"SELECT count(*) FROM knowledge_{index.id.lower()}"
        cursor.execute(
            "SELECT indexdef FROM pg_indexes WHERE indexname LIKE %s", [f"%{index.id.lower()}_hnsw"]
        )
        assert "hnsw" in cursor.fetchone()[0]
        assert cursor.execute(rows).fetchone() == (152,)
        assert TRAVEL in hybrid.found("railway", top_k=10)

        store.drop()
        assert TRAVEL in hybrid.found("railway", top_k=10)
        sweeper.sweep()
        api.ok("DELETE", f"{hybrid.path}/documents/{document['id']}")
        assert cursor.execute(rows).fetchone() == (150,)
        assert len(store.nearest([1.0] * 64, 10)) == 10


def test_vectors_that_were_deleted_do_not_use_up_pgvectors_search(workspace, hybrid):
    if connection.vendor != "postgresql":
        pytest.skip("It needs TEST_DATABASE=postgres.")
    hybrid.add()
    luck, first = random.Random(1), 10**15
    vectors = [[luck.gauss(0, 1) for _ in range(64)] for _ in range(400)]
    with workspace.scope(), transaction.atomic(), connection.cursor() as cursor:
        store = store_for(Index.objects.get())
        store.put(range(first, first + 400), vectors)
        store.forget(first, first + 379)
        # A table this small would be scanned.
        cursor.execute("SET LOCAL enable_seqscan = off")

        assert len(store.nearest(vectors[0], 10)) == 10
