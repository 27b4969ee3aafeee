"""A model as `ports` calls it."""

import asyncio
import copy
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import httpx

from apps.core.errors import Code, Invalid, not_found
from apps.core.text import map_text, well_formed
from apps.egress.replies import parsed
from apps.ledger.charges import Charge
from apps.ledger.models import Effect
from apps.ledger.outcomes import Ending
from apps.llm import argument_names, failures, translator, vectors
from apps.llm.answers import read_answer
from apps.llm.definitions import MODELS, PROVIDERS
from apps.llm.dialects import dialect_of
from apps.llm.list_prices import price_of
from apps.llm.models import Model
from apps.llm.pricing import (
    ASSUMED_OUTPUT_TOKENS,
    BYTES_PER_TOKEN,
    Price,
    Usage,
    charge_for,
    count,
    estimate_tokens,
    most_for,
)
from apps.llm.tool_schemas import portable
from apps.ports import Attempt, Reply, Target
from apps.tenancy.models import Workspace
from apps.tenancy.snapshots import per_revision

#: For a model that does not have the level that was asked for.
_NEAREST_EFFORT = {"xhigh": "high", "none": "minimal", "minimal": "low"}


@dataclass(frozen=True)
class ModelTarget(Target):
    model: Model
    price: Price | None
    is_bounded: bool = False

    #: The argument that marks a request as one for this kind of model.
    takes: ClassVar[str]
    effect = Effect.READ.value
    error_code = Code.PROVIDER_ERROR

    @property
    def timeout_seconds(self) -> float:
        return self.model.timeout_seconds

    @property
    def max_attempts(self) -> int:
        return self.model.max_attempts

    @property
    def secret_ids(self) -> Sequence[str]:
        return [credential] if (credential := self.model.provider.credential_id) else []

    @property
    def definition(self) -> dict[str, Any]:
        return {**MODELS.describe(self.model), "provider": PROVIDERS.describe(self.model.provider)}

    def bounded(self) -> "ModelTarget":
        return replace(self, is_bounded=True)

    def check(self, arguments: Any) -> None:
        if not arguments.get(self.takes):
            raise Invalid(
                {"model": f"{self.model.name} is of kind {self.model.kind}, and cannot take this request."}
            )

    def url_for(self, arguments: Any) -> str:
        return dialect_of(self.model).url()

    def worst_case(self, arguments: Any) -> Charge:
        return self._at_most(Usage(estimate_tokens(arguments)))

    def _at_most(self, guess: Usage) -> Charge:
        return most_for(guess, self.price) if self.is_bounded else charge_for(guess, self.price)

    @asynccontextmanager
    async def _post(self, attempt: Attempt, body: Any) -> AsyncIterator[httpx.Response]:
        dialect, credential = dialect_of(self.model), self.model.provider.credential_id
        headers = dialect.headers(attempt.header_value(credential) if credential else None)
        async with attempt.client.stream("POST", dialect.url(), json=body, headers=headers) as response:
            if not response.is_success:
                raise failures.turned_down(self.model, response, await parsed(response))
            yield response

    def _reply(self, result: Any, usage: Usage | None, guess: Usage) -> Reply:
        return Reply(
            result, charge_for(usage or guess, self.price, estimated=usage is None), has_own_keys=True
        )


