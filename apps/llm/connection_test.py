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
from apps.egress.policy import load_policy
from apps.egress.replies import ReplyTooLarge, parsed
from apps.llm import failures
from apps.llm.auth import machine, tokens
from apps.llm.auth.headers import authenticated, with_owners
from apps.llm.models import Model, Provider
from apps.llm.providers.base import Outgoing, ProviderKind
from apps.llm.response_fields import objects_of, text_of
from apps.ports import Failure, probes
from apps.ports.probes import Finding, Reason
from apps.ports.targets import Token, TokenContext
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
    provider.require_its_own()
    if provider.kind_class.runs_in_process:
        raise SoitError(Code.CONFLICT, f"{provider.name} runs inside SOIT, so it has no connection to test.")
    secrets = {secret.id: secret for secret in Secret.objects.all()}
    try:
        if provider.uses_machine_identity:
            machine.require(actor.workspace.tenant.name, Model(provider=provider).upstream.models_urls())
        names = loop.run(
            _models_of(provider.loaded(), TokenContext(None, load_policy(actor.workspace), secrets))
        )
    except SoitError as error:
        finding = Finding.of(error)
    else:
        message = f"The connection works. It lists {len(names)} model{'s' if len(names) != 1 else ''}."
        finding = Finding(Reason.OK, message, names)
    return probes.recorded(actor, provider, "provider.tested", finding)


async def _models_of(provider: Provider, context: TokenContext) -> list[str]:
    kind = Model(provider=provider).upstream
    await kind.prepare()
    if (token := await tokens.token_for(kind, context)) is not None and token.error is not None:
        raise token.error
    names = [name for url in kind.models_urls() for name in await _listed_at(url, kind, context, token)]
    return sorted({clip(storable(name), 200) for name in names[:MAX_OFFERED]})


async def _listed_at(url: str, kind: ProviderKind, context: TokenContext, token: Token | None) -> list[str]:
    route, provider = await guard.check_url(url, context.egress), kind.model.provider
    released = await resolve_secrets(
        context.secrets, provider.secret_ids, route.destination.host, route.destination.port
    )
    try:
        request = Outgoing("GET", url, with_owners(provider, {}, released.values))
        headers = authenticated(kind, request, b"", released.values, token)
    except Failure as failure:
        raise probes.fault(Reason.SECRET_UNUSABLE, failure.error.message) from None
    scrubber = released.scrubber.also(token.hidden if token else ())
    try:
        async with (
            asyncio.timeout(probes.TIMEOUT_SECONDS),
            open_client(route, Progress(), fresh=True, scrubber=scrubber) as client,
            client.stream("GET", url, headers=headers) as response,
        ):
            body = await parsed(response)
    except (httpx.HTTPError, TimeoutError) as error:
        raise probes.unanswered(error, route) from None
    except (ReplyTooLarge, zlib.error):
        body = None
    if not response.is_success:
        status = failures.meaning_of(response.status_code, body)
        raise probes.turned_down(
            response.status_code,
            amounts_to=status,
            has_credential=bool(token or provider.secret_ids),
            about_the_url=_ABOUT_THE_URL,
        )
    # Google leaves out a list that is empty.
    if (names := [] if body == {} and kind.cloud else _names_in(body)) is None:
        raise probes.fault(Reason.WRONG_PROTOCOL, f"Its answer is not a list of models. {_ABOUT_THE_URL}")
    return names


def _names_in(body: Any) -> list[str] | None:
    match body:
        case {"data": list(models)} | {"models": list(models)} | list(models):
            names = (one.get("id") or one.get("name") for one in models if isinstance(one, dict))
            found = [name.removeprefix("models/") for name in names if isinstance(name, str)]
            return found if found or not models else None
        case {"inferenceProfileSummaries": list(models)} | {"modelSummaries": list(models)}:
            return [
                text_of(one.get("inferenceProfileId") or one.get("modelId")) for one in objects_of(models)
            ]
        case {"publisherModels": list(models)}:
            return [text_of(one.get("name")).rpartition("/")[2] for one in objects_of(models)]
        case {"object": "list", "data": None}:
            # Ollama, before a model has been pulled.
            return []
    return None
