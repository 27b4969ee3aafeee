"""Keeps each provider's token in this process's memory. Calls that need a new one share a request."""

import asyncio
import time
from dataclasses import dataclass, field
from http import HTTPStatus

import httpx

from apps.core.errors import Code, SoitError
from apps.core.loop import in_database
from apps.egress import guard
from apps.egress.verdicts import EgressDenied, Verdict
from apps.llm.auth import machine
from apps.llm.auth.exchange import Issued, NoToken, TokenEndpoint
from apps.llm.models import Provider
from apps.llm.providers import ProviderKind
from apps.ports.targets import Token, TokenContext
from apps.secrets.resolver import resolve_secrets

#: A token is renewed this long before it expires, or a tenth of its life if that is less.
MARGIN_SECONDS = 300


@dataclass
class _Kept:
    #: Each revision of a workspace has a row object of its own, so no token outlasts a change of settings.
    provider: Provider
    request: asyncio.Task[tuple[Issued, list[dict[str, str]]]]
    asked_at: float = field(default_factory=time.monotonic)

    @property
    def is_usable(self) -> bool:
        if not self.request.done():
            return True
        if self.request.cancelled() or self.request.exception():
            return False
        seconds = self.request.result()[0].seconds
        return time.monotonic() < self.asked_at + seconds - min(MARGIN_SECONDS, seconds / 10)


#: By the provider's id. Used on the event loop only.
_kept: dict[str, _Kept] = {}


async def token_for(kind: ProviderKind, context: TokenContext) -> Token | None:
    """None for a provider that needs none. If the issuer fails, the token has the error."""
    provider = kind.model.provider
    if not (kind.token_url or provider.uses_machine_identity):
        return None
    kept = _kept.get(provider.id)
    if kept is None or kept.provider is not provider or not kept.is_usable:
        kept = _kept[provider.id] = _Kept(provider, asyncio.create_task(_issue(kind, context)))
    is_new = not kept.request.done()

    async def turned_down(response: httpx.Response) -> SoitError | None:
        if _kept.get(provider.id) is kept:
            del _kept[provider.id]
        # AWS answers 403 to keys that have expired.
        may_be_stale = response.status_code == HTTPStatus.UNAUTHORIZED or "Expired" in response.headers.get(
            "X-Amzn-ErrorType", ""
        )
        return None if may_be_stale and not is_new else SoitError(Code.FORBIDDEN, "")

    facts = {"flow": "machine_identity" if provider.uses_machine_identity else kind.name}
    try:
        issued, records = await asyncio.shield(kept.request)
    except NoToken as error:
        return Token("", [], facts, [], turned_down, error=error)
    return Token(" ".join(issued.parts), issued.parts, facts, records, turned_down)


async def _issue(kind: ProviderKind, context: TokenContext) -> tuple[Issued, list[dict[str, str]]]:
    provider, own = kind.model.provider, None
    if provider.uses_machine_identity:
        tenant = await in_database(lambda: provider.workspace.tenant.name)
        machine.require(tenant, provider.urls)
        own = await machine.identity_at(kind.cloud)
        if not kind.token_url:
            return own, []
    try:
        route = await guard.check_url(kind.token_url, context.egress)
    except EgressDenied as error:
        if error.verdict is not Verdict.UNRESOLVED:
            raise
        raise NoToken(f"No token could be had. {error.message}", may_pass=True) from None
    ids, to = [provider.credential_id] if provider.credential_id else [], route.destination
    secrets = await resolve_secrets(context.secrets, ids, to.host, to.port)
    credential = own.parts if own else list(secrets.values.values())
    endpoint = TokenEndpoint(kind.token_url, route, secrets.scrubber.also(credential))
    return await kind.issue_token(credential, endpoint), secrets.records
