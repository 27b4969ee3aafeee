"""One attempt: one deadline, no transaction, and nothing comes back unscrubbed."""

import asyncio
import logging
import traceback
from functools import partial
from typing import Any

import httpx

from apps.core.errors import Code, SoitError
from apps.core.limits import MAX_REPLY_BYTES, MIB
from apps.core.redaction import summarise
from apps.egress.client import Progress, open_client
from apps.egress.replies import ReplyTooLarge
from apps.ledger.entries import Ending, Entry
from apps.ledger.models import Effect
from apps.ports.gates import Clearance
from apps.ports.relay import Relay
from apps.ports.targets import Attempt, Failure, Reply
from apps.secrets.scrubbing import Scrubber

logger = logging.getLogger(__name__)

MAX_ERROR_TEXT = 4000


async def send(entry: Entry, clearance: Clearance, arguments: Any) -> Reply | Failure:
    target, scrubber = clearance.target, clearance.secrets.scrubber
    relay, progress = Relay(entry.step, scrubber), Progress()
    try:
        async with (
            open_client(clearance.route, progress, fresh=target.effect == Effect.WRITE) as client,
            asyncio.timeout(target.timeout_seconds),
        ):
            reply = await target.send(
                Attempt(client, clearance.secrets.values, entry.idempotency_key, relay.show), arguments
            )
    except Exception as error:
        failure = error if isinstance(error, Failure) else _interpret(error, clearance, arguments, progress)
        details = await asyncio.to_thread(_presentable, failure.error.details, scrubber)
        failure.error = SoitError(failure.error.code, scrubber.text(failure.error.message), details)
        return failure
    relay.finish()
    scrub = partial(scrubber.value, reply.result, keys=not reply.has_own_keys)
    return Reply(await asyncio.to_thread(scrub), reply.charge)


def _interpret(error: Exception, clearance: Clearance, arguments: Any, progress: Progress) -> Failure:
    target, host = clearance.target, clearance.route.destination if clearance.route else "The function"
    if isinstance(error, ReplyTooLarge):
        message = (
            f"{host} carried out the call, but its reply is over {MAX_REPLY_BYTES // MIB} MiB and was "
            "dropped."
        )
        charge = target.worst_case(arguments).as_estimate()
        return Failure(Ending.REJECTED, SoitError(Code.TOO_LARGE, message), charge=charge)
    if not isinstance(error, httpx.HTTPError | TimeoutError):
        # A traceback can quote what the far side sent.
        logger.error("A call to %s broke: %s", host, clearance.secrets.scrubber.text(traceback.format_exc()))
    details = {"cause": str(error) or type(error).__name__}
    if isinstance(error, httpx.ProxyError):
        message = (
            f"The proxy would not connect to {host}. The operator can check SOIT_PROXY_URL and its rules."
        )
        return Failure(Ending.UNSENT, SoitError(target.error_code, message, details))
    if clearance.route and not progress.request_left:
        through = " through the proxy" * clearance.route.via_proxy
        message = (
            f"The certificate of {host} is not trusted, or is for another name. "
            "The operator can add a private "
            "authority to SOIT_CA_BUNDLE."
            if "CERTIFICATE_VERIFY_FAILED" in str(error)
            else f"No connection could be made to {host}{through}. Check its address, and that it is running."
        )
        return Failure(Ending.UNSENT, SoitError(target.error_code, message, details))
    if isinstance(error, TimeoutError):
        message = (
            f"{host} did not finish answering within {target.timeout_seconds:g} s. "
            "If it needs longer, raise timeout_seconds."
        )
    else:
        message = f"{host} dropped the connection, or sent an answer that could not be read."
    return Failure(Ending.UNKNOWN, SoitError(target.error_code, message, details))


def _presentable(details: dict[str, Any], scrubber: Scrubber) -> dict[str, Any]:
    # Scrubbing comes first: a cut could leave half a secret that no longer matches.
    details = {key: scrubber.value(value) for key, value in details.items()}
    return {
        key: value if len(str(value)) <= MAX_ERROR_TEXT else summarise(value)[:MAX_ERROR_TEXT]
        for key, value in details.items()
    }
