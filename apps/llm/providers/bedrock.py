"""Amazon Bedrock. Claude is asked in its own Messages API, and any other chat model in Converse."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote

from django.utils.functional import cached_property

from apps.core.loop import in_turn
from apps.llm import model_table
from apps.llm.auth import aws
from apps.llm.auth.exchange import Issued, TokenEndpoint
from apps.llm.model_table import EFFORTS, Listing
from apps.llm.pricing import count
from apps.llm.providers.anthropic import Anthropic
from apps.llm.providers.base import Outgoing, ProviderKind
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of
from apps.llm.upstream import hosted_claude
from apps.llm.upstream.base import Api
from apps.llm.upstream.converse import ConverseApi, UnstreamedConverseApi
from apps.llm.upstream.messages import MessagesApi

if TYPE_CHECKING:
    from apps.llm.models import Model

_IN_THE_TABLE = frozenset({"bedrock", "bedrock_converse"})
#: Around a model's own name: an inference profile's geography, the maker, and Bedrock's version.
_WRAPPED = re.compile(
    r"(?:[a-z-]+\.)?anthropic\.(?P<claude>.+?)(?:-v\d+(?::\d+)?)?|(?:us|eu|apac|global)\.(?P<other>.+)"
)
#: It refuses a request of Claude's that has any other field.
_CLAUDES_FIELDS = (
    *("max_tokens", "messages", "system", "stop_sequences", "temperature", "top_p", "top_k", "metadata"),
    *("tools", "tool_choice", "thinking", "output_config", "context_management", "compaction", "safeguards"),
)


class Bedrock(ProviderKind):
    name = "bedrock"
    label = "Amazon Bedrock"
    position = 6
    trace_name = "aws.bedrock"
    cloud = "AWS"
    model_kinds = ("chat", "embedding")
    settings = ("region",)
    auth_fields = ("access_key_id", "role_arn", "external_id", "token_url", "machine_identity")

    api: ClassVar[type[Api]] = ConverseApi
    usually_has_responses_api = None
    takes_schema = False
    counts_tokens = False
    takes_openai_embeddings = False
    max_embedding_inputs = 100

    @classmethod
    def for_model(cls, model: "Model") -> ProviderKind:
        name = model.base_model or model.model
        if model.kind == "embedding":
            return (_Cohere if "cohere." in name else _NovaEmbeddings if ".nova-" in name else Bedrock)(model)
        return (_Claude if "claude" in name else Bedrock)(model)

    @classmethod
    def default_url_in(cls, region: str | None) -> str:
        return f"https://bedrock-runtime.{region}.amazonaws.com"

    @classmethod
    def problems_with_auth(cls, auth: Mapping[str, Any]) -> dict[str, str]:
        if "role_arn" not in auth:
            return dict.fromkeys(auth.keys() & {"external_id", "token_url"}, "This is only for a role_arn.")
        has_keys = auth.keys() & {"access_key_id", "machine_identity"}
        return {} if has_keys else {"role_arn": "A role is assumed with keys. Give access_key_id too."}

    @property
    def token_url(self) -> str:
        provider = self.model.provider
        usual = f"https://sts.{provider.region}.amazonaws.com/"
        return str(provider.auth.get("token_url", usual)) if "role_arn" in provider.auth else ""

    async def issue_token(self, credential: Sequence[str], endpoint: TokenEndpoint) -> Issued:
        provider = self.model.provider
        keys = credential if provider.uses_machine_identity else [provider.auth["access_key_id"], *credential]
        return await aws.assume_role(keys, provider.auth, provider.region or "", endpoint)

    async def prepare(self) -> None:
        if not aws.botocore.cache_info().currsize:
            await in_turn(aws.botocore)

    def with_key(self, request: Outgoing, data: bytes, key: str | None) -> dict[str, str]:
        if key_id := self.model.provider.auth.get("access_key_id"):
            return self._signed(request, data, [key_id, key or ""])
        return super().with_key(request, data, key)

    def with_token(self, request: Outgoing, data: bytes, token: str) -> dict[str, str]:
        return self._signed(request, data, token.split())

    def url(self, route: str = "") -> str:
        route = route or (self.api.route if self.model.kind == "chat" else "invoke")
        return self._url(f"{self.base.path.rstrip('/')}/model/{quote(self.model.model, safe='')}/{route}")

    def models_urls(self) -> list[str]:
        """The lists are at another host. Most models can be called only through an inference profile."""
        base = self.base._replace(netloc=self.base.netloc.replace("bedrock-runtime", "bedrock", 1)).geturl()
        return [
            f"{base}/inference-profiles?maxResults=1000",
            f"{base}/foundation-models?byInferenceType=ON_DEMAND",
        ]

    def api_for(self, request: Mapping[str, Any]) -> type[Api]:
        """These makers' models would refuse to stream a tool call. Any other is asked again if it does."""
        cannot_stream = request.get("tools") and self.original_name.startswith(("meta.", "mistral."))
        return UnstreamedConverseApi if cannot_stream else self.api

    def takes_cache_markers(self) -> bool:
        # Bedrock's other models cache by themselves, and refuse a marker.
        return ".nova-" in self.original_name and bool(self.listing.supports("prompt_caching"))

    @cached_property
    def original_name(self) -> str:
        name = (self.model.base_model or self.model.model).rpartition("/")[2]
        return found["claude"] or found["other"] if (found := _WRAPPED.fullmatch(name)) else name

    @property
    def texts_per_request(self) -> int:
        return 1

    def embedding_body(self, texts: list[str], dimensions: int | None = None) -> dict[str, Any]:
        return {"inputText": texts[0], **({"dimensions": dimensions} if dimensions else {})}

    def read_embeddings(self, body: Any, headers: Mapping[str, str]) -> tuple[list[Any], Any]:
        stated = headers.get("X-Amzn-Bedrock-Input-Token-Count", "")
        tokens = int(stated) if stated.isdecimal() else count(body, "inputTextTokenCount")
        return self._vectors_in(body), {"prompt_tokens": tokens}

    def _vectors_in(self, body: Any) -> list[Any]:
        return [body["embedding"]]

    def _listing_of(self, name: str) -> Listing:
        name, region = name.rpartition("/")[2], self.model.provider.region
        keys = (f"bedrock/{region}/{name}", name, f"bedrock/{name}")
        return model_table.find(name, self.model.kind, keys=keys, sellers=_IN_THE_TABLE, makers=_IN_THE_TABLE)

    def _signed(self, request: Outgoing, data: bytes, keys: Sequence[str]) -> dict[str, str]:
        return aws.signed(
            keys,
            service="bedrock",
            region=self.model.provider.region or "",
            method=request.method,
            url=request.url,
            headers=request.headers,
            body=data,
        )


