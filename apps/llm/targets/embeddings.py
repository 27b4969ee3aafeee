"""Targets for an embedding model, called by SOIT itself or by a client of OpenAI's protocol."""

import base64
import json
import math
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from apps.core.data.text import map_text, well_formed
from apps.core.errors import Code, Invalid, SoitError
from apps.core.limits import MAX_REPLY_BYTES
from apps.core.loop import in_turn
from apps.egress.replies import parsed
from apps.ledger.outcomes import AttemptResult
from apps.llm import failures, vectors
from apps.llm.pricing import Usage, estimate_tokens
from apps.llm.protocols import MARK, without_mark
from apps.llm.request_fields import whole_number_in
from apps.llm.targets.base import ModelTarget
from apps.ports import Attempt, Call, Failure, Reply

#: The longest vectors that a model is taken to make, and the room for one number in indented JSON.
MOST_DIMENSIONS = 8192
_BYTES_PER_NUMBER = 40
#: Above this many floats, vectors are packed as base64, since the gates and the ledger would otherwise visit
#: each number.
_MAX_UNPACKED_FLOATS = 500_000


class EmbeddingTarget(ModelTarget):
    """Takes `input`, a list of texts."""

    takes = "input"

    def for_protocol(self, call: Call) -> ModelTarget:
        return RelayedEmbeddings(self.provider) if MARK in call.arguments else self

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        texts = map_text(arguments["input"], well_formed)
        check = partial(vectors.checked_vectors, texts=len(texts))
        found, usage = await self._embed(attempt, self._bodies_for(texts), len(texts), check)
        return self._reply({"embeddings": found}, usage, Usage(estimate_tokens(texts)))

    def _bodies_for(self, texts: list[str], dimensions: int | None = None) -> list[Any]:
        size = self.provider.texts_per_request
        return [
            self.provider.embedding_body(texts[at : at + size], dimensions)
            for at in range(0, len(texts), size)
        ]

    async def _embed(
        self, attempt: Attempt, bodies: list[Any], inputs: int, read: Callable[[list[Any]], list[Any]]
    ) -> tuple[list[Any], Usage | None]:
        """Sends the requests one after another. If one fails, those before it are still charged."""
        found, usages, answer = list[Any](), list[Usage | None](), None
        try:
            for body in bodies:
                async with self._post(attempt, body) as response:
                    answer = await parsed(
                        response, MAX_REPLY_BYTES + inputs * MOST_DIMENSIONS * _BYTES_PER_NUMBER
                    )
                more, reported = self.provider.read_embeddings(answer, response.headers)
                found += more
                usages.append(vectors.input_usage(reported))
            return await in_turn(read, found), _total_of(usages)
        except Failure as failure:
            if usage := _total_of(usages):
                failure.charge = self._reply(None, usage, usage).charge
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError, struct.error):
            raise failures.broken(
                self.model, AttemptResult.REJECTED, "did not answer with a vector for each text.", answer
            ) from None


def _total_of(usages: list[Usage | None]) -> Usage | None:
    """None unless each request's usage is known."""
    known = [one for one in usages if one is not None]
    if not known or len(known) < len(usages):
        return None
    return known[0] if len(known) == 1 else Usage(sum(one.input_tokens for one in known))


class RelayedEmbeddings(EmbeddingTarget):
    def for_protocol(self, call: Call) -> ModelTarget:
        return self

    def check(self, arguments: Any) -> None:
        inputs, most = inputs_of(arguments), self.provider.max_embedding_inputs
        if len(inputs) > most:
            message = f"input: The model {self.model.name} takes up to {most} texts at once. Send fewer."
            raise SoitError(Code.TOO_LARGE, message, {"field": "input", "limit": most})
        are_texts = all(isinstance(one, str) and one for one in inputs)
        if not inputs or not (are_texts or all(map(_is_tokens, inputs))):
            raise Invalid(
                {"input": "Give a text, or a list of texts or of lists of tokens. None may be empty."}
            )
        if not (are_texts or self.provider.takes_openai_embeddings):
            raise Invalid({"input": f"The model {self.model.name} takes texts, and not OpenAI's tokens."})
        if arguments.get("encoding_format") not in (None, "float", "base64"):
            raise Invalid({"encoding_format": "Give float or base64."})
        whole_number_in(arguments, "dimensions", MOST_DIMENSIONS)

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        request = map_text(without_mark(arguments), well_formed)
        if self.provider.takes_openai_embeddings:
            bodies = [{**request, "model": self.model.model}]
        else:
            bodies = self._bodies_for(inputs_of(request), request.get("dimensions"))
            attempt.report_ignored(request.keys() - {"input", "dimensions", "encoding_format"})
        data, usage = await self._embed(
            attempt, bodies, len(inputs_of(request)), partial(encode_as_requested, request=request)
        )
        guess = Usage(estimate_tokens(request["input"]))
        return self._reply(self.listed(data, (usage or guess).input_tokens), usage, guess)

    def listed(self, data: list[dict[str, Any]], tokens: int) -> dict[str, Any]:
        usage = dict.fromkeys(["prompt_tokens", "total_tokens"], tokens)
        return {"object": "list", "data": data, "model": self.model.model, "usage": usage}


def inputs_of(request: dict[str, Any]) -> list[Any]:
    given = request.get("input")
    return given if isinstance(given, list) and not _is_tokens(given) else [given]


def _is_tokens(value: Any) -> bool:
    return isinstance(value, list) and set(map(type, value)) == {int}


def encode_as_requested(found: list[Any], request: dict[str, Any]) -> list[dict[str, Any]]:
    """Validates the vectors and encodes them as the client asked.

    Some servers always answer in one encoding.
    """
    numbers = vectors.checked_vectors(list(map(_decoded, found)), len(inputs_of(request)))
    fields: list[dict[str, Any]]
    if request.get("encoding_format") == "base64":
        fields = [{"embedding": _encoded(vector, "f")} for vector in numbers]
    elif len(numbers) * len(numbers[0]) > _MAX_UNPACKED_FLOATS:
        fields = [{"embedding": _encoded(vector, "d"), "packed": "float64"} for vector in numbers]
    else:
        fields = [{"embedding": vector} for vector in numbers]
    return [{"object": "embedding", "index": index, **one} for index, one in enumerate(fields)]


def as_json(result: dict[str, Any]) -> bytes:
    """Serializes the result for the client, unpacking packed vectors.

    Each vector is written separately, so that other threads get a turn.
    """

    def written(item: dict[str, Any]) -> str:
        if "packed" in item:
            data = base64.b64decode(item["embedding"])
            numbers = struct.unpack(f"<{len(data) // 8}d", data)
            item = {"object": "embedding", "index": item["index"], "embedding": numbers}
        return json.dumps(item, separators=(",", ":"))

    rest = json.dumps({name: value for name, value in result.items() if name != "data"})
    return f'{rest[:-1]},"data":[{",".join(map(written, result["data"]))}]}}'.encode()


def _decoded(vector: Any) -> Any:
    if not isinstance(vector, str):
        return vector
    data = base64.b64decode(vector, validate=True)
    if not all(map(math.isfinite, numbers := struct.unpack(f"<{len(data) // 4}f", data))):
        raise ValueError("Expected numbers.")
    return list(numbers)


def _encoded(vector: list[float], kind: str) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}{kind}", *vector)).decode()
