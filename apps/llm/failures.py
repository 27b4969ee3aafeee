"""Turns a provider's errors into `Failure`s, which say whether trying again could help."""

import json
import math
import re
from http import HTTPStatus
from typing import Any

import httpx

from apps.core.errors import Code, SoitError
from apps.ledger.charges import Charge
from apps.ledger.outcomes import AttemptResult
from apps.llm.finishes import fragment_of
from apps.llm.models import Model
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.ports import Failure
from apps.ports.targets import result_of_status

_HINTS = {
    400: "The request was not accepted. The step's output has the provider's reason.",
    401: "Check the provider's credential.",
    402: "Check the account's balance with the provider.",
    403: "Check that the provider's credential may use this model.",
    404: "Check the provider's base URL and the model's name.",
    429: "The provider is limiting this key. Try again later.",
}
_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum (context|prompt) length|(prompt|input) is too long"
    r"|exceed\w* (the |its |this model's )?(available )?context (length|window|size|limit)"
    r"|exceeds the context|input token count.{0,40} exceeds|range of input length",
    re.IGNORECASE,
)
#: Account problems that providers report as 400 or 429, keyed by the status that they really mean.
_ACCOUNT_ERRORS = {
    402: re.compile(
        "insufficient_quota|credit balance is too low|reached your specified API usage limits|Arrearage"
    ),
    401: re.compile("API_KEY_INVALID|API key not valid|API key expired"),
    429: re.compile("exceeds the service quota"),
    404: re.compile("provided model identifier is invalid|with on-demand throughput isn.{1,6}t supported"),
}
#: The status that an error inside a stream stands for, by its type or its code.
_STATUSES = {
    **dict.fromkeys(["overloaded_error", "server_is_overloaded", "slow_down"], 529),
    **dict.fromkeys(
        ["rate_limit_error", "rate_limit_exceeded", "RESOURCE_EXHAUSTED", "throttlingException"], 429
    ),
    **dict.fromkeys(
        ["invalid_request_error", "invalid_prompt", "INVALID_ARGUMENT", "validationException"], 400
    ),
    **dict.fromkeys(["authentication_error", "UNAUTHENTICATED"], 401),
    **dict.fromkeys(["insufficient_quota", "billing_error"], 402),
    **dict.fromkeys(["permission_error", "PERMISSION_DENIED"], 403),
    **dict.fromkeys(["UNAVAILABLE", "serviceUnavailableException"], 503),
}
#: How OpenAI states a retry delay in an error's message, since a stream has no header for it.
_TRY_AGAIN = re.compile(r"try again in ((?:[0-9]{1,9}(?:\.[0-9]+)? ?(?:ms|h|m|s))+)")
_LIMIT_AND_REQUESTED = re.compile("Limit [0-9]+, Requested [0-9]+")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def error_in(body: Any) -> dict[str, Any]:
    """Extracts the error object from a body of any protocol. The result always has a `message`."""
    holder = next(iter(objects_of(body)), body)
    error = (
        object_of(holder).get("error") or object_of(object_of(holder).get("response")).get("error") or holder
    )
    message = (
        text_of(object_of(error).get("message")) or text_of(error) or (json.dumps(error) if error else "")
    )
    return {**object_of(error), "message": message}


def turned_down(model: Model, response: httpx.Response, body: Any) -> Failure:
    """The failure for an HTTP response whose status is not 2xx."""
    status = response.status_code
    if status in (400, 413, 422, 500) and (overflow := too_long(model, body)):
        return overflow
    meaning = meaning_of(status, body)
    hint = (
        "Redirects are not followed: use the final address."
        if status < 400
        else _HINTS.get(meaning, "Try again later.")
    )
    details = {
        "status": status,
        "body": _without_account(model, meaning, body),
        "request_at_fault": meaning in (400, 413, 422),
    }
    error = SoitError(
        Code.PROVIDER_ERROR, f"The provider {model.provider.name} answered {status}. {hint}", details
    )
    failure = Failure.of_answer(response, error)
    _set_retry_after(model, failure, body)
    # It alone is over the account's limit on tokens a minute.
    failure.is_about_this_request = status == 429 and "Request too large" in _text(body)
    if meaning != status:
        details["amounts_to"] = meaning
    # With 424, Bedrock says that the model itself failed.
    failure.ending = {408: AttemptResult.DECLINED, 424: AttemptResult.ERRORED}.get(
        status
    ) or result_of_status(meaning)
    return failure


