"""A model as `ports` calls it."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from apps.core.errors import not_found
from apps.core.text import map_text, well_formed
from apps.egress.replies import parsed
from apps.ledger.charges import Charge
from apps.ledger.outcomes import Ending
from apps.llm import argument_names, chat_bodies, failures, translator, vectors
from apps.llm.answers import read_answer
from apps.llm.dialects import dialect_of
from apps.llm.images import ImageTarget
from apps.llm.list_prices import price_of
from apps.llm.local_target import LocalEmbeddings
from apps.llm.model_target import ModelTarget
from apps.llm.models import Model, Provider
from apps.llm.pricing import (
    ASSUMED_OUTPUT_TOKENS,
    BYTES_PER_TOKEN,
    Usage,
    count,
    estimate_tokens,
)
from apps.llm.protocols import MARK
from apps.llm.relayed_vectors import RelayedEmbeddings
from apps.llm.relaying import relayed
from apps.ports import Attempt, Reply
from apps.tenancy.models import Workspace
from apps.tenancy.snapshots import per_revision


class ChatTarget(ModelTarget):
    """Takes OpenAI's `messages`, `tools`, `temperature` and `reasoning_effort`."""

    takes = "messages"

    def suited_to(self, arguments: Any) -> ModelTarget:
        return relayed(self, arguments) if MARK in arguments else self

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
        body, stand_ins = await chat_bodies.body_for(self.model, arguments)
        async with self._post(attempt, body) as response:
            completion = await read_answer(
                self.model, response, dialect_of(self.model).chunk_reader(), attempt.show
            )
        argument_names.restore_in(result := completion.result(), stand_ins)
        reply = self._reply(
            result, completion.usage, Usage(estimate_tokens(arguments), output_tokens=estimate_tokens(result))
        )
        if completion.finish_reason == "error":
            raise failures.botched(self.model, reply.charge)
        return reply


class EmbeddingTarget(ModelTarget):
    """Takes `input`, a list of texts."""

    takes = "input"

    def suited_to(self, arguments: Any) -> ModelTarget:
        return RelayedEmbeddings(self.model, self.price) if MARK in arguments else self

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
    Model.Kind.IMAGE: ImageTarget,
}


@per_revision
def _targets(workspace: Workspace) -> Mapping[str, ModelTarget]:
    return {
        model.ref: (LocalEmbeddings if model.provider.kind == Provider.Kind.LOCAL else _TARGETS[model.kind])(
            model, price_of(model)
        )
        for model in Model.objects.select_related("provider")
    }


def resolve(workspace: Workspace, ref: str) -> ModelTarget:
    if (target := _targets(workspace).get(ref)) is None:
        raise not_found("model", ref.removeprefix("model:"))
    return target


def models_in(workspace: Workspace) -> list[Model]:
    return [target.model for target in _targets(workspace).values()]


def fallbacks_of(ref: str) -> list[str]:
    model = Model.lookup(ref.removeprefix("model:"))
    return model.fallback_refs if model else []
