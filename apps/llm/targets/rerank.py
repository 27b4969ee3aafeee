"""The target for a reranking model."""

from dataclasses import replace
from typing import Any

from apps.core.data.text import map_text, well_formed
from apps.egress.replies import parsed
from apps.ledger.charges import Charge
from apps.ledger.outcomes import AttemptResult
from apps.llm import failures, vectors
from apps.llm.pricing import BYTES_PER_TOKEN, Usage, count, estimate_tokens
from apps.llm.targets.base import ModelTarget
from apps.ports import Attempt, Reply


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
                self.model, AttemptResult.REJECTED, "did not answer with a ranking.", body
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
