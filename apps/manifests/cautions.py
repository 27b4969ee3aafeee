"""What is valid in a definition, and still will not work as it stands."""

from collections.abc import Iterator

from apps.egress.policy import EgressPolicy
from apps.egress.urls import destination_of
from apps.egress.verdicts import EgressDenied
from apps.llm.list_prices import price_of
from apps.llm.models import Model, Provider
from apps.secrets.models import Secret
from apps.tenancy.models import Named
from apps.tools.models import Tool


def cautions(row: Named, policy: EgressPolicy) -> Iterator[str]:
    if isinstance(row, Model) and price_of(row) is None:
        yield f"The model {row.name} has no price and no default is known, so its cost will show as unknown."
    elif isinstance(row, Provider):
        yield from _about_destination(row.base_url, [row.credential] if row.credential else [], policy)
    elif isinstance(row, Tool) and row.http:
        yield from _about_destination(
            row.http["url"], list(Secret.objects.filter(name__in=row.secret_names)), policy
        )


def _about_destination(url: str, secrets: list[Secret], policy: EgressPolicy) -> Iterator[str]:
    destination = destination_of(url)
    if not (verdict := policy.judge_host(destination)).allows:
        yield EgressDenied(verdict, str(destination)).message
    for secret in secrets:
        if secret.binding_for(destination.host, destination.port) is None:
            yield (
                f"The secret {secret.name!r} is not bound to {destination}. "
                "An owner can add it under Admin > Secrets."
            )
