"""The headers of a request to a provider: its owner's own, and those that say who is calling.

Both functions take the provider's secrets by id, and raise `Failure` if a header cannot carry one.
"""

from collections.abc import Mapping

from apps.llm.models import Provider
from apps.llm.providers import ProviderKind
from apps.llm.providers.base import Outgoing
from apps.ports.targets import Token, fit_for_a_header


def with_owners(provider: Provider, given: Mapping[str, str], secrets: Mapping[str, str]) -> dict[str, str]:
    headers = dict(given)
    for name, value in provider.headers.items():
        if isinstance(value, dict):
            secret_id = provider.header_secrets[value["secret_id"]].id
            value = value.get("prefix", "") + fit_for_a_header(secrets[secret_id], secret_id)
        replaced = [headers.pop(other) for other in list(headers) if other.lower() == name.lower()]
        if name.lower() == "anthropic-beta":
            name, value = name.lower(), ",".join([value, *replaced])
        headers[name] = value
    return headers


def authenticated(
    kind: ProviderKind, request: Outgoing, data: bytes, secrets: Mapping[str, str], token: Token | None
) -> dict[str, str]:
    if token is not None:
        return kind.with_token(request, data, token.value)
    secret_id = kind.model.provider.credential_id
    return kind.with_key(
        request, data, fit_for_a_header(secrets[secret_id], secret_id) if secret_id else None
    )
