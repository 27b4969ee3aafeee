from apps.llm.providers.base import ProviderKind
from apps.llm.upstream.messages import MessagesApi

API_VERSION = "2023-06-01"


class Anthropic(ProviderKind):
    name = "anthropic"
    label = "Anthropic"
    position = 3
    maker = "anthropic"
    default_url = "https://api.anthropic.com"
    model_kinds = ("chat",)

    api = MessagesApi
    usually_has_responses_api = None
    # A larger image is scaled down to 4,784 tokens. Its block takes a few more.
    most_image_tokens = 4_800
    optional_fields = ("inference_geo",)

    def url(self, route: str = "") -> str:
        return self._url(f"{self._root}/{route or self.usual_route}")

    def models_urls(self) -> list[str]:
        return [self._url(f"{self._root}/models", "limit=1000")]

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": API_VERSION, **({"x-api-key": key} if key else {})}

    def takes_cache_markers(self) -> bool:
        return True

    @property
    def _root(self) -> str:
        return f"{self.base.path.rstrip('/').removesuffix('/v1')}/v1"
