"""Sends a chat request to a server that speaks OpenAI's protocol."""

from typing import Any

from apps.core.errors import Code, SoitError
from apps.egress.replies import parsed
from apps.llm.answers import read_answer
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
            raise Failure.of_answer(response, refusal(provider, response.status_code, await parsed(response)))
        return await read_answer(provider, response, attempt.show)


def refusal(provider: Provider, status: int, body: Any) -> SoitError:
    hint = (
        "Redirects are not followed: use the final address."
        if status < 400
        else _HINTS.get(status, "Try again later.")
    )
    message = f"The provider {provider.name} answered {status}. {hint}"
    return SoitError(Code.PROVIDER_ERROR, message, {"status": status, "body": body})
