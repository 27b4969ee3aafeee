"""OpenAI's chat completions, which most other servers speak too."""

import re

from apps.llm import provider_state
from apps.llm.request_fields import Object
from apps.llm.response_fields import objects_of, text_of
from apps.llm.think_tags import CLOSING, OPENING
from apps.llm.upstream.base import Api, parts_of, text_in


class ChatApi(Api):
    route = "chat/completions"
    usable_call_id = re.compile(".{1,40}")

    def body(self, request: Object, limit: int | None) -> Object:
        for tool in request.get("tools", []):
            # Servers of this protocol take a marker only on a part, where it covers the tools as well.
            self.leave_out(tool, "cache_control")
        return {
            **request,
            "messages": [self._message(message) for message in request["messages"]],
            "model": self.provider.model.model,
            **dict.fromkeys(self.provider.limit_fields() if limit else (), limit),
            "stream": True,
            "stream_options": {"include_usage": True},
        }

    def read(self, chunk: Object) -> str:
        return self.completion.add(chunk)

    def state(self) -> Object:
        thought = "".join(self.completion.tagged_reasonings) if self.completion.calls else ""
        return {**super().state(), **({"tagged_reasoning": thought} if thought else {})}

    def binds(self, state: Object) -> bool:
        """Whether the state is Claude's signed thinking, which keeps Anthropic's rules through a reseller."""
        fields = state.get("message", {})
        formats = (text_of(part.get("format")) for part in objects_of(fields.get("reasoning_details")))
        return "thinking_blocks" in fields or any(name.startswith("anthropic") for name in formats)

    def _message(self, message: Object) -> Object:
        state = message.get("state", {})
        sent = {**state.get("message", {}), "role": message["role"], "content": self._content(message)}
        if "tagged_reasoning" in state:
            sent["content"] = f"{OPENING}{state['tagged_reasoning']}{CLOSING}\n\n{message['content'] or ''}"
        if "tool_call_id" in message:
            sent["tool_call_id"] = message["tool_call_id"]
        if calls := message.get("tool_calls"):
            sent["tool_calls"] = [
                provider_state.call_with_state(message, number) for number in range(len(calls))
            ]
        self.provider.complete_message(sent)
        return sent

    def _content(self, message: Object) -> str | list[Object] | None:
        """The message's content, as plain text if that loses nothing: some servers take nothing else."""
        if not (parts := parts_of(message["content"])):
            return None if message["content"] is None else ""
        if "cache_control" in message:
            parts[-1] = {**parts[-1], "cache_control": message["cache_control"]}
        for part in parts:
            if url := part.get("file", {}).pop("file_url", None):
                # The protocol has no field for a link. Those servers that fetch one take it here.
                part["file"]["file_data"] = url
        is_plain = all(part.keys() == {"type", "text"} for part in parts)
        return text_in(parts) if is_plain else parts