class _Claude(Bedrock):
    api = MessagesApi
    takes_schema = True
    most_image_tokens = Anthropic.most_image_tokens

    def takes_cache_markers(self) -> bool:
        return True

    def request_for(
        self, route: str, body: Object, headers: Mapping[str, str], ignored: set[str]
    ) -> Outgoing:
        sent = {name: value for name, value in body.items() if name in _CLAUDES_FIELDS}
        ignored |= body.keys() - {*sent, "model", "stream"}
        hosted_claude.drop_cache_scopes(sent, ignored)
        for tool in objects_of(sent.get("tools")):
            ignored.update(["eager_input_streaming"] if tool.pop("eager_input_streaming", None) else ())
        output, ceiling = (
            object_of(sent.get("output_config")),
            self.listing.row.get("bedrock_output_config_effort_ceiling"),
        )
        if ceiling in EFFORTS and output.get("effort") in EFFORTS[EFFORTS.index(ceiling) + 1 :]:
            output["effort"] = ceiling
            ignored.add("effort")
        if betas := hosted_claude.betas_for("bedrock", headers.get("anthropic-beta", ""), ignored):
            sent["anthropic_beta"] = betas
        others = {name: value for name, value in headers.items() if not name.startswith("anthropic-")}
        url = self.url("invoke-with-response-stream" if body.get("stream") else "invoke")
        return Outgoing("POST", url, others, {**sent, "anthropic_version": "bedrock-2023-05-31"})


class _Cohere(Bedrock):
    @property
    def texts_per_request(self) -> int:
        return 96

    def embedding_body(self, texts: list[str], dimensions: int | None = None) -> dict[str, Any]:
        sized = {"output_dimension": dimensions} if dimensions else {}
        return {"texts": texts, "input_type": "search_document", "embedding_types": ["float"], **sized}

    def _vectors_in(self, body: Any) -> list[Any]:
        return list(body["embeddings"]["float"])


class _NovaEmbeddings(Bedrock):
    def embedding_body(self, texts: list[str], dimensions: int | None = None) -> dict[str, Any]:
        parameters = {
            "embeddingPurpose": "GENERIC_INDEX",
            "text": {"truncationMode": "END", "value": texts[0]},
            **({"embeddingDimension": dimensions} if dimensions else {}),
        }
        return {"taskType": "SINGLE_EMBEDDING", "singleEmbeddingParams": parameters}

    def _vectors_in(self, body: Any) -> list[Any]:
        return [one["embedding"] for one in body["embeddings"]]
