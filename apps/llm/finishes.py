"""Interprets finish reasons: whether a model's answer is complete, and what to tell the user if not."""

from collections.abc import Mapping
from typing import Any

from apps.core.data.text import clip
from apps.core.errors import Code, SoitError

#: Finish reasons of an answer that ended normally. Any other reason means that it was cut short.
_WHOLE = (
    *("", "stop", "tool_calls", "function_call", "tool_call", "tool_use", "end_turn", "stop_sequence"),
    *("eos", "eos_token", "end", "complete", "completed"),
)
_TRUNCATED = ("length", "max_tokens")
_CONTEXT_IS_FULL = ("model_context_window_exceeded", "model_length")
#: The provider gave up on the answer. Another attempt may succeed.
_GAVE_UP = ("error", "insufficient_system_resource", "network_error", "server_timeout")
_FILTERED = ("content_filter", "refusal", "sensitive")
#: Keyed by what set the output limit.
_ADVICE = {
    "model": "An owner can raise the model's max_output_tokens, or clear it.",
    "budget": "The budget left room for no more. An owner can raise it, or set max_output_tokens.",
    "": "Ask for less at once, lower the reasoning effort, or have an owner set a higher max_output_tokens.",
}


def gave_up(finish_reason: str | None) -> bool:
    return finish_reason in _GAVE_UP


def normalised(finish_reason: str | None, *, has_calls: bool) -> str:
    """Maps a finish reason to one of the four in OpenAI's chat format, since clients know no others."""
    reason = (finish_reason or "").lower()
    if reason in _WHOLE:
        return "tool_calls" if has_calls else "stop"
    return "content_filter" if reason in _FILTERED else "length"


def fragment_of(result: Mapping[str, Any]) -> dict[str, Any]:
    """The finish reason and the partial text, for an error's details."""
    return {"reason": result.get("stop_reason") or result["finish_reason"], "fragment": result["text"]}


def incomplete_answer_error(result: Mapping[str, Any]) -> SoitError | None:
    """The error that makes a model step's result unusable, or None.

    It goes by the finish reason, because a cut-off tool call may still parse.
    """
    finish, details = (result["finish_reason"] or "").lower(), fragment_of(result)
    code, reason = Code.PROVIDER_ERROR, clip(details["reason"] or "", 64)
    if reason in _CONTEXT_IS_FULL:
        code = Code.OUTPUT_TRUNCATED
        message = f"A full context cut the answer off ({reason}). Send less, or start a new thread."
    elif finish in _TRUNCATED:
        code, limit = Code.OUTPUT_TRUNCATED, result.get("output_limit", {})
        where = f"the limit of {limit['tokens']:,} tokens" if limit else "the model's limit"
        advice = _ADVICE[limit.get("set_by", "")]
        message = f"The answer was cut off at {where}, which counts reasoning too. {advice}"
    elif finish in _FILTERED:
        message = f"The provider's content filter ended the answer ({reason}). Reword the request."
    elif finish not in _WHOLE:
        message = f"The provider ended the answer early ({reason}). Try again, or use another model."
    elif not (result["tool_calls"] or result["text"].strip()):
        message = "The model's answer was empty. Try again, reword the request, or use another model."
    else:
        return None
    return SoitError(code, message, details)
