"""Builds the provider that a deployment calls."""

import re
from urllib.parse import urlsplit

from soit_site.litellm_import import addresses, clouds, headers
from soit_site.litellm_import.parameters import Parameters
from soit_site.litellm_import.provider import Provider
from soit_site.litellm_import.secrets import secret_in, secret_named
from soit_site.litellm_import.tree import Setting, first_of
from soit_site.litellm_import.values import Missing, Values
from soit_site.litellm_import.vendors import VENDORS

_CLOUDS = {"azure": clouds.azure, "bedrock": clouds.bedrock, "vertex_ai": clouds.vertex}
#: What people write for a server that takes no key, because LiteLLM asks for one.
_NO_KEY = re.compile(r"none|empty|dummy|(not|no)[-_ ](needed|required|key)|.{0,3}", re.IGNORECASE)
#: These kinds send their key in a header other than Authorization.
_OWN_KEY_HEADER = ("anthropic", "azure", "gemini")


def read(values: Values, parameters: Parameters, *, prefix: str, model: str) -> Provider:
    if prefix in _CLOUDS:
        provider = _CLOUDS[prefix](values, parameters)
    else:
        provider = _located(values, parameters, prefix=prefix, model=model)
    sources = [parameters["extra_headers"], parameters["headers"]]
    provider.headers = headers.read(values, sources, parameters["organization"])
    authorization = next((name for name in provider.headers if name.lower() == "authorization"), None)
    if prefix not in _CLOUDS:
        _find_key(values, parameters, provider, has_authorization=bool(authorization))
    if authorization and provider.credential and (provider.auth or provider.kind not in _OWN_KEY_HEADER):
        del provider.headers[authorization]
        for source in sources:
            source[authorization].refuse("The provider's credential already sets this header.")
    given = (*provider.fields.values(), *provider.auth.values())
    provider.missing = [one.problem.partition(": ")[2] for one in given if isinstance(one, Missing)]
    return provider


def _located(values: Values, parameters: Parameters, *, prefix: str, model: str) -> Provider:
    vendor = VENDORS[prefix]
    base = values.or_variable(
        first_of(parameters["api_base"], parameters["base_url"]), f"{prefix.upper()}_API_BASE"
    )
    kind, url = vendor.kind, vendor.url
    if base or not url:
        address = addresses.read(values, base)
        url = address.url
        if address.api_version:
            base.note("Its api-version is not carried.")
        if not isinstance(url, Missing):
            kind, url = _adapted(prefix, url, model)
        elif kind == "openai":
            kind = "openai_compatible"
    is_default = url == vendor.url and kind not in ("openai_compatible", "qwen")
    return Provider(prefix, kind, url, {} if is_default else {"base_url": url})


def _adapted(prefix: str, url: str, model: str) -> tuple[str, str]:
    """The provider's kind and base URL, where LiteLLM reads an `api_base` in its own way."""
    parts = urlsplit(url)
    host, origin = parts.hostname or "", f"{parts.scheme}://{parts.netloc}"
    if prefix == "openai" and not f".{host}".endswith(".api.openai.com"):
        return "openai_compatible", url
    if prefix in ("ollama", "huggingface") and not url.endswith("/v1"):
        return VENDORS[prefix].kind, f"{re.sub('/api(/chat|/generate)?$', '', url)}/v1"
    if prefix == "azure_ai" and "claude" in model:
        return "anthropic", f"{origin}/anthropic"
    if prefix == "azure_ai" and host.endswith((".services.ai.azure.com", ".openai.azure.com")):
        return "azure", f"{origin}/openai/v1"
    return VENDORS[prefix].kind, url


def _find_key(values: Values, parameters: Parameters, provider: Provider, *, has_authorization: bool) -> None:
    key, vendor = parameters["api_key"], VENDORS[provider.prefix]
    if has_authorization and provider.kind not in _OWN_KEY_HEADER:
        key.excuse = "The Authorization header overrides it."
    elif key and provider.url != vendor.url and _is_stand_in(key):
        key.carry()
    elif key:
        provider.credential = secret_in(values, key)
    elif vendor.key_variable and not addresses.is_private(provider.url):
        provider.credential = secret_named(values, vendor.key_variable)
    elif values.is_set(variable := f"{provider.prefix.upper()}_API_KEY") and not vendor.key_variable:
        provider.credential = secret_named(values, variable)


def _is_stand_in(key: Setting) -> bool:
    return _NO_KEY.fullmatch(str(key.value)) is not None
