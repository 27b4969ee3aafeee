"""What a provider's error means, and whether trying again could help."""

import json
import re
from typing import Any

import httpx

from apps.core.errors import Code, SoitError
from apps.ledger.entries import Ending
from apps.llm.models import Model
from apps.ports import Failure

_HINTS = {
    400: "The request was not accepted. The step's output has the provider's reason.",
    401: "Check the provider's credential.",
    402: "Check the account's balance with the provider.",
    403: "Check that the provider's credential may use this model.",
    404: "Check the provider's base URL and the model's name.",
    429: "The provider is limiting this key. Try again later.",
}
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|prompt is too long|input token count|range of input length"
    r"|input is too long|maximum prompt length",
    re.IGNORECASE,
)


def turned_down(model: Model, response: httpx.Response, body: Any) -> Failure:
    status = response.status_code
    if status in (400, 413, 422, 500) and (overflow := too_long(model, body)):
        return overflow
    is_out_of_credit = status == 429 and "insufficient_quota" in _text(body)
    hint = _HINTS.get(402 if is_out_of_credit else status, "Try again later.")
    if status < 400:
        hint = "Redirects are not followed: use the final address."
    message = f"The provider {model.provider.name} answered {status}. {hint}"
    failure = Failure.of_answer(
        response, SoitError(Code.PROVIDER_ERROR, message, {"status": status, "body": body})
    )
    if is_out_of_credit:
        failure.ending = Ending.REJECTED
    elif status == 408:
        failure.ending = Ending.DECLINED
    return failure


def too_long(model: Model, body: Any) -> Failure | None:
    if not _TOO_LONG.search(_text(body)):
        return None
    message = (
        f"The input is longer than the context of the model {model.name}. Send less or start a new thread; "
        "an agent can also set context_overflow to drop_oldest."
    )
    return Failure(Ending.REJECTED, SoitError(Code.CONTEXT_EXCEEDED, message, {"body": body}))


def broken(model: Model, ending: Ending, what: str, body: Any = None) -> Failure:
    return Failure(
        ending, SoitError(Code.PROVIDER_ERROR, f"The provider {model.provider.name} {what}", {"body": body})
    )


def _text(body: Any) -> str:
    return (body if isinstance(body, str) else json.dumps(body))[:10_000]
