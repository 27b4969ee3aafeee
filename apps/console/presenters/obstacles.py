"""Finds the settings that would block requests to a provider, an MCP server or a SIEM. It sends none."""

from collections.abc import Iterable, Iterator

from apps.console.presenters.remedies import Cause
from apps.core.errors import Code
from apps.core.http.hosts import join_host
from apps.egress.policy import EgressPolicy
from apps.egress.urls import destination_of
from apps.llm.models import Provider
from apps.notifications.models import Endpoint
from apps.secrets.models import Secret
from apps.tools.models import McpServer


def for_url(url: str, policy: EgressPolicy) -> Iterator[Cause]:
    destination = destination_of(url)
    if not (verdict := policy.judge_host(destination)).allows:
        yield {
            "code": Code.EGRESS_DENIED,
            "verdict": verdict,
            "host": str(destination),
            "port": destination.port,
        }


def obstacles_to(row: Provider | McpServer | Endpoint, policy: EgressPolicy) -> Iterator[Cause]:
    if isinstance(row, Provider):
        for url, secrets in row.destinations():
            yield from _obstacles_at(url, secrets, policy)
    elif isinstance(row, Endpoint):
        yield from _obstacles_at(row.url, Secret.objects.filter(name__in=row.secret_names), policy)
    elif row.url:
        yield from _obstacles_at(row.url, Secret.objects.filter(name__in=row.sent_secret_names), policy)


def _obstacles_at(url: str, secrets: Iterable[Secret], policy: EgressPolicy) -> Iterator[Cause]:
    yield from for_url(url, policy)
    to = destination_of(url)
    for secret in secrets:
        if secret.binding_for(to.host, to.port) is None:
            yield {
                "code": Code.SECRET_NOT_FOR_HOST,
                "secret_id": secret.id,
                "host": join_host(to.host, to.port),
            }
