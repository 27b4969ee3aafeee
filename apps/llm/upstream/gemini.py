"""Gemini's generateContent. LiteLLM translates the messages and the settings, and reads the stream."""

import json
import re
from types import SimpleNamespace
from typing import Any

from django.utils.functional import cached_property

from apps.llm import provider_state
from apps.llm.pricing import merge_usage, read_gemini_usage
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, objects_of, text_of
from apps.llm.tool_schemas import gemini_parameters
from apps.llm.upstream import litellm_loader
from apps.llm.upstream.base import Api, parts_of, text_in

#: Finish reasons for a failed generation, which may succeed on a retry. LiteLLM reports them as an ordinary
#: stop.
_FAILED_REASONS = (
    "MALFORMED_FUNCTION_CALL",
    "MALFORMED_RESPONSE",
    "UNEXPECTED_TOOL_CALL",
    "TOO_MANY_TOOL_CALLS",
    "MISSING_THOUGHT_SIGNATURE",
    "OTHER",
)
#: Each setting, with the field of `generationConfig` that LiteLLM makes of it if the model takes it.
_SETTINGS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "stop": "stop_sequences",
    "reasoning_effort": "thinkingConfig",
}


class GeminiApi(Api):
    route = "streamGenerateContent"
    is_slow = True
    limits_argument_names = True
    litellm_provider: Any = "gemini"

    _usage: Object = {}

    @classmethod
    async def prepare(cls) -> None:
        await litellm_loader.load()

    @property
    def takes_schema_with_tools(self) -> bool:
        """Gemini refuses the two together before its third generation."""
        model = self.provider.model
        return not re.search(r"gemini-[12]\b", model.base_model or model.model)

    def body(self, request: Object, limit: int | None) -> Object:
        from litellm.llms.vertex_ai.gemini.transformation import transform_request_body

        model = self.provider.model
        name = (model.base_model or model.model).removeprefix("models/")
        if request.get("parallel_tool_calls") is False:
            self.ignored.add("parallel_tool_calls")
        if request.get("reasoning_effort") in ("xhigh", "max"):
            request["reasoning_effort"] = "high"
        given = {one: request[one] for one in (*_SETTINGS, "tool_choice") if one in request}
        parameters = litellm_loader.litellm().get_optional_params(
            model=name, custom_llm_provider=self.litellm_provider, drop_params=True, max_tokens=limit, **given
        )
        messages = list(map(_message, request["messages"]))
        body: Object = dict(
            transform_request_body(messages, name, dict(parameters), self.litellm_provider, {}, None)
        )
        config = body.get("generationConfig", {})
        self.ignored |= {one for one, field in _SETTINGS.items() if one in given and field not in config}
        # For a model that it does not know, LiteLLM would only mention the answer's schema in the prompt.
        if shape := request.get("response_format"):
            schema = {"responseJsonSchema": shape["json_schema"]["schema"]} if "json_schema" in shape else {}
            body["generationConfig"] = {**config, "responseMimeType": "application/json", **schema}
        # Tools are declared here too, since LiteLLM would declare every untyped value as an object.
        declarations = [self._declaration(tool["function"]) for tool in request.get("tools", [])]
        return {**body, "tools": [{"function_declarations": declarations}]} if declarations else body

    def _declaration(self, function: Object) -> Object:
        self.leave_out(function, "strict")
        parameters = gemini_parameters(function["parameters"])
        return {"name": function["name"], "description": function["description"], **parameters}

    def read(self, chunk: Object) -> str:
        translated = self._parser.chunk_parser(chunk)
        choices = (
            translated.model_dump(include={"choices"}, exclude_none=True, warnings=False)
            if translated
            else {}
        )
        for delta in (object_of(choice.get("delta")) for choice in objects_of(choices.get("choices"))):
            _keep_only_signatures(delta)
        text = self.completion.add(choices)
        self._usage = merge_usage(self._usage, chunk.get("usageMetadata"))
        self.completion.usage = read_gemini_usage(self._usage)
        for reason in (text_of(one.get("finishReason")) for one in objects_of(chunk.get("candidates"))):
            if reason == "MAX_TOKENS":
                # LiteLLM would report a cut-off answer as complete if it contains a tool call.
                self.completion.finish_reason = "length"
            elif reason not in ("", "STOP", "FINISH_REASON_UNSPECIFIED"):
                self.completion.stop_reason = reason
                if reason in _FAILED_REASONS:
                    self.completion.finish_reason = "error"
                elif self.completion.finish_reason != "content_filter":
                    self.completion.finish_reason = reason
        return text

    def state(self) -> Object:
        """The state to send back. Gemini wants only the signatures of its thoughts, and not their text."""
        state = super().state()
        signed = state.pop("message", {}).get("provider_specific_fields")
        return {**state, "message": {"provider_specific_fields": signed}} if signed else state

    @cached_property
    def _parser(self) -> Any:
        from litellm.llms.vertex_ai.gemini.vertex_and_google_ai_studio_gemini import ModelResponseIterator

        no_logging: Any = SimpleNamespace(optional_params={}, litellm_params={})
        return ModelResponseIterator(None, sync_stream=True, logging_obj=no_logging)


def _keep_only_signatures(delta: Object) -> None:
    """Removes the copies of a call's signature that LiteLLM puts on the message and in the call's id."""
    signatures = object_of(delta.pop("provider_specific_fields", None)).get("thought_signatures")
    calls = objects_of(delta.get("tool_calls"))
    for call in calls:
        call["id"] = text_of(call.get("id")).partition("__thought__")[0]
    if signatures and not calls:
        delta["provider_specific_fields"] = {"thought_signatures": signatures}


def _message(message: Object) -> Object:
    sent = {
        **message.get("state", {}).get("message", {}),
        "role": message["role"],
        "content": message["content"],
    }
    if message["role"] == "tool":
        text = text_in(message["content"])
        # LiteLLM would send such a text as an image.
        sent["content"] = json.dumps({"content": text}) if text.lstrip()[:5].lower() == "data:" else text
        sent["tool_call_id"] = message["tool_call_id"]
    for part in parts_of(message["content"]):
        if url := part.get("file", {}).pop("file_url", None):
            part["file"] = {"file_id": url, "format": "application/pdf"}
    if calls := message.get("tool_calls"):
        sent["tool_calls"] = [provider_state.call_with_state(message, number) for number in range(len(calls))]
    return sent
