"""The base class of provider kinds. Its defaults describe an OpenAI-compatible server."""

from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple
from urllib.parse import urlsplit

from django.utils.functional import cached_property

from apps.llm import model_table
from apps.llm.auth.exchange import Issued, TokenEndpoint
from apps.llm.model_table import Listing
from apps.llm.pricing import Price
from apps.llm.upstream.base import Api
from apps.llm.upstream.chat import ChatApi
from apps.llm.upstream.responses import ResponsesApi

if TYPE_CHECKING:
    from apps.llm.models import Model

#: Provider kinds by name. Defining a subclass registers it.
KINDS: dict[str, type["ProviderKind"]] = {}

_ROUTES = {"embedding": "embeddings", "rerank": "rerank", "image": "images/generations"}
#: Makers with no provider kind. Compatible servers serve Cohere's reranking models under its names.
_OTHER_MAKERS = ("cohere",)


class Outgoing(NamedTuple):
    """A request to a provider, before it says who is calling."""

    method: str
    url: str
    headers: Mapping[str, str]
    body: Any = None


class ProviderKind:
    """A kind of provider. Class attributes describe the kind, and an instance is bound to one model."""

    #: The kind's name in manifests and the database.
    name: ClassVar[str]
    label: ClassVar[str]
    position: ClassVar[int] = 50
    #: Its name in the model table, if it makes or resells models.
    maker: ClassVar[str | None] = None
    #: Its name in OpenTelemetry's conventions, if that differs from `name`.
    trace_name: ClassVar[str] = ""
    default_url: ClassVar[str] = ""
    model_kinds: ClassVar[Collection[str]] = ("chat", "embedding", "rerank", "image")
    needs_credential: ClassVar[bool] = True
    is_free: ClassVar[bool] = False
    runs_in_process: ClassVar[bool] = False
    takes_api_version: ClassVar[bool] = False
    #: Which of `region` and `project` a provider of this kind must give.
    settings: ClassVar[Collection[str]] = ()
    #: The fields that its `auth` may have.
    auth_fields: ClassVar[Collection[str]] = ()
    #: Its key in `auth.machine.SOURCES`, if it can use the machine's own identity.
    cloud: ClassVar[str] = ""

    #: The API in which its chat models are asked, unless one needs the Responses API.
    api: ClassVar[type[Api]] = ChatApi
    #: Whether it has the Responses API, unless its owner says otherwise. None if it cannot have one.
    usually_has_responses_api: ClassVar[bool | None] = False
    #: The provider enforces a JSON Schema on an answer. If not, it only promises JSON.
    takes_schema: ClassVar[bool] = True
    #: It enforces one only with `strict`, as OpenAI does, and the model can still call tools.
    has_strict_schemas: ClassVar[bool] = False
    #: It counts a request's tokens, if that is in its own protocol.
    counts_tokens: ClassVar[bool] = True
    takes_documents: ClassVar[bool] = True
    #: The most tokens in one image. This is gpt-4o-mini's: 2,833, and 5,667 for each of 8 tiles.
    most_image_tokens: ClassVar[int] = 48_169
    #: It takes a system message after the conversation has begun.
    takes_late_system: ClassVar[bool] = False
    #: It takes an earlier answer's reasoning back as text, in a chat completion.
    takes_plain_reasoning: ClassVar[bool] = True
    #: The provider serves open models as they are, so reasoning may come with only a closing </think>.
    may_omit_think_opening: ClassVar[bool] = False
    #: The optional fields of a chat request that mean something to it, such as `inference_geo`.
    optional_fields: ClassVar[Collection[str]] = ()

    #: It takes OpenAI's request for embeddings as it is.
    takes_openai_embeddings: ClassVar[bool] = True
    max_embedding_inputs: ClassVar[int] = 2048
    #: How many texts a knowledge base sends it at once.
    embedding_batch_size: ClassVar[int] = 32

    def __init_subclass__(cls) -> None:
        # A class with no name of its own serves some of its parent's models.
        if "name" in vars(cls):
            KINDS[cls.name] = cls

    @classmethod
    def for_model(cls, model: "Model") -> "ProviderKind":
        return cls(model)

    @classmethod
    def default_url_in(cls, region: str | None) -> str:
        return cls.default_url

    @classmethod
    def problems_with_auth(cls, auth: Mapping[str, Any]) -> dict[str, str]:
        """By field, what is wrong with an `auth` that has only `auth_fields`."""
        return {}

    def __init__(self, model: "Model") -> None:
        self.model = model
        self.base = urlsplit(model.provider.base_url)

    def url(self, route: str = "") -> str:
        """The URL of a route such as `responses`, or else of the usual route for the model's kind."""
        return self._url(f"{self.base.path.rstrip('/')}/{route or self.usual_route}")

    @property
    def usual_route(self) -> str:
        return _ROUTES.get(self.model.kind, self.api.route)

    def models_urls(self) -> list[str]:
        """Where it lists its models."""
        return [self.url("models")]

    def request_for(self, route: str, body: Any, headers: Mapping[str, str], ignored: set[str]) -> Outgoing:
        """Addresses a body that is in its API's usual form, and adds what that leaves out to `ignored`."""
        return Outgoing("POST", self.url(route), headers, body)

    async def prepare(self) -> None:
        """Slow set-up that the first request needs."""
        return

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def with_key(self, request: Outgoing, data: bytes, key: str | None) -> dict[str, str]:
        """All of the request's headers, where the credential is used as it is. `data` is its body."""
        given = set(map(str.lower, request.headers))
        return {
            **{name: one for name, one in self.headers(key).items() if name.lower() not in given},
            **request.headers,
        }

    def with_token(self, request: Outgoing, data: bytes, token: str) -> dict[str, str]:
        return {**request.headers, "Authorization": f"Bearer {token}"}

    @property
    def token_url(self) -> str:
        """Where its credential is exchanged for a token, or "" if it is not."""
        return ""

    async def issue_token(self, credential: Sequence[str], endpoint: TokenEndpoint) -> Issued:
        """`credential` is the secret's value alone, or else the parts of the machine's identity."""
        raise NotImplementedError

    def retry_after_in(self, error: Mapping[str, Any]) -> float | None:
        """The retry delay in seconds, for a provider that gives it in an error's body and not a header."""
        return None

    @cached_property
    def listing(self) -> Listing:
        # A cloud prices its own name for a model, where a pool's `base_model` may be the maker's.
        if self.cloud and (own := self._listing_of(self.model.model)).row:
            return own
        return self._listing_of(self.model.base_model or self.model.model)

    @cached_property
    def original_name(self) -> str:
        """The maker's name for the model, which is the same wherever it is hosted."""
        return self.model.base_model or self.model.model

    @property
    def context_tokens(self) -> int | None:
        return self.model.context_tokens or self.listing.context_tokens

    @cached_property
    def price(self) -> Price | None:
        """The price that the owner set for the model, or else the default price. None if unknown."""
        free = {"input": "0", "output": "0", "source": self.name} if self.is_free else None
        own = free if self.model.price is None else self.model.price
        price = Price(own, self.listing.row, self.uplift(), self._price_of_other_model)
        return price if price.is_known else None

    def uplift(self) -> Decimal:
        """The multiplier on list prices at the provider's base URL."""
        return Decimal(1)

    @property
    def has_responses_api(self) -> bool:
        stated = self.model.provider.responses_api
        return bool(self.usually_has_responses_api if stated is None else stated)

    def api_for(self, request: Mapping[str, Any]) -> type[Api]:
        """Picks the API for a chat-format request.

        Newer models combine reasoning with tools only on the Responses API.
        """
        if not self.has_responses_api:
            return self.api
        effort = request.get("reasoning_effort")
        effort = self.listing.nearest_effort(effort) if isinstance(effort, str) else None
        reasons_with_tools = request.get("tools") and self.listing.reasons_at(effort)
        needs_it = reasons_with_tools or effort == "max" or not self.listing.has_chat_route
        return ResponsesApi if needs_it else self.api

    def limit_fields(self) -> tuple[str, ...]:
        """The names under which a chat completion takes its output limit."""
        return ("max_tokens",)

    def refused_settings(self, effort: str | None) -> set[str]:
        """The fields of a request that this model would answer with an error, at this reasoning effort."""
        return (
            {"temperature", "top_p", "top_k"} if self.listing.supports("sampling_params") is False else set()
        )

    def takes_cache_markers(self) -> bool:
        """Whether the provider caches only the prompts that `cache_control` marks."""
        return False

    def complete_message(self, message: dict[str, Any]) -> None:
        """Adds any fields that the provider requires on an earlier answer in a chat-completions request."""

    @property
    def texts_per_request(self) -> int:
        """If an attempt has more texts to embed than this, it makes several requests."""
        return self.max_embedding_inputs

    def embedding_body(self, texts: list[str], dimensions: int | None = None) -> dict[str, Any]:
        sized = {"dimensions": dimensions} if dimensions else {}
        return {"model": self.model.model, "input": texts, "encoding_format": "float", **sized}

    def read_embeddings(self, body: Any, headers: Mapping[str, str]) -> tuple[list[Any], Any]:
        """The vectors in the order of their texts, and the usage."""
        items = sorted(body["data"], key=lambda item: item.get("index", 0))
        return [item["embedding"] for item in items], body.get("usage")

    def _listing_of(self, name: str) -> Listing:
        makers = frozenset([*(kind.maker for kind in KINDS.values() if kind.maker), *_OTHER_MAKERS])
        name, sellers = name.removeprefix("models/"), frozenset([self.maker]) if self.maker else makers
        keys = (f"{self.maker}/{name}", name)
        return model_table.find(name, self.model.kind, keys=keys, sellers=sellers, makers=makers)

    def _price_of_other_model(self, name: str) -> Price | None:
        if name in (self.model.model, self.model.base_model):
            return self.price
        price = Price(None, self._listing_of(name).row, self.uplift())
        return price if price.is_known else None

    def _url(self, path: str, query: str = "") -> str:
        return self.base._replace(path=path, query="&".join(filter(None, [self.base.query, query]))).geturl()