class ChatTarget(ModelTarget):
    """Takes OpenAI's `messages`, `tools`, `temperature` and `reasoning_effort`."""

    takes = "messages"

    def worst_case(self, arguments: Any) -> Charge:
        output = self.model.max_output_tokens or ASSUMED_OUTPUT_TOKENS
        return self._at_most(Usage(estimate_tokens(arguments), output_tokens=output))

    def bounded(self) -> ModelTarget:
        model = copy.copy(self.model)
        model.max_output_tokens = model.max_output_tokens or ASSUMED_OUTPUT_TOKENS
        return replace(self, model=model, is_bounded=True)

    async def prepare(self) -> None:
        if dialect_of(self.model).uses_litellm:
            await translator.load()

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        # This also makes a copy, which translating may change.
        dialect, request = dialect_of(self.model), map_text(arguments, well_formed)
        for tool in request.get("tools", []):
            tool["function"]["parameters"] = portable(tool["function"]["parameters"])
        stand_ins = argument_names.replace_in(request) if dialect.limits_argument_names else {}
        body = (
            await asyncio.to_thread(self._translate, request)
            if dialect.uses_litellm
            else dialect.chat_body(request)
        )
        async with self._post(attempt, body) as response:
            completion = await read_answer(self.model, response, dialect.chunk_reader(), attempt.show)
        argument_names.restore_in(result := completion.result(), stand_ins)
        reply = self._reply(
            result, completion.usage, Usage(estimate_tokens(arguments), output_tokens=estimate_tokens(result))
        )
        if completion.finish_reason == "error":
            failure = failures.broken(
                self.model, Ending.ERRORED, "gave up on its answer, or botched a tool call. Try again."
            )
            failure.charge = reply.charge
            raise failure
        return reply

    def _translate(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            return dialect_of(self.model).chat_body(copy.deepcopy(request))
        except Exception as error:
            if nearest := _NEAREST_EFFORT.get(request.get("reasoning_effort", "")):
                return self._translate({**request, "reasoning_effort": nearest})
            raise failures.broken(
                self.model, Ending.REJECTED, "has no form for this request.", str(error)
            ) from None


class EmbeddingTarget(ModelTarget):
    """Takes `input`, a list of texts."""

    takes = "input"

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        dialect, texts = dialect_of(self.model), map_text(arguments["input"], well_formed)
        async with self._post(attempt, dialect.embedding_body(texts)) as response:
            body = await parsed(response)
        try:
            found, usage = dialect.read_embeddings(body)
            result = {"embeddings": vectors.checked_vectors(found, len(texts))}
        except (LookupError, TypeError, ValueError, AttributeError):
            raise failures.broken(
                self.model, Ending.REJECTED, "did not answer with a vector for each text.", body
            ) from None
        return self._reply(result, vectors.input_usage(usage), Usage(estimate_tokens(texts)))


class RerankTarget(ModelTarget):
    """Takes `query`, `documents` and `top_n`."""

    takes = "documents"

    def worst_case(self, arguments: Any) -> Charge:
        guess = self._guess(arguments)
        # A search is up to 100 pieces of 500 tokens, and each document starts a piece.
        pieces = len(arguments["documents"]) + guess.input_tokens * BYTES_PER_TOKEN // 500
        return self._at_most(replace(guess, calls=-(-pieces // 100)) if self.is_bounded else guess)

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        async with self._post(
            attempt, {**map_text(arguments, well_formed), "model": self.model.model}
        ) as response:
            body = await parsed(response)
        try:
            ranking = vectors.ranking_in(body, len(arguments["documents"]))[: arguments.get("top_n")]
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise failures.broken(
                self.model, Ending.REJECTED, "did not answer with a ranking.", body
            ) from None
        tokens, searches = (
            vectors.input_usage(body.get("usage")),
            count(body, "meta", "billed_units", "search_units"),
        )
        usage = replace(tokens or Usage(), calls=searches or 1) if tokens or searches else None
        return self._reply({"results": ranking}, usage, self._guess(arguments))

    def _guess(self, arguments: Any) -> Usage:
        # The query is read again with each document.
        tokens = estimate_tokens(arguments["query"]) * len(arguments["documents"]) + estimate_tokens(
            arguments["documents"]
        )
        return Usage(tokens, calls=1)


_TARGETS: dict[str, Any] = {
    Model.Kind.CHAT: ChatTarget,
    Model.Kind.EMBEDDING: EmbeddingTarget,
    Model.Kind.RERANK: RerankTarget,
}


@per_revision
def _targets(workspace: Workspace) -> Mapping[str, ModelTarget]:
    return {
        model.ref: _TARGETS[model.kind](model, price_of(model))
        for model in Model.objects.select_related("provider")
    }


def resolve(workspace: Workspace, ref: str) -> ModelTarget:
    if (target := _targets(workspace).get(ref)) is None:
        raise not_found("model", ref.removeprefix("model:"))
    return target


def fallbacks_of(ref: str) -> list[str]:
    model = Model.lookup(ref.removeprefix("model:"))
    return model.fallback_refs if model else []
