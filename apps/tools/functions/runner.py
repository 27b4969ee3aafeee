"""Runs a function tool once."""

import asyncio
import copy
import inspect
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

from apps.core.data.documents import read_json
from apps.core.errors import Code, Invalid, SoitError
from apps.core.limits import MAX_REPLY_BYTES
from apps.egress.replies import ReplyTooLarge
from apps.ledger.models import Effect
from apps.ledger.outcomes import AttemptResult
from apps.ports import Attempt, Failure
from apps.tools.functions.base import Context, Function, FunctionError
from apps.tools.models import Tool

logger = logging.getLogger(__name__)

# A separate pool, because a function that hangs cannot be stopped and must not starve other work.
_threads = ThreadPoolExecutor(16, thread_name_prefix="function")


async def run(tool: Tool, function: Function, attempt: Attempt, arguments: dict[str, Any]) -> Any:
    given = copy.deepcopy(arguments), Context(attempt.client.for_others(), attempt.idempotency_key)

    def run_in_time() -> Any:
        if time.monotonic() > attempt.deadline:
            raise _failure(
                tool, AttemptResult.UNSENT, "was not started.", "Every thread for functions was busy."
            )
        return function.run(*given)

    try:
        if inspect.iscoroutinefunction(function.run):
            result = await function.run(*given)
        else:
            result = await asyncio.get_running_loop().run_in_executor(_threads, run_in_time)
    except FunctionError as error:
        raise _failure(tool, AttemptResult.REJECTED, "failed. The details say why.", str(error)) from None
    except (Failure, ReplyTooLarge, httpx.HTTPError):
        raise
    except (Exception, SystemExit) as error:
        # Its message may quote the arguments, so that goes only into the step's output.
        logger.error("The function %s raised %s", tool.function, type(error).__name__)
        only_reads = Effect.strictest(tool.effect, function.effect) == Effect.READ
        attempt_result = AttemptResult.REJECTED if only_reads else AttemptResult.UNKNOWN
        raise _failure(tool, attempt_result, "broke. The details have its error.", repr(error)) from None
    try:
        if len(text := json.dumps(result, allow_nan=False)) > MAX_REPLY_BYTES:
            raise ReplyTooLarge
        return read_json(text)
    except (TypeError, ValueError, RecursionError, Invalid) as error:
        raise _failure(
            tool, AttemptResult.UNUSABLE, "was carried out, but its result is not JSON.", str(error)
        ) from None


def _failure(tool: Tool, attempt_result: AttemptResult, what: str, reason: str) -> Failure:
    return Failure(attempt_result, SoitError(Code.TOOL_ERROR, f"{tool.ref} {what}", {"reason": reason}))
