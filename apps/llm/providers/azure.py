from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlencode

from apps.llm.auth.exchange import Issued, TokenEndpoint
from apps.llm.providers.openai import OpenAI

DEFAULT_API_VERSION = "2025-04-01-preview"
_FIRST_WITH_RESPONSES = "2025-03-01"
_SCOPE = "https://cognitiveservices.azure.com/.default"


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
    auth_fields = ("tenant_id", "client_id", "scope", "token_url")

    @classmethod
    def problems_with_auth(cls, auth: Mapping[str, Any]) -> dict[str, str]:
        lacking = [name for name in ("tenant_id", "client_id") if auth and name not in auth]
        return dict.fromkeys(lacking, "Signing in with Entra ID needs this.")

    @property
    def token_url(self) -> str:
        if not (auth := self.model.provider.auth):
            return ""
        return str(
            auth.get("token_url", f"https://login.microsoftonline.com/{auth['tenant_id']}/oauth2/v2.0/token")
        )

    async def issue_token(self, credential: Sequence[str], endpoint: TokenEndpoint) -> Issued:
        auth = self.model.provider.auth
        client = {"client_id": auth["client_id"], "client_secret": credential[0]}
        return await endpoint.grant(
            {"grant_type": "client_credentials", "scope": auth.get("scope", _SCOPE), **client}
        )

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
