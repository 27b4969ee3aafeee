"""An embedding model, for a client of OpenAI's protocol."""

import asyncio
import base64
import math
import struct
from typing import Any

from apps.core.errors import Invalid
from apps.core.text import map_text, well_formed
from apps.egress.replies import parsed
from apps.ledger.outcomes import Ending
from apps.llm import failures, vectors
from apps.llm.dialects import dialect_of
from apps.llm.model_target import ModelTarget
from apps.llm.pricing import Usage, estimate_tokens
from apps.llm.protocols import without_mark
from apps.llm.protocols.strictly import whole_number_in
from apps.ports import Attempt, Reply

MAX_INPUTS = 2048


class RelayedEmbeddings(ModelTarget):
    takes = "input"

    def check(self, arguments: Any) -> None:
        inputs = inputs_of(arguments)
        are_texts = all(isinstance(one, str) and one for one in inputs)
        if not 0 < len(inputs) <= MAX_INPUTS or not (are_texts or all(map(_is_tokens, inputs))):
            raise Invalid(
                {"input": f"Give a text, or up to {MAX_INPUTS} texts or lists of tokens. None may be empty."}
            )
        if not (are_texts or self.model.provider.speaks_openai):
            raise Invalid({"input": f"The model {self.model.name} takes texts, and not OpenAI's tokens."})
        if arguments.get("encoding_format") not in (None, "float", "base64"):
            raise Invalid({"encoding_format": "Give float or base64."})
        whole_number_in(arguments, "dimensions", 100_000)

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        request, dialect = map_text(without_mark(arguments), well_formed), dialect_of(self.model)
        if self.model.provider.speaks_openai:
            body = {**request, "model": self.model.model}
        else:
            body = dialect.embedding_body(inputs_of(request))
            for one in body["requests"] if request.get("dimensions") else ():
                one["outputDimensionality"] = request["dimensions"]
        async with self._post(attempt, body) as response:
            answer = await parsed(response)
        try:
            found, reported = dialect.read_embeddings(answer)
            data = await asyncio.to_thread(as_asked, found, request)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, struct.error):
            raise failures.broken(
                self.model, Ending.REJECTED, "did not answer with a vector for each text.", answer
            ) from None
        usage, guess = vectors.input_usage(reported), Usage(estimate_tokens(request["input"]))
        return self._reply(self.listed(data, (usage or guess).input_tokens), usage, guess)

    def listed(self, data: list[dict[str, Any]], tokens: int) -> dict[str, Any]:
        usage = dict.fromkeys(["prompt_tokens", "total_tokens"], tokens)
        return {"object": "list", "data": data, "model": self.model.model, "usage": usage}


def inputs_of(request: dict[str, Any]) -> list[Any]:
    given = request.get("input")
    return given if isinstance(given, list) and not _is_tokens(given) else [given]


def _is_tokens(value: Any) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {int}


def as_asked(found: list[Any], request: dict[str, Any]) -> list[dict[str, Any]]:
    """Some servers answer in one encoding, whichever was asked for."""
    numbers = vectors.checked_vectors(list(map(_decoded, found)), len(inputs_of(request)))
    is_packed = request.get("encoding_format") == "base64"
    return [
        {"object": "embedding", "index": index, "embedding": _encoded(vector) if is_packed else vector}
        for index, vector in enumerate(numbers)
    ]


def _decoded(vector: Any) -> Any:
    if not isinstance(vector, str):
        return vector
    data = base64.b64decode(vector, validate=True)
    if not all(map(math.isfinite, numbers := struct.unpack(f"<{len(data) // 4}f", data))):
        raise ValueError("Expected numbers.")
    return list(numbers)


def _encoded(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
