"""Google's Vertex AI. Gemini and Claude are asked in their own APIs, and open models in OpenAI's."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from django.utils.functional import cached_property

from apps.llm import model_table
from apps.llm.auth import google
from apps.llm.auth.exchange import Issued, TokenEndpoint
from apps.llm.model_table import Listing
from apps.llm.pricing import count
from apps.llm.providers.anthropic import Anthropic
from apps.llm.providers.base import Outgoing, ProviderKind
from apps.llm.providers.gemini import Gemini
from apps.llm.request_fields import Object
from apps.llm.upstream import hosted_claude
from apps.llm.upstream.gemini import GeminiApi
from apps.llm.upstream.messages import MessagesApi

if TYPE_CHECKING:
    from apps.llm.models import Model

_FAMILIES = ("anthropic", "deepseek", "llama", "minimax", "moonshot", "openai", "qwen", "zai")
_IN_THE_TABLE = frozenset(
    {"vertex_ai", "vertex_ai-language-models", "vertex_ai-embedding-models"}
    | {f"vertex_ai-{family}_models" for family in _FAMILIES}
)
_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


class Vertex(ProviderKind):
    name = "vertex"
    label = "Google Vertex AI"
    position = 7
    trace_name = "gcp.vertex_ai"
    cloud = "Google"
    model_kinds = ("chat", "embedding")
    settings = ("region", "project")
    auth_fields = ("token_url", "machine_identity")

    usually_has_responses_api = None
    takes_openai_embeddings = False
    max_embedding_inputs = 100

    @classmethod
    def for_model(cls, model: "Model") -> ProviderKind:
        name = model.base_model or model.model
        if model.kind == "embedding":
            is_multimodal = name.startswith("gemini") and name != "gemini-embedding-001"
            return (_GeminiEmbeddings if is_multimodal else _TextEmbeddings)(model)
        return (_Claude if name.startswith("claude") else Vertex if "/" in name else _Gemini)(model)

    @classmethod
    def default_url_in(cls, region: str | None) -> str:
        return f"https://{_HOSTS.get(region or '', f'{region}-aiplatform.googleapis.com')}"

    @classmethod
    def problems_with_auth(cls, auth: Mapping[str, Any]) -> dict[str, str]:
        is_unused = "token_url" in auth and "machine_identity" in auth
        return {"token_url": "This is only for a service account's key."} if is_unused else {}

    @property
    def token_url(self) -> str:
        provider = self.model.provider
        return str(provider.auth.get("token_url", google.TOKEN_URL)) if provider.credential_id else ""

    async def issue_token(self, credential: Sequence[str], endpoint: TokenEndpoint) -> Issued:
        return await google.token_for(credential[0], endpoint)

    def url(self, route: str = "") -> str:
        return self._in_project("endpoints/openapi/chat/completions")

    def models_urls(self) -> list[str]:
        return [
            self._url(f"{self._root}/v1beta1/publishers/{publisher}/models", "pageSize=300")
            for publisher in ("google", "anthropic")
        ]

    def uplift(self) -> Decimal:
        is_global = self.model.provider.region == "global"
        return Decimal(1 if is_global else self.listing.row.get("regional_endpoint_uplift_multiplier", 1))

    @cached_property
    def original_name(self) -> str:
        return (self.model.base_model or self.model.model).removesuffix("@default").replace("@", "-")

    def _listing_of(self, name: str) -> Listing:
        keys, makers = (f"vertex_ai/{name}", name), _IN_THE_TABLE | {"anthropic"}
        return model_table.find(name, self.model.kind, keys=keys, sellers=_IN_THE_TABLE, makers=makers)

    @property
    def _root(self) -> str:
        return self.base.path.rstrip("/").removesuffix("/v1")

    def _in_project(self, path: str, query: str = "") -> str:
        provider = self.model.provider
        return self._url(
            f"{self._root}/v1/projects/{provider.project}/locations/{provider.region}/{path}", query
        )

    def _of_model(self, publisher: str, method: str, query: str = "") -> str:
        return self._in_project(
            f"publishers/{publisher}/models/{quote(self.model.model, safe='@')}:{method}", query
        )


class _VertexGeminiApi(GeminiApi):
    litellm_provider = "vertex_ai"


class _Gemini(Vertex):
    api = _VertexGeminiApi
    most_image_tokens = Gemini.most_image_tokens

    def url(self, route: str = "") -> str:
        return self._of_model("google", self.api.route, "alt=sse")


class _Claude(Vertex):
    api = MessagesApi
    most_image_tokens = Anthropic.most_image_tokens

    def takes_cache_markers(self) -> bool:
        return True

    def url(self, route: str = "") -> str:
        return self._of_model("anthropic", "rawPredict")

    def request_for(
        self, route: str, body: Object, headers: Mapping[str, str], ignored: set[str]
    ) -> Outgoing:
        sent = {**body, "anthropic_version": "vertex-2023-10-16"}
        ignored.update(["service_tier"] if sent.pop("service_tier", None) else ())
        hosted_claude.drop_cache_scopes(sent, ignored)
        others = {name: value for name, value in headers.items() if not name.startswith("anthropic-")}
        if betas := hosted_claude.betas_for("vertex_ai", headers.get("anthropic-beta", ""), ignored):
            others["anthropic-beta"] = ",".join(betas)
        if route != self.api.route:
            url = self._in_project("publishers/anthropic/models/count-tokens:rawPredict")
        else:
            del sent["model"]
            url = self._of_model("anthropic", "streamRawPredict" if body.get("stream") else "rawPredict")
        return Outgoing("POST", url, others, sent)


class _TextEmbeddings(Vertex):
    @property
    def texts_per_request(self) -> int:
        # A request may have 20,000 tokens, and a text 2,048.
        return 1 if self.original_name.startswith("gemini") else 9

    def url(self, route: str = "") -> str:
        return self._of_model("google", "predict")

    def embedding_body(self, texts: list[str], dimensions: int | None = None) -> dict[str, Any]:
        sized = {"parameters": {"outputDimensionality": dimensions}} if dimensions else {}
        return {"instances": [{"content": text} for text in texts], **sized}

    def read_embeddings(self, body: Any, headers: Mapping[str, str]) -> tuple[list[Any], Any]:
        found = [one["embeddings"] for one in body["predictions"]]
        tokens = sum(int(one.get("statistics", {}).get("token_count", 0)) for one in found)
        return [one["values"] for one in found], {"prompt_tokens": tokens}


class _GeminiEmbeddings(_TextEmbeddings):
    def url(self, route: str = "") -> str:
        return self._of_model("google", "embedContent")

    def embedding_body(self, texts: list[str], dimensions: int | None = None) -> dict[str, Any]:
        sized = {"embedContentConfig": {"outputDimensionality": dimensions}} if dimensions else {}
        return {"content": {"parts": [{"text": texts[0]}]}, **sized}

    def read_embeddings(self, body: Any, headers: Mapping[str, str]) -> tuple[list[Any], Any]:
        return [body["embedding"]["values"]], {
            "prompt_tokens": count(body, "usageMetadata", "promptTokenCount")
        }
