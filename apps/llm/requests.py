"""Serializers for the input of a direct call to each kind of model."""

from typing import Any

from rest_framework import serializers

from apps.core.drf.serializers import Number, Strict, Verbatim, validated
from apps.ledger.models import Run
from apps.llm.models import MAX_IMAGES, Model

REASONING_EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh"]


class MessageSerializer(Strict):
    role = serializers.ChoiceField(["system", "user", "assistant"])
    content = Verbatim()


class ChatRequest(Strict):
    messages = serializers.ListField(child=MessageSerializer(), min_length=1, max_length=1000)
    temperature = Number(min_value=0, max_value=2, required=False)
    reasoning_effort = serializers.ChoiceField(REASONING_EFFORTS, required=False)


class Texts(serializers.ListField):
    """A list of texts, or one."""

    def __init__(self, most: int) -> None:
        super().__init__(child=Verbatim(), min_length=1, max_length=most)

    def to_internal_value(self, data: Any) -> list[Any]:
        return super().to_internal_value([data] if isinstance(data, str) else data)


class EmbeddingRequest(Strict):
    # The most that Gemini takes at once.
    input = Texts(100)


class RerankRequest(Strict):
    query = Verbatim()
    documents = Texts(1000)
    top_n = serializers.IntegerField(min_value=1, max_value=1000, required=False)


class ImageRequest(Strict):
    prompt = Verbatim()
    n = serializers.IntegerField(min_value=1, max_value=MAX_IMAGES, required=False)
    size = serializers.CharField(max_length=40, required=False)
    quality = serializers.CharField(max_length=40, required=False)


REQUESTS: dict[str, type[Strict]] = {
    Model.Kind.CHAT: ChatRequest,
    Model.Kind.EMBEDDING: EmbeddingRequest,
    Model.Kind.RERANK: RerankRequest,
    Model.Kind.IMAGE: ImageRequest,
}


def read_request(run: Run, given: Any) -> dict[str, Any]:
    return validated(REQUESTS[Model.find(run.name.removeprefix("model:")).kind], given)
