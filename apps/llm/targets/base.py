"""What the targets of all kinds of model share."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import httpx
from django.utils import timezone

from apps.core.data.json_writer import is_one_part
from apps.core.data.text import well_formed_json
from apps.core.errors import Code, Invalid, SoitError
from apps.core.loop import offload_unless
from apps.egress.replies import on_data, parsed
from apps.ledger.charges import Charge
from apps.ledger.models import Effect, Run
from apps.ledger.outcomes import AttemptResult
from apps.llm import failures, names
from apps.llm.auth import tokens
from apps.llm.auth.exchange import NoToken
from apps.llm.auth.headers import authenticated, with_owners
from apps.llm.definitions import MODELS
from apps.llm.models import Model
from apps.llm.pricing import BYTES_PER_TOKEN, Price, Usage, charge_for, estimate_tokens, max_charge_for
from apps.llm.protocols import MARK
from apps.llm.provider_definitions import PROVIDERS
from apps.llm.providers import ProviderKind
from apps.llm.response_fields import object_of, text_of
from apps.policy.deployments import Deployment
from apps.ports import Attempt, Call, Failure, Reply, Target
from apps.ports.targets import Token, TokenContext

#: The longest that an answer may take, even if data keeps arriving.
LONGEST_SECONDS = 3600
#: The pause before the first retry. A provider's overload usually lasts some seconds.
FIRST_PAUSE_SECONDS = 3
# Where OpenTelemetry's conventions have other names than ours.
_OPERATIONS = {"embedding": "embeddings", "image": "generate_content"}


@dataclass(frozen=True)
class ModelTarget(Target):
    provider: ProviderKind
    is_bounded: bool = False
    #: All of the model's deployments, of which `provider` is one.
    pool: Sequence[ProviderKind] = field(default=(), kw_only=True, repr=False)

    #: The argument that marks a request as one for this kind of model.
    takes: ClassVar[str]
    effect = Effect.READ.value
    error_code = Code.PROVIDER_ERROR

    @property
    def model(self) -> Model:
        return self.provider.model

    @property
    def price(self) -> Price | None:
        return self.provider.price

    @property
    def longest_seconds(self) -> float:
        return max(LONGEST_SECONDS, self.timeout_seconds)

    @property
    def first_pause_seconds(self) -> float:
        return FIRST_PAUSE_SECONDS

    @property
    def timeout_seconds(self) -> float:
        return self.model.timeout_seconds

    @property
    def max_attempts(self) -> int:
        return self.model.max_attempts

    @property
    def secret_ids(self) -> Sequence[str]:
        return self.model.provider.secret_ids

    @property
    def definition(self) -> dict[str, Any]:
        """The same for all of a pool's deployments, so that an approved call can move among them."""
        whole = self.model.whole or self.model
        first, *others = (PROVIDERS.describe(one.provider) for one in whole.deployed)
        return {
            **MODELS.describe(whole),
            "provider": first,
            **({"other_providers": others} if others else {}),
        }

    @property
    def deployment(self) -> Deployment | None:
        return self.model.as_deployment if self.model.whole else None

    def deployments_for(self, call: Call) -> Sequence[Deployment]:
        deployments = [one.model.as_deployment for one in self.pool]
        if not self.model.passes_names_through:
            return deployments
        if not (matched := text_of(object_of(call.arguments.get(MARK)).get(names.MATCHED))):
            message = (
                f"{self.model.name} passes on the name that a client of /v1 sends, so it cannot be used here."
            )
            raise Invalid({"model": message})
        return [one.model.named(matched).as_deployment._replace(matched=matched) for one in self.pool]

    def at(self, deployment: Deployment) -> "ModelTarget":
        provider = self.pool[deployment.place]
        provider = provider.model.named(deployment.matched).upstream if deployment.matched else provider
        return self if provider is self.provider else replace(self, provider=provider)

    @property
    def traits(self) -> dict[str, str]:
        return {
            "gen_ai.operation.name": _OPERATIONS.get(self.model.kind, self.model.kind),
            "gen_ai.provider.name": self.provider.trace_name or self.provider.name,
            "gen_ai.request.model": self.model.model,
        }

    def bounded(self) -> Self:
        return replace(self, is_bounded=True)

    def require_usable(self, run: Run) -> None:
        if self.model.is_withdrawn:
            what = f"the model {self.model}" if self.model.offer else f"the provider {self.model.provider}"
            message = f"The tenant no longer offers {what} to this workspace. Its admins can offer it again."
            raise SoitError(Code.FORBIDDEN, message)
        if (provider := self.model.provider).lacks_credential:
            raise SoitError(
                Code.FORBIDDEN,
                f"The provider {provider.name} has no credential, which production refuses. Under Admin > "
                "Providers, an owner can give it one, or mark it as needing none.",
            )

    async def token_from(self, around: TokenContext) -> Token | None:
        return await tokens.token_for(self.provider, around)

    async def prepare(self) -> None:
        await self.provider.prepare()

    def check(self, arguments: Any) -> None:
        if not arguments.get(self.takes):
            raise Invalid(
                {"model": f"{self.model.name} is of kind {self.model.kind}, and cannot take this request."}
            )

    def url_for(self, arguments: Any) -> str | None:
        return self.provider.url()

    def worst_case(self, arguments: Any) -> Charge:
        return self._at_most(Usage(estimate_tokens(arguments)))

    def _at_most(self, guess: Usage) -> Charge:
        """The worst-case charge for `guess`. Under a budget, each byte of input counts as a token."""
        if not self.is_bounded:
            return charge_for(guess, self.price)
        return max_charge_for(replace(guess, input_tokens=guess.input_tokens * BYTES_PER_TOKEN), self.price)

    @asynccontextmanager
    async def _post(
        self, attempt: Attempt, body: Any, route: str = "", more_headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[httpx.Response]:
        if (token := attempt.token) is not None and isinstance(token.error, NoToken):
            ending = AttemptResult.UNSENT if token.error.may_pass else AttemptResult.REJECTED
            raise Failure(ending, SoitError(token.error.code, token.error.message))

        def write() -> tuple[str, dict[str, str], bytes]:
            given = {"Content-Type": "application/json", **(more_headers or {})}
            given = with_owners(self.model.provider, given, attempt.secrets)
            request = self.provider.request_for(route, body, given, ignored)
            data = well_formed_json(request.body)
            return request.url, authenticated(self.provider, request, data, attempt.secrets, token), data

        ignored: set[str] = set()
        url, headers, data = await offload_unless(self._is_quick_to_write(body), write)
        if ignored:
            attempt.report_ignored(ignored)
        async with attempt.client.stream("POST", url, content=data, headers=headers) as response:
            attempt.activity.note_data()
            on_data(response, attempt.activity.note_data)
            if not response.is_success:
                failure = failures.turned_down(self.model, response, await parsed(response))
                if token and response.status_code in (401, 403) and await token.turned_down(response) is None:
                    failure.ending, failure.retry_after = AttemptResult.DECLINED, 0
                raise failure
            yield response

    def _is_quick_to_write(self, body: Any) -> bool:
        return is_one_part(body)

    def _reply(self, result: Any, usage: Usage | None, guess: Usage) -> Reply:
        charge = charge_for(usage or guess, self.price, estimated=usage is None, at=timezone.now())
        return Reply(result, charge, has_own_keys=True)
