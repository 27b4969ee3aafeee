"""Tests a provider by asking for its list of models, which costs nothing."""

import asyncio
import zlib
from typing import Any

import httpx

from apps.core import loop
from apps.core.data.text import clip, storable
from apps.core.errors import Code, SoitError
from apps.egress import guard
from apps.egress.client import Progress, open_client
from apps.egress.policy import EgressPolicy, load_policy
from apps.egress.replies import ReplyTooLarge, parsed
from apps.llm import failures
from apps.llm.models import Model, Provider
from apps.ports import probes
from apps.ports.probes import Finding, Reason
from apps.secrets.models import Secret
from apps.secrets.resolver import resolve_secrets
from apps.tenancy.actors import Actor
from apps.tenancy.roles import Action

MAX_OFFERED = 1000

_ABOUT_THE_URL = (
    "Check its kind, and its base URL: that is what comes before /models or /chat/completions, and often "
    "ends in /v1. A server that has no list of models cannot be tested, and may still work."
)


def probe(actor: Actor, provider: Provider) -> Finding:
    """Tests the provider's connection and records the finding. Call it outside any transaction."""
    actor.require(Action.GOVERN)
    if provider.kind_class.runs_in_process:
        raise SoitError(Code.CONFLICT, f"{provider.name} runs inside SOIT, so it has no connection to test.")
    secrets = {secret.id: secret for secret in Secret.objects.all()}
    try:
        names = loop.run(_models_of(provider, load_policy(actor.workspace), secrets))
    except SoitError as error:
        finding = Finding.of(error)
    else:
        message = f"The connection works. It lists {len(names)} model{'s' if len(names) != 1 else ''}."
        finding = Finding(Reason.OK, message, names)
    return probes.recorded(actor, provider, "provider.tested", finding)


async def _models_of(provider: Provider, egress: EgressPolicy, secrets: dict[str, Secret]) -> list[str]:
    kind, credential = Model(provider=provider).upstream, provider.credential_id
    route = await guard.check_url(url := kind.models_url(), egress)
    released = await resolve_secrets(
        secrets, filter(None, [credential]), route.destination.host, route.destination.port
    )
    key = released.values[credential] if credential else None
    if key and not (key.isascii() and key.isprintable()):
        message = "The secret has a line break or a character that a header cannot carry. Enter it again."
        raise probes.fault(Reason.SECRET_UNUSABLE, message)
    try:
        async with (
            asyncio.timeout(probes.TIMEOUT_SECONDS),
            open_client(route, Progress(), fresh=True, scrubber=released.scrubber) as client,
            client.stream("GET", url, headers=kind.headers(key)) as response,
        ):
            body = await parsed(response)
    except (httpx.HTTPError, TimeoutError) as error:
        raise probes.unanswered(error, route) from None
    except (ReplyTooLarge, zlib.error):
        body = None
    if not response.is_success:
        status = failures.meaning_of(response.status_code, body)
        raise probes.turned_down(
            response.status_code, amounts_to=status, has_credential=bool(key), about_the_url=_ABOUT_THE_URL
        )
    if (names := _names_in(body)) is None:
        raise probes.fault(Reason.WRONG_PROTOCOL, f"Its answer is not a list of models. {_ABOUT_THE_URL}")
    return sorted({clip(storable(name), 200) for name in names[:MAX_OFFERED]})


def _names_in(body: Any) -> list[str] | None:
    match body:
        case {"data": list(models)} | {"models": list(models)} | list(models):
            names = (one.get("id") or one.get("name") for one in models if isinstance(one, dict))
            found = [name.removeprefix("models/") for name in names if isinstance(name, str)]
            return found if found or not models else None
        case {"object": "list", "data": None}:
            # Ollama, before a model has been pulled.
            return []
    return None
