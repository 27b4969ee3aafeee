"""Sends a chat request to a server that speaks OpenAI's protocol."""

from collections.abc import AsyncIterator
from typing import Any

import httpx

from apps.core.documents import read_json
from apps.core.errors import Code, Invalid, SoitError
from apps.core.event_stream import EventReader
from apps.egress.replies import chunks_of, text_of
from apps.ledger.entries import Ending
from apps.llm.completions import Completion
from apps.llm.models import Model, Provider
from apps.ports import Attempt, Failure

_HINTS = {
    400: "The request was not accepted. The step's output has the provider's reason.",
    401: "Check the provider's credential.",
    402: "Check the account's balance with the provider.",
    403: "Check that the provider's credential may use this model.",
    404: "Check the provider's base URL, which usually ends in /v1, and the model's name.",
    429: "The provider is limiting this key. Try again later.",
}


def endpoint(provider: Provider) -> str:
    base, mark, query = provider.base_url.partition("?")
    return f"{base.rstrip('/')}/chat/completions{mark}{query}"


async def complete(model: Model, attempt: Attempt, request: dict[str, Any]) -> Completion:
    provider = model.provider
    body = {**request, "model": model.model, "stream": True, "stream_options": {"include_usage": True}}
    if model.max_output_tokens:
        # OpenAI's reasoning models refuse the older name, and many other servers ignore the newer one.
        limit = "max_completion_tokens" if provider.kind == Provider.Kind.OPENAI else "max_tokens"
        body[limit] = model.max_output_tokens
    headers = {}
    if provider.credential_id:
        headers["Authorization"] = f"Bearer {attempt.header_value(provider.credential_id)}"

    async with attempt.client.stream("POST", endpoint(provider), json=body, headers=headers) as response:
        if not response.is_success:
            raise Failure.of_answer(
                response, refusal(provider, response.status_code, await text_of(response))
            )
        completion, is_whole = Completion(), False
        async for data, is_last in _pieces(response):
            is_whole |= is_last
            if data.strip():
                attempt.show(completion.add(_read_chunk(provider, data)))
    if not completion.has_choice or not (is_whole or completion.finish_reason):
        raise _broken(provider, "ended its answer before it was complete. Try again.", {})
    return completion


def refusal(provider: Provider, status: int, body: str) -> SoitError:
    hint = (
        "Redirects are not followed: use the final address."
        if status < 400
        else _HINTS.get(status, "Try again later.")
    )
    message = f"The provider {provider.name} answered {status}. {hint}"
    return SoitError(Code.PROVIDER_ERROR, message, {"status": status, "body": body})


async def _pieces(response: httpx.Response) -> AsyncIterator[tuple[str, bool]]:
    """Each JSON text of the answer, and whether the answer is complete with it."""
    if "event-stream" not in response.headers.get("Content-Type", "").lower():
        # Some servers ignore `stream`.
        yield await text_of(response), True
        return
    reader = EventReader()
    async for chunk in chunks_of(response):
        for data in reader.feed(chunk):
            yield _piece(data)
    for data in reader.finish():
        yield _piece(data)


def _piece(data: str) -> tuple[str, bool]:
    return ("", True) if data.strip() == "[DONE]" else (data, False)


def _read_chunk(provider: Provider, data: str) -> dict[str, Any]:
    try:
        chunk = read_json(data)
    except Invalid:
        chunk = None
    if not isinstance(chunk, dict):
        raise _broken(provider, "did not answer in OpenAI's format. Check its base URL.", {"body": data})
    if chunk.get("error"):
        raise _broken(
            provider, "reported an error while answering. The step's output has it.", {"body": data}
        )
    return chunk


def _broken(provider: Provider, what: str, details: dict[str, Any]) -> Failure:
    return Failure(
        Ending.UNKNOWN, SoitError(Code.PROVIDER_ERROR, f"The provider {provider.name} {what}", details)
    )
