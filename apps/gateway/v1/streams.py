"""A model's answer as server-sent events, framed as each protocol has it."""

import time
from typing import Any

from apps.core.errors import Code, SoitError
from apps.gateway import errors
from apps.gateway.exchanges import RUN_ID, Exchange
from apps.llm.client_calls import CLIENT_CALLS
from apps.llm.protocols import CHAT, RESPONSES, Protocol
from apps.llm.protocols.base import Event
from apps.llm.protocols.pieces import fresh_id
from apps.llm.protocols.responses_translated import OWN_RESPONSE
from apps.llm.response_fields import object_of

#: The Responses API's code for a failure that has none from the provider, by its status.
_CODES = {400: "invalid_prompt", 402: "insufficient_quota", 403: "invalid_prompt", 429: "rate_limit_exceeded"}


class Stream:
    """Writes a call's events to the client, as a `ports` listener.

    The base class uses Anthropic's protocol.
    """

    def __init__(self, protocol: Protocol, exchange: Exchange, request: dict[str, Any]) -> None:
        self._protocol, self._exchange, self._request = protocol, exchange, request
        self.has_begun = False
        self.is_gone = exchange.is_gone
        self._calls = CLIENT_CALLS[protocol].new_filter()
        exchange.keep_alive = self._keep_alive

    async def hear(self, run_id: str, event: Event) -> None:
        self._exchange.reply_headers[RUN_ID] = run_id
        await self._write_unless_held(event)

    async def catch_up(self, answer: dict[str, Any]) -> None:
        """Sends an answer that arrived whole, or from the ledger, as far as its first tool call."""
        for event in () if self.has_begun else self._protocol.events_of(answer):
            await self._write_unless_held(event)

    async def finish(self, answer: dict[str, Any], delivered: dict[str, Any]) -> None:
        """Ends the stream of the model's `answer`, which the gates have made into `delivered`."""
        async with self._exchange.ending():
            await self.catch_up(answer)
            for event in self._calls.rest(answer, delivered):
                await self._write(event)
            last = self._protocol.last_event(delivered)
            await (self._exchange.write("[DONE]") if last is None else self._write(last))

    def takes_as_event(self, error: SoitError) -> bool:
        """Whether clients expect this error as an event, even when the stream has not started."""
        return False

    async def fail(self, error: SoitError) -> None:
        async with self._exchange.ending():
            await self._write_error(error)

    async def _write_unless_held(self, event: Event) -> None:
        if (passed := self._calls.add(event)) is not None:
            await self._write(passed)
        self._exchange.is_waiting |= self._calls.is_holding
        self.has_begun = self._exchange.has_begun or self._calls.is_holding

    async def _keep_alive(self) -> None:
        event = self._calls.keep_alive() if self._calls.is_holding else None
        await (self._exchange.write_comment() if event is None else self._write(event))

    async def _write(self, event: Event) -> None:
        await self._exchange.write(event, str(event.get("type", "")))

    async def _write_error(self, error: SoitError) -> None:
        await self._write(errors.as_anthropic(error))


class _ChatStream(Stream):
    async def _write(self, event: Event) -> None:
        """Drops the usage chunk, which SOIT always requests, unless the client asked: it has no choices."""
        if event.get("choices") or object_of(self._request.get("stream_options")).get("include_usage"):
            await self._exchange.write(
                {
                    "object": "chat.completion.chunk",
                    "id": "",
                    "created": 0,
                    "model": "",
                    "choices": [],
                    **event,
                }
            )

    async def _write_error(self, error: SoitError) -> None:
        await self._exchange.write(errors.as_openai(error))


class _ResponsesStream(Stream):
    _written = 0
    _response: Event = {}

    def takes_as_event(self, error: SoitError) -> bool:
        """Codex compacts its history only after a `response.failed` that says that the context is full."""
        return error.code is Code.CONTEXT_EXCEEDED or bool(_failed_response_in(error))

    async def _write(self, event: Event) -> None:
        self._response = object_of(event.get("response")) or self._response
        self._written += 1
        await super()._write({**event, "sequence_number": self._written - 1})

    async def _write_error(self, error: SoitError) -> None:
        """Sends both events, as OpenAI does: its SDKs raise on `error`, and Codex reads `response.failed`."""
        shaped = errors.as_openai(error)
        described = shaped["error"]
        unnamed = {
            "id": fresh_id(OWN_RESPONSE),
            "object": "response",
            "created_at": int(time.time()),
            "output": [],
        }
        response = {**unnamed, **self._response, "status": "failed"}
        code = described["provider_code"] or _CODES.get(errors.status_of(error), "server_error")
        response["error"] = {"code": code, "message": described["message"], "soit_code": error.code}
        await self._write({**described, **shaped, "type": "error"})
        await self._write({"type": "response.failed", "response": response, **shaped})


def _failed_response_in(error: SoitError) -> Event:
    event = object_of(error.details.get("body"))
    return object_of(event.get("response")) if event.get("type") == "response.failed" else {}


def stream_for(protocol: Protocol, exchange: Exchange, request: dict[str, Any]) -> Stream:
    kinds: dict[Protocol, type[Stream]] = {CHAT: _ChatStream, RESPONSES: _ResponsesStream}
    return kinds.get(protocol, Stream)(protocol, exchange, request)
