import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from apps.llm.pricing import count
from apps.llm.providers.base import ProviderKind
from apps.llm.response_fields import objects_of, text_of
from apps.llm.upstream.gemini import GeminiApi


class Gemini(ProviderKind):
    name = "gemini"
    label = "Gemini"
    position = 4
    maker = "gemini"
    trace_name = "gcp.gemini"
    default_url = "https://generativelanguage.googleapis.com/v1beta"
    model_kinds = ("chat", "embedding")

    api = GeminiApi
    usually_has_responses_api = None
    # Scaled down to 3,072 pixels a side, it has at most 24 tiles and an overview, at 258 tokens each.
    most_image_tokens = 6_450
    takes_openai_embeddings = False
    max_embedding_inputs = 100

    def url(self, route: str = "") -> str:
        path = f"{self._root}/models/{quote(self._name, safe='')}"
        if self.model.kind == "chat":
            return self._url(f"{path}:{self.api.route}", "alt=sse")
        return self._url(f"{path}:batchEmbedContents")

    def models_urls(self) -> list[str]:
        return [self._url(f"{self._root}/models", "pageSize=1000")]

    def headers(self, key: str | None) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def retry_after_in(self, error: Mapping[str, Any]) -> float | None:
        delays = (text_of(detail.get("retryDelay")) for detail in objects_of(error.get("details")))
        return next((float(one[:-1]) for one in delays if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?s", one)), None)

    def embedding_body(self, texts: list[str], dimensions: int | None = None) -> dict[str, Any]:
        # LiteLLM would take a text such as `files/report` for a file to fetch.
        each = {
            "model": f"models/{self._name}",
            **({"outputDimensionality": dimensions} if dimensions else {}),
        }
        return {"requests": [{**each, "content": {"parts": [{"text": text}]}} for text in texts]}

    def read_embeddings(self, body: Any, headers: Mapping[str, str]) -> tuple[list[Any], Any]:
        usage = {"prompt_tokens": count(body, "usageMetadata", "promptTokenCount")}
        return [item["values"] for item in body["embeddings"]], usage

    @property
    def _name(self) -> str:
        return self.model.model.removeprefix("models/")

    @property
    def _root(self) -> str:
        return self.base.path.rstrip("/") or "/v1beta"
