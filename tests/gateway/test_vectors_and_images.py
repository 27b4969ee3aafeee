import base64
import struct

import pytest

from tests.support.dialects import Gemini, OpenAI, use
from tests.support.doors import error_of, run_of
from tests.support.upstream import DROP, Answer

DRAWN = Answer({"created": 1, "data": [{"b64_json": "AAAA"}, {"b64_json": "BBBB"}]})


@pytest.fixture
def models(api):
    common = {"provider": "local", "model": "m-1"}
    api.post("/models", {**common, "name": "embed", "kind": "embedding", "price": {"input": 1000}})
    api.post("/models", {**common, "name": "draw", "kind": "image", "price": {"call": "0.04"}})


def test_embeddings_come_as_floats_or_base64_whichever_the_provider_sends(api, model, doors, models):
    packed = base64.b64encode(struct.pack("<2f", 0.5, -1)).decode()
    embed = doors.openai.embeddings.create

    for given in ([0.5, -1.0], packed):
        model.default = OpenAI.embeds(given)
        assert embed(model="embed", input="a").data[0].embedding == [0.5, -1]
        assert embed(model="embed", input=[[1, 2]], encoding_format="float").data[0].embedding == [0.5, -1]
        raw = doors.post("embeddings", model="embed", input=["a"], encoding_format="base64", dimensions=2)
        assert (raw.json()["data"][0]["embedding"], run_of(api, raw)["cost"]) == (packed, "0.008")

    assert model.received[-1].json == {
        "model": "m-1",
        "input": ["a"],
        "encoding_format": "base64",
        "dimensions": 2,
    }
    for fields in ({"input": []}, {"input": ["a", ""]}, {"input": "a", "model": "fast"}):
        assert error_of(doors.post("embeddings", **{"model": "embed", **fields})) == (400, "VALIDATION_ERROR")


def test_embeddings_are_translated_for_gemini(api, model, doors):
    use(api, model, "gemini")
    api.post("/models", {"name": "embed", "provider": "local", "model": "e", "kind": "embedding"})
    model.will(Gemini.embeds([0.5], [0.25]))

    answer = doors.openai.embeddings.create(model="embed", input=["a", "b"], dimensions=1)

    assert [one.embedding for one in answer.data] == [[0.5], [0.25]]
    assert model.received[0].json["requests"][1]["outputDimensionality"] == 1
    assert error_of(doors.post("embeddings", model="embed", input=[1, 2])) == (400, "VALIDATION_ERROR")


def test_images_are_priced_by_the_piece_and_are_writes(api, model, doors, models):
    model.default = DRAWN

    raw = doors.openai.images.with_raw_response.generate(model="draw", prompt="A cat", n=2, size="256x256")

    assert [image.b64_json for image in raw.parse().data] == ["AAAA", "BBBB"]
    assert model.received[0].json == {"model": "m-1", "prompt": "A cat", "n": 2, "size": "256x256"}
    run = run_of(api, raw)
    assert (run["cost"], api.failed_evidence(run)) == ("0.08", [])
    assert [api.steer(run, "replay", mode=mode)["status"] for mode in ("recorded", "rehearsal")] == [
        "succeeded"
    ] * 2
    assert (len(model.received), api.ask("draw", prompt="A dog")["status"]) == (1, "succeeded")
    api.apply(budgets=[{"name": "tight", "amount": "0.25"}])
    assert error_of(doors.post("images/generations", model="draw", prompt="Cats", n=3)) == (
        402,
        "BUDGET_EXCEEDED",
    )


def test_an_image_is_never_asked_for_twice(api, model, doors, models):
    from openai import APIStatusError

    def code():
        with pytest.raises(APIStatusError) as caught:
            doors.openai.images.generate(model="draw", prompt="A cat")
        return caught.value.code

    model.will(Answer(status=500), Answer(status=503), DROP, DRAWN)
    assert [code() for _ in range(4)] == ["PROVIDER_ERROR"] * 2 + ["TOOL_CALL_IN_DOUBT"] * 2
    assert len(model.received) == 3
    assert api.pages.get(f"/console/in-doubt/{api.in_doubt()[0]['id']}/").is_success

    api.resolve("resend")

    assert (len(doors.openai.images.generate(model="draw", prompt="A cat").data), len(model.received)) == (
        2,
        4,
    )
