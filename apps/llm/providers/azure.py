from urllib.parse import quote, urlencode

from apps.llm.providers.openai import OpenAI

DEFAULT_API_VERSION = "2025-04-01-preview"
_FIRST_WITH_RESPONSES = "2025-03-01"


class Azure(OpenAI):
    """Azure OpenAI, where a model's name is its deployment's.

    A base URL that ends in /openai/v1 picks the unversioned API.
    """

    name = "azure"
    label = "Azure OpenAI"
    position = 5
    maker = "azure"
    trace_name = "azure.ai.openai"
    default_url = ""
    model_kinds = ("chat", "embedding", "image")
    takes_api_version = True

    def url(self, route: str = "") -> str:
        root = self.base.path.rstrip("/")
        if root.endswith("/v1"):
            return super().url(route)
        route, root = route or self.usual_route, f"{root.removesuffix('/openai')}/openai"
        version = self.model.provider.api_version or DEFAULT_API_VERSION
        if route.startswith("responses"):
            version = DEFAULT_API_VERSION if version < _FIRST_WITH_RESPONSES else version
        elif route != "models":
            root += f"/deployments/{quote(self.model.model, safe='')}"
        query = "" if "api-version=" in self.base.query else urlencode({"api-version": version})
        return self._url(f"{root}/{route}", query)

    def headers(self, key: str | None) -> dict[str, str]:
        return {"api-key": key} if key else {}
