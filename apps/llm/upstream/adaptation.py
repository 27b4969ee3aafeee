"""Changes a request in the chat format into one that its model accepts, and notes what that leaves out."""

import json
from typing import Any

from apps.core.data.canonical import digest
from apps.llm.request_fields import Object
from apps.llm.tool_schemas import portable
from apps.llm.upstream.base import Api, parts_of, text_in

#: Every API has a form for these. Any other field is sent only if the provider's kind lists it.
_COMMON_FIELDS = (
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format"),
    *("temperature", "top_p", "stop", "reasoning_effort", "cache_control"),
)
_CACHE_MARKER = {"type": "ephemeral"}


def adapt(api: Api, request: Object, *, caches_prompt: bool) -> None:
    # A client that names a cache expects its prompt to be cached without marking it.
    caches_prompt |= "prompt_cache_key" in request
    _adapt_settings(api, request)
    for tool in request.get("tools", []):
        tool["function"]["parameters"] = portable(tool["function"]["parameters"])
    _adapt_tool_choice(api, request)
    _adapt_output_schema(api, request)
    _adapt_media(api, request)
    _adapt_call_ids(api, request)
    _adapt_media_in_results(api, request)
    _adapt_system_messages(api, request)
    _adapt_cache_markers(api, request, caches_prompt=caches_prompt)


def _adapt_settings(api: Api, request: Object) -> None:
    provider = api.provider
    if "reasoning_effort" in request:
        if effort := provider.listing.nearest_effort(request["reasoning_effort"]):
            request["reasoning_effort"] = effort
        else:
            api.leave_out(request, "reasoning_effort")
    api.leave_out(request, *provider.refused_settings(request.get("reasoning_effort")))
    api.leave_out(request, *(request.keys() - {*_COMMON_FIELDS, *provider.optional_fields}))


def _adapt_tool_choice(api: Api, request: Object) -> None:
    choice: Any = request.get("tool_choice")
    if is_forced(choice) and api.provider.listing.supports("forced_tool_use") is False:
        tool = "one of the tools" if choice == "required" else f"the tool {choice['function']['name']}"
        api.leave_out(request, "tool_choice")
        instruct(request, f"Answer by calling {tool}.")


def is_forced(tool_choice: Any) -> bool:
    return tool_choice not in (None, "auto", "none")


def _adapt_output_schema(api: Api, request: Object) -> None:
    if (shape := request.get("response_format", {}).get("json_schema")) is None:
        return
    if (schema := api.output_schema(shape["schema"])) is not None:
        shape["schema"] = schema
        return
    api.ignored.add("json_schema")
    request["response_format"] = {"type": "json_object"}
    instruct(request, schema_instruction(shape["schema"]))


def schema_instruction(schema: Any) -> str:
    return f"Answer with JSON, and nothing else. Its schema: {json.dumps(schema, ensure_ascii=False)}"


def instruct(request: Object, text: str) -> None:
    """Adds to the instructions at the start of the conversation."""
    messages = request["messages"]
    if not messages or messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": []})
    messages[0]["content"] = [*parts_of(messages[0]["content"]), {"type": "text", "text": text}]


def _adapt_media(api: Api, request: Object) -> None:
    """Replaces images and documents that the model cannot read with a note.

    A refusal would be permanent, since a client sends the same history with every later turn.
    """
    provider, unreadable = api.provider, {}
    if not provider.takes_documents or provider.listing.lacks("pdf_input"):
        unreadable["file"] = "document"
    if provider.listing.supports("vision") is False:
        unreadable["image_url"] = "image"
    for message in request["messages"] if unreadable else ():
        for part in message["content"] if isinstance(message["content"], list) else ():
            if what := unreadable.get(part["type"]):
                api.ignored.add(what)
                del part[part["type"]]
                part |= {"type": "text", "text": f"[This {what} was left out, because you cannot read it.]"}


