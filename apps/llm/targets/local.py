"""A local embedding model as `ports` calls it. It makes no request, and passes every other gate."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django.conf import settings

from apps.core import loop
from apps.core.data.text import well_formed
from apps.core.errors import Invalid, SoitError
from apps.ledger.journal.outcomes import AttemptResult
from apps.llm.local_models import encoder_for
from apps.llm.pricing import Usage
from apps.llm.protocols import MARK
from apps.llm.targets.embeddings import RelayedEmbeddings, as_asked, inputs_of
from apps.ports import Attempt, Failure, Reply

# The runtime uses every core for one text.
_thread = ThreadPoolExecutor(1, thread_name_prefix="embedding")
#: Between two of these, a query gets its turn.
_TEXTS_IN_A_TURN = 4


class LocalEmbeddings(RelayedEmbeddings):
    def check(self, arguments: Any) -> None:
        super().check(arguments)
        if arguments.get("dimensions"):
            raise Invalid({"dimensions": "A local model has only its own. Leave it out."})

    def url_for(self, arguments: Any) -> None:
        return None

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        texts, vectors, tokens = list(map(well_formed, inputs_of(arguments))), [], 0
        for start in range(0, len(texts), _TEXTS_IN_A_TURN):
            found, read = await loop.in_threads(
                _thread, self._encode, texts[start : start + _TEXTS_IN_A_TURN]
            )
            vectors += found
            tokens += read
        result = (
            self.listed(await asyncio.to_thread(as_asked, vectors, arguments), tokens)
            if MARK in arguments
            else {"embeddings": vectors}
        )
        return self._reply(result, Usage(tokens), Usage(tokens))

    def _encode(self, texts: list[str]) -> tuple[list[list[float]], int]:
        try:
            return encoder_for(self.model.model, settings.SOIT_MODELS_DIR).embed(texts)
        except SoitError as error:
            raise Failure(AttemptResult.REJECTED, error) from None
