"""An agent that runs its own tools, in each protocol, through the real SDKs."""

import json
from typing import NamedTuple

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}, "amount": {"type": "number"}}}
TOOLS = ("lookup", "refund")


class Heard(NamedTuple):
    text: str
    #: Each is a tool's name and its arguments.
    calls: list
    #: Whether the answer says that it waits for tools' results.
    wants_results: bool


class Chat:
    def __init__(self, doors, *, streams=False, **options):
        self._doors, self._streams, self._options = doors, streams, {"model": "fast", **options}
        self.history, self._ids = [], []

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self.ask()

    def give(self, *results):
        """Sends the results of the last answer's calls."""
        self.history += self._results(list(zip(self._ids, results, strict=True)))
        return self.ask()

    def ask(self):
        tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]
        completions, request = self._doors.openai.chat.completions, {"messages": self.history, "tools": tools}
        if self._streams:
            with completions.stream(**request, **self._options) as stream:
                choice = stream.get_final_completion().choices[0]
        else:
            choice = completions.create(**request, **self._options).choices[0]
        message = choice.message.model_dump(exclude_none=True)
        assert message["role"] == "assistant"
        calls = message.get("tool_calls", [])
        for call in calls:
            call.pop("index", None)
        self.history.append(message)
        self._ids = [call["id"] for call in calls]
        made = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]
        return Heard(message.get("content", ""), made, choice.finish_reason == "tool_calls")

    def _results(self, pairs):
        return [{"role": "tool", "tool_call_id": call_id, "content": text} for call_id, text in pairs]


class Messages(Chat):
    def ask(self):
        tools = [{"name": name, "input_schema": SCHEMA} for name in TOOLS]
        messages = self._doors.anthropic.messages
        request = {"messages": self.history, "tools": tools, "max_tokens": 4000, **self._options}
        if self._streams:
            with messages.stream(**request) as stream:
                message = stream.get_final_message()
        else:
            message = messages.create(**request)
        blocks = [block.model_dump(exclude_none=True) for block in message.content]
        self.history.append({"role": "assistant", "content": blocks})
        calls = [block for block in blocks if block["type"] == "tool_use"]
        self._ids = [call["id"] for call in calls]
        text = "".join(block.get("text", "") for block in blocks)
        return Heard(text, [(one["name"], one["input"]) for one in calls], message.stop_reason == "tool_use")

    def _results(self, pairs):
        blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": text} for call_id, text in pairs]
        return [{"role": "user", "content": blocks}]


class Responses(Chat):
    def ask(self):
        tools = [{"type": "function", "name": name, "parameters": SCHEMA, "strict": False} for name in TOOLS]
        responses = self._doors.openai.responses
        request = {"input": self.history, "tools": tools, "store": False, **self._options}
        request["include"] = ["reasoning.encrypted_content"]
        if self._streams:
            with responses.stream(**request) as stream:
                done = [event.item for event in stream if event.type == "response.output_item.done"]
                response = stream.get_final_response()
            # Codex reads only the first of these, and the SDKs only the second.
            assert [item.id for item in done] == [item.id for item in response.output]
        else:
            response = responses.create(**request)
        self.history += [item.model_dump(exclude_none=True) for item in response.output]
        calls = [item for item in response.output if item.type == "function_call"]
        self._ids = [call.call_id for call in calls]
        return Heard(
            response.output_text, [(one.name, json.loads(one.arguments)) for one in calls], bool(calls)
        )

    def compact(self, *results):
        """Has its history, with the results of the last answer's calls, replaced by a shorter one."""
        body = {"model": "fast", "input": self.history + self._results(zip(self._ids, results, strict=True))}
        response = self._doors.http.post(
            "/v1/responses/compact", json=body, headers=self._options.get("extra_headers")
        )
        self.history = response.raise_for_status().json()["output"]

    def _results(self, pairs):
        return [{"type": "function_call_output", "call_id": one, "output": text} for one, text in pairs]


PROTOCOLS = (Chat, Messages, Responses)


def calls_in(api):
    """Each tool call's tool and status, the oldest first."""
    return [(call["tool"].removeprefix("tool:client:"), call["status"]) for call in api.all("/tool-calls")][
        ::-1
    ]
