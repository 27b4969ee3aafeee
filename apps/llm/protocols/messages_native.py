"""Fits a passed-through Messages request to its Anthropic model.

A client that names a model by an alias cannot know which settings the model accepts.
"""

from itertools import takewhile

from apps.llm import provider_tools
from apps.llm.pricing import count
from apps.llm.protocols.base import PassThroughContext, without_mark
from apps.llm.protocols.messages_translated import UNSIGNED
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.llm.upstream.adaptation import as_reminder
from apps.llm.upstream.messages import LEAST_THINKING_TOKENS, effort_for

_TAKE_MAX_USES = ("web_search", "web_fetch", "advisor")


def body_for(arguments: Object, context: PassThroughContext) -> Object:
    """Builds the request's body. A token-counting request has no `context.limit`."""
    body, provider = without_mark(arguments), context.provider
    has_lost_thinking = _keep_own_thinking(body, context)
    context.leave_out(body, *provider.refused_settings(None))
    _fit_thinking(body, context, has_lost_thinking=has_lost_thinking)
    if provider.listing.lacks("output_config") and isinstance(output := body.get("output_config"), dict):
        context.leave_out(output, "effort")
    if provider.listing.lacks("mid_conversation_system"):
        body["messages"] = [
            _as_user_message(one, context) if _is_late_system(one) else one for one in body["messages"]
        ]
    body["messages"] = [message for message in body["messages"] if message]
    for _, tool in provider_tools.declared_in(body, "messages"):
        kind = str(tool.get("type"))
        if kind.startswith(_TAKE_MAX_USES) and (listed := provider_tools.find(provider.model, kind)):
            tool["max_uses"] = min(count(tool, "max_uses") or listed["max_uses"], listed["max_uses"])
    return {
        **body,
        "model": provider.model.model,
        **({} if context.limit is None else {"max_tokens": context.limit}),
        **({"stream": True} if context.streams else {}),
    }


def _keep_own_thinking(body: Object, context: PassThroughContext) -> bool:
    """Removes other models' thinking blocks. True if the tool-use turn in progress then has no thinking."""
    answers = [message for message in body["messages"] if message.get("role") == "assistant"]
    for message in answers:
        if isinstance(blocks := message.get("content"), list) and blocks:
            message["content"] = context.own_parts(
                [one for one in blocks if object_of(one).get("signature") != UNSIGNED]
            )
            if not message["content"]:
                message.clear()
    kinds = [{text_of(block.get("type")) for block in objects_of(one.get("content"))} for one in answers]
    turn = list(takewhile(lambda found: "tool_use" in found, reversed(kinds)))
    return bool(turn) and not any(found & {"thinking", "redacted_thinking"} for found in turn)


def _fit_thinking(body: Object, context: PassThroughContext, *, has_lost_thinking: bool) -> None:
    listing, limit, thinking = context.provider.listing, context.limit, object_of(body.get("thinking"))
    if (
        thinking.get("type") == "enabled"
        and listing.supports("adaptive_thinking")
        and listing.lacks("legacy_thinking")
    ):
        effort = effort_for(count(thinking, "budget_tokens"))
        context.leave_out(thinking, "budget_tokens")
        thinking["type"], body["output_config"] = (
            "adaptive",
            {"effort": effort, **object_of(body.get("output_config"))},
        )
    # The API refuses a thinking budget that fills the output limit, and the client did not set this limit.
    if limit and limit != body.get("max_tokens") and count(thinking, "budget_tokens") >= limit:
        thinking["budget_tokens"] = max(limit // 2, LEAST_THINKING_TOKENS)
    is_refused = {
        "enabled": has_lost_thinking or 0 < (limit or 0) <= LEAST_THINKING_TOKENS < count(body, "max_tokens"),
        "adaptive": listing.lacks("adaptive_thinking"),
        "disabled": listing.facts.get("thinking_always_on"),
    }
    if is_refused.get(text_of(thinking.get("type"))):
        context.leave_out(body, "thinking")
        management = object_of(body.get("context_management"))
        edits = [
            one for one in objects_of(management.get("edits")) if "thinking" not in text_of(one.get("type"))
        ]
        if edits:
            management["edits"] = edits
        else:
            context.leave_out(body, "context_management")


def _is_late_system(message: Object) -> bool:
    """Whether this is a mid-conversation system message of text only.

    One that changes the tools cannot become a user message, so it is left for the provider to judge.
    """
    blocks = objects_of(message.get("content"))
    return message.get("role") == "system" and all(block.get("type") == "text" for block in blocks)


def _as_user_message(message: Object, context: PassThroughContext) -> Object:
    context.leave_out(message, *(message.keys() - {"role", "content"}))
    content = message.get("content")
    blocks = [{"type": "text", "text": content}] if text_of(content) else objects_of(content)
    said = [{**block, "text": as_reminder(text_of(block.get("text")))} for block in blocks]
    return {"role": "user", "content": said} if said else {}