def _without_account(model: Model, meaning: int, body: Any) -> Any:
    """Returns an error's body, or only what SOIT acts on if it is about an account that the tenant lends.

    Such a body may name the account, its balance or part of its key, and a workspace would read it.
    """
    is_too_large = "Request too large" in _text(body)
    if not (model.offer or model.provider.offer) or not (is_too_large or meaning in (401, 402, 403, 429)):
        return body
    if is_too_large:
        sizes = _LIMIT_AND_REQUESTED.search(_text(body))
        return {"error": {"message": f"Request too large: {sizes[0]}." if sizes else "Request too large."}}
    usage = object_of(object_of(body).get("response")).get("usage")
    return {"response": {"usage": usage, "error": {"message": HTTPStatus(meaning).phrase}}} if usage else None


def _set_retry_after(model: Model, failure: Failure, body: Any) -> None:
    error = error_in(body)
    if failure.retry_after is None:
        failure.retry_after = model.upstream.retry_after_in(error)
    if failure.retry_after is None and (match := _TRY_AGAIN.search(error["message"][:10_000])):
        spans = re.findall(r"([0-9.]+) ?([a-z]+)", match[1])
        failure.retry_after = sum(float(number) * _SECONDS[unit] for number, unit in spans)
    if failure.retry_after is not None:
        failure.error.details["retry_after"] = math.ceil(min(failure.retry_after, 86400))


def meaning_of(status: int, body: Any) -> int:
    """The status to act on: the real one for an account problem reported as 400 or 429, else `status`."""
    trouble = next((meant for meant, sign in _ACCOUNT_ERRORS.items() if sign.search(_text(body))), None)
    return trouble if trouble and status in (400, 429) else status


def too_long(model: Model, body: Any) -> Failure | None:
    if not _TOO_LONG.search(_text(body)):
        return None
    message = (
        f"The input is longer than the context of the model {model.name}. Send less or start a new thread; "
        "an agent can also set context_overflow to drop_oldest."
    )
    return Failure(AttemptResult.REJECTED, SoitError(Code.CONTEXT_EXCEEDED, message, {"body": body}))


def abandoned(model: Model, result: dict[str, Any], charge: Charge) -> Failure:
    """The failure for an answer that the provider gave up on. `result` is the partial answer."""
    details = fragment_of(result)
    failure = broken(
        model,
        AttemptResult.ERRORED,
        f"gave up on its answer, with the reason {details['reason']!r}. Try again.",
    )
    failure.error.details |= details
    failure.charge, failure.is_about_this_request = charge, True
    return failure


def untranslatable(model: Model, why: str) -> Failure:
    failure = broken(model, AttemptResult.REJECTED, "has no form for this request.", why)
    failure.is_about_this_request = True
    return failure


def unfinished(model: Model) -> Failure:
    return broken(model, AttemptResult.UNKNOWN, "ended its answer before it was complete. Try again.")


def reported(model: Model, event: Any, *, has_begun: bool) -> Failure:
    """The failure for an error inside a successful HTTP response.

    If the answer has not begun, nothing was generated, and so nothing is charged.
    """
    if not has_begun and (overflow := too_long(model, event)):
        return overflow
    error = error_in(event)
    names = (error.get(name) for name in ("code", "type", "status"))
    statuses = (name if type(name) is int else _STATUSES.get(text_of(name)) for name in names)
    status = next((one for one in statuses if one and 400 <= one < 600), None)
    result = (
        AttemptResult.UNKNOWN
        if has_begun
        else result_of_status(status)
        if status and status < 500
        else AttemptResult.ERRORED
    )
    body = _without_account(model, meaning_of(status or 400, event), event)
    where = "The step's output has it." if body else "It is about the tenant's account."
    failure = broken(model, result, f"reported an error while answering. {where}", body)
    if status:
        failure.error.details |= {"amounts_to": status, "request_at_fault": status in (400, 413, 422)}
    _set_retry_after(model, failure, event)
    return failure


def garbled(model: Model, event: Any, *, has_begun: bool) -> Failure:
    result = AttemptResult.UNKNOWN if has_begun else AttemptResult.REJECTED
    return broken(model, result, "did not answer in its kind's format. Check its kind and base URL.", event)


def broken(model: Model, result: AttemptResult, what: str, body: Any = None) -> Failure:
    return Failure(
        result,
        SoitError(Code.PROVIDER_ERROR, f"The provider {model.provider.name} {what}", {"body": body}),
    )


def _text(body: Any) -> str:
    return (body if isinstance(body, str) else json.dumps(body))[:10_000]
