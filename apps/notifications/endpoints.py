"""What webhooks and SIEM streams share: a URL that egress checks, and a Standard Webhooks signature."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from apps.core.crypto import signatures
from apps.egress import guard
from apps.egress.policy import EgressPolicy
from apps.egress.urls import UrlField
from apps.notifications.models import Endpoint
from apps.outbox.consumers import DeliveryFailed
from apps.secrets.models import Secret
from apps.secrets.references import SecretName
from apps.secrets.resolver import resolve_secrets
from apps.tenancy.definitions import NamedDefinition


class EndpointSerializer(NamedDefinition):
    url = UrlField()
    path_secret_id = SecretName(
        default=None,
        allow_null=True,
        help_text="For a URL that is itself a credential: the rest of its path.",
    )


@dataclass(frozen=True)
class Request:
    route: guard.Route
    url: str = field(repr=False)
    #: The headers that sign the body. Empty without a signing secret.
    signature: dict[str, str]
    #: By name.
    secret_values: Mapping[str, str] = field(repr=False)


def secrets_of(endpoint: Endpoint) -> dict[str, Secret]:
    return {secret.name: secret for secret in Secret.objects.filter(name__in=endpoint.secret_names)}


async def request_to(
    endpoint: Endpoint, body: bytes, *, message_id: str, egress: EgressPolicy, secrets: Mapping[str, Secret]
) -> Request:
    """Raises `SoitError` if egress, or a secret's list of hosts, forbids it."""
    route = await guard.check_url(endpoint.url, egress)
    to, names = route.destination, endpoint.secret_names
    by_id = (await resolve_secrets(secrets, names, to.host, to.port)).values
    values, url, signature = {name: by_id[secrets[name].id] for name in names}, urlsplit(endpoint.url), {}
    if endpoint.path_secret_id:
        url = url._replace(path=f"{url.path.rstrip('/')}/{quote(values[endpoint.path_secret_id].strip('/'))}")
    if endpoint.signing_secret_id:
        signature = signed_headers(values[endpoint.signing_secret_id], message_id, int(time.time()), body)
    return Request(route, url.geturl(), signature, values)


def signed_headers(secret: str, event_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    try:
        signature = signatures.sign(secret, event_id, str(timestamp), body)
    except ValueError:
        raise DeliveryFailed(signatures.NOT_BASE64) from None
    return dict(zip(signatures.HEADERS, (event_id, str(timestamp), signature), strict=True))
