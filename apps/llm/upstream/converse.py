"""Bedrock's Converse API. LiteLLM translates the messages and the settings, and reads the stream."""

import json
from collections.abc import Collection
from typing import Any

from django.utils.functional import cached_property

from apps.llm.pricing import Usage, count
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.llm.upstream import litellm_loader
from apps.llm.upstream.adaptation import instruct
from apps.llm.upstream.base import Api, parts_of, text_in

_SETTINGS = ("temperature", "top_p", "stop", "reasoning_effort", "tool_choice")
_EVENTS = (
    "messageStart",
    "contentBlockStart",
    "contentBlockDelta",
    "contentBlockStop",
    "messageStop",
    "metadata",
)
_FINISH_REASONS = {
    **dict.fromkeys(["end_turn", "stop_sequence"], "stop"),
    "tool_use": "tool_calls",
    **dict.fromkeys(["max_tokens", "model_context_window_exceeded"], "length"),
    **dict.fromkeys(["guardrail_intervened", "content_filtered"], "content_filter"),
    **dict.fromkeys(["malformed_model_output", "malformed_tool_use"], "error"),
}
_USUAL_REASONS = ("end_turn", "stop_sequence", "tool_use", "max_tokens")
#: Converse refuses a conversation that a user does not open.
_OPENING = "(The conversation begins.)"


class ConverseApi(Api):
    route = "converse-stream"
    is_slow = True
    limits_argument_names = True

    @classmethod
    async def prepare(cls) -> None:
        await litellm_loader.load()

    @classmethod
    def takes_document(cls, url: str, *, beside: Collection[str]) -> bool:
        # Five, of 4.5 MB each. Their names must differ, and LiteLLM names each by its content.
        return len(beside) < 5 and len(url) <= 6_000_000 and url not in beside

    def body(self, request: Object, limit: int | None) -> Object:
        from litellm.llms.bedrock.chat.converse_transformation import AmazonConverseConfig

        config, name = AmazonConverseConfig(), self._name
        if request.pop("response_format", {}).get("type") == "json_object":
            instruct(request, "Answer with one JSON object.")
        if request.get("parallel_tool_calls") is False:
            self.ignored.add("parallel_tool_calls")
        if request.get("tool_choice") == "none":
            # The API has no such choice. LiteLLM writes earlier calls as text if there are no tools.
            request = {
                field: value for field, value in request.items() if field not in ("tools", "tool_choice")
            }
        self.leave_out(request, *set(_SETTINGS).difference(config.get_supported_openai_params(name)))
        for tool in request.get("tools", []):
            self.leave_out(tool["function"], "strict")
        if request.get("temperature", 0) > 1:
            request["temperature"] = 1
            self.ignored.add("temperature")
        given = {one: request[one] for one in (*_SETTINGS, "tools") if one in request}
        given |= {"max_tokens": limit} if limit else {}
        parameters = config.map_openai_params(given, {}, name, drop_params=True)
        messages: Any = list(map(self._message, request["messages"]))
        first = next((at for at, one in enumerate(messages) if one["role"] != "system"), len(messages))
        if [one["role"] for one in messages[first : first + 1]] != ["user"]:
            messages.insert(first, {"role": "user", "content": _OPENING})
        return dict(config.transform_request(name, messages, parameters, {"drop_params": True}, {}))

    def _message(self, message: Object) -> Object:
        state = message.pop("state", {}).get("message", {})
        for part in parts_of(message["content"]):
            link = part.get("file", {}).get("file_url") or part.get("image_url", {}).get("url", "data:")
            if not link.startswith("data:"):
                raise ValueError("Bedrock does not fetch links. Send the image or the document itself.")
        if message["role"] == "tool" and not text_in(message["content"]).strip():
            # It refuses blank text.
            message["content"] = "(No output.)"
        # LiteLLM would send reasoning that has no signature as part of the answer.
        signed = [
            one for one in objects_of(state.get("thinking_blocks")) if one.get("signature") or one.get("data")
        ]
        return {**message, "thinking_blocks": signed} if signed else message

    def read(self, chunk: Object) -> str:
        [(name, event)] = chunk.items()
        completion = self.completion
        if name not in _EVENTS:
            return ""
        if name == "metadata":
            completion.usage = _usage_in(object_of(event.get("usage"))) or completion.usage
        elif name == "messageStop":
            reason = text_of(event.get("stopReason"))
            completion.finish_reason = _FINISH_REASONS.get(reason, reason)
            completion.stop_reason = "" if reason in _USUAL_REASONS else reason
        else:
            translated = self._parser.converse_chunk_parser(event)
            choices = translated.model_dump(include={"choices"}, exclude_none=True, warnings=False)
            for choice in objects_of(choices.get("choices")):
                choice.pop("finish_reason", None)
                object_of(choice.get("delta")).pop("provider_specific_fields", None)
            return completion.add(choices)
        return ""

    @property
    def _name(self) -> str:
        return self.provider.model.base_model or self.provider.model.model

    @cached_property
    def _parser(self) -> Any:
        from litellm.llms.bedrock.chat.invoke_handler import AWSEventStreamDecoder

        return AWSEventStreamDecoder(self._name)


class UnstreamedConverseApi(ConverseApi):
    route = "converse"

    def read(self, chunk: Object) -> str:
        """Reads the whole answer as the events that a stream would have had."""
        events: list[Object] = [{"messageStart": {"role": "assistant"}}]
        for index, block in enumerate(chunk["output"]["message"]["content"]):
            where = {"contentBlockIndex": index}
            if call := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
                events.append({"contentBlockStart": {**where, "start": start}})
                block = {"toolUse": {"input": json.dumps(call["input"])}}
            elif reasoning := block.get("reasoningContent"):
                block = {"reasoningContent": reasoning.get("reasoningText", reasoning)}
            events += [{"contentBlockDelta": {**where, "delta": block}}, {"contentBlockStop": where}]
        return "".join(map(super().read, [*events, {"messageStop": chunk}, {"metadata": chunk}]))


def _usage_in(usage: Object) -> Usage | None:
    """Bedrock's count of the input leaves out what the cache had or took."""
    if not usage:
        return None
    for_an_hour = (one for one in objects_of(usage.get("cacheDetails")) if one.get("ttl") == "1h")
    return Usage(
        input_tokens=count(usage, "inputTokens"),
        cache_read_tokens=count(usage, "cacheReadInputTokens"),
        cache_write_tokens=count(usage, "cacheWriteInputTokens"),
        hour_cache_write_tokens=sum(count(one, "inputTokens") for one in for_an_hour),
        output_tokens=count(usage, "outputTokens"),
    )