def _adapt_media_in_results(api: Api, request: Object) -> None:
    """Moves tools' images and documents to a user's message, if the API takes only text from a tool.

    That message follows the turn's last result, since nothing may come between a call and its result.
    """
    if api.takes_media_in_results:
        return
    messages: list[Object] = []
    waiting: list[Object] = []
    for message in request["messages"]:
        if waiting and message["role"] in ("user", "assistant"):
            messages.append({"role": "user", "content": waiting})
            waiting = []
        messages.append(message)
        parts = parts_of(message["content"]) if message["role"] == "tool" else []
        if media := [part for part in parts if part["type"] != "text"]:
            waiting += [{"type": "text", "text": f"From the tool call {message['tool_call_id']}:"}, *media]
            message["content"] = text_in(parts) or "Its files follow."
    request["messages"] = [*messages, {"role": "user", "content": waiting}] if waiting else messages


def _adapt_call_ids(api: Api, request: Object) -> None:
    """Replaces tool call ids that are repeated or that this API refuses.

    Another provider may have made them, and some providers repeat theirs.
    """
    used: set[str] = set()
    renamed: dict[str, str] = {}
    for message in request["messages"]:
        for call in message.get("tool_calls", []):
            given = call["id"]
            if given in used or not api.usable_call_id.fullmatch(given):
                call["id"] = digest([len(used), given])[:9]
            used.add(call["id"])
            renamed[given] = call["id"]
        if "tool_call_id" in message:
            message["tool_call_id"] = renamed.get(message["tool_call_id"], message["tool_call_id"])


def _adapt_system_messages(api: Api, request: Object) -> None:
    """Merges adjacent system messages, and moves later ones into a user turn if need be.

    Most servers accept only one system message, at the start.
    """
    messages: list[Object] = []
    # Nothing may come between a call and its result.
    waiting: list[Object] = []
    for message in request["messages"]:
        if message["role"] == "system":
            waiting.append(message)
            continue
        if message["role"] != "tool":
            _place_system_messages(api, messages, waiting)
        messages.append(message)
    _place_system_messages(api, messages, waiting)
    request["messages"] = messages


def _place_system_messages(api: Api, messages: list[Object], waiting: list[Object]) -> None:
    if not waiting:
        return
    parts = [part for message in waiting for part in parts_of(message["content"])]
    waiting.clear()
    if not messages or api.provider.takes_late_system:
        messages.append({"role": "system", "content": parts})
        return
    parts = [{**part, "text": as_reminder(part["text"])} for part in parts]
    if messages[-1]["role"] == "user":
        messages[-1]["content"] = [*parts_of(messages[-1]["content"]), *parts]
    else:
        messages.append({"role": "user", "content": parts})


def as_reminder(text: str) -> str:
    """Wraps a system message's text so that it can be sent in a user turn."""
    return f"<system-reminder>\n{text}\n</system-reminder>"


def _adapt_cache_markers(api: Api, request: Object, *, caches_prompt: bool) -> None:
    messages = request["messages"]
    parts = [
        part for message in messages if isinstance(message["content"], list) for part in message["content"]
    ]
    marked = [one for one in (*request.get("tools", []), *messages, *parts) if "cache_control" in one]
    for one in marked:
        if "prompt_cache_breakpoint" in one and api.takes_cache_breakpoint(one):
            del one["cache_control"]
        elif one.pop("prompt_cache_breakpoint", None) and not api.provider.takes_cache_markers():
            del one["cache_control"]
            api.ignored.add("prompt_cache_breakpoint")
    if not api.provider.takes_cache_markers():
        for one in (request, *marked):
            api.leave_out(one, "cache_control")
        return
    if marker := request.pop("cache_control", None):
        messages[-1]["cache_control"] = marker
    elif caches_prompt and api.provider.model.prompt_caching and not marked:
        api.ignored.discard("prompt_cache_key")
        # The instructions serve other conversations too. The end of the last request is marked again because
        # a provider looks back only twenty blocks for it.
        answers = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
        places = {len(messages) - 1, *(place - 1 for place in answers[-1:] if place)}
        for place in places | ({0} if messages[0]["role"] == "system" else set()):
            if text_in(messages[place]["content"]).strip():
                messages[place]["cache_control"] = _CACHE_MARKER
