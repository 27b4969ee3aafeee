"""Targets for the /v1 requests that count a conversation's tokens or compact it."""

from dataclasses import replace
from decimal import Decimal
from http import HTTPStatus
from typing import Any

from apps.egress.replies import parsed
from apps.ledger.charges import Charge
from apps.ledger.outcomes import AttemptResult
from apps.llm import failures
from apps.llm.protocols import MESSAGES, RESPONSES
from apps.llm.protocols.responses_translated import items_in
from apps.llm.protocols.translation import MARK, Translation
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of
from apps.llm.targets.chat_base import MOST_UNLISTED_OUTPUT_TOKENS
from apps.llm.targets.passed_through import PassedThrough
from apps.llm.targets.translated import Translated
from apps.ports import Attempt, Failure, Reply

_COUNTING_ROUTES = {MESSAGES: "messages/count_tokens", RESPONSES: "responses/input_tokens"}
_COMPACTING_ROUTE = "responses/compact"
_FREE = Charge("model", "not_billed", Decimal(0))
_SUMMARISE = (
    "Summarise this conversation for a model that will carry it on, and will see only the user's messages "
    "and your summary. Give what has been done and found, every change that was made, what was decided, and "
    "what remains to do. Keep names, paths and numbers exact. Call no tool."
)
_SUMMARY_HEADING = "This is a summary of the conversation so far:\n\n"


class Counted(PassedThrough):
    """Counts a request's tokens.

    A provider of the same protocol counts for free. For any other, SOIT estimates and sends no request.
    """

    @property
    def shows_health(self) -> bool:
        return False

    @property
    def takes_allowance(self) -> bool:
        return False

    def url_for(self, arguments: Any) -> str | None:
        return self.provider.url(_COUNTING_ROUTES[self.protocol]) if self.is_native else None

    def worst_case(self, arguments: Any) -> Charge:
        return _FREE

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        named = {"object": "response.input_tokens"} if self.protocol is RESPONSES else {}
        estimate = Reply({**named, "input_tokens": self.prompt.usual_tokens}, _FREE)
        if not self.is_native:
            return estimate
        request, _ = await self._body(attempt, arguments, None)
        request.pop("max_tool_calls", None)
        try:
            async with self._post(
                attempt, request, _COUNTING_ROUTES[self.protocol], self._headers
            ) as response:
                body = await parsed(response)
        except Failure as failure:
            # Many servers that have the Responses API lack this part of it.
            lacks_the_route = failure.error.details.get("status") in (
                HTTPStatus.NOT_FOUND,
                HTTPStatus.METHOD_NOT_ALLOWED,
            )
            if lacks_the_route and self.protocol is RESPONSES:
                return estimate
            raise
        if "input_tokens" not in object_of(body):
            raise failures.garbled(self.model, body, has_begun=False)
        return Reply(body, _FREE)


class Compacted(PassedThrough):
    """Passes compaction through.

    The route takes no output limit, so under a budget the model's maximum is reserved.
    """

    @property
    def takes_allowance(self) -> bool:
        return False

    @property
    def _most_output(self) -> int:
        own = (
            self.provider.listing.max_output_tokens
            or self.model.max_output_tokens
            or MOST_UNLISTED_OUTPUT_TOKENS
        )
        return own if self.is_bounded else super()._most_output

    def url_for(self, arguments: Any) -> str:
        return self.provider.url(_COMPACTING_ROUTE)

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        request, _ = await self._body(attempt, arguments, None)
        request.pop("max_tool_calls", None)
        attempt.activity.meter = lambda: self._charge_so_far(attempt, None, 0)
        async with self._post(attempt, request, _COMPACTING_ROUTE) as response:
            return self._reply_of(attempt, await self._whole(response))


class Summarised(Translated):
    """Stands in for compaction with a summary. That is a plain message, so the gates can read it later."""

    def _translate(self, arguments: Object) -> Translation:
        asked = [*items_in(arguments), {"role": "user", "content": _SUMMARISE}]
        return super()._translate({**arguments, "input": asked, "tool_choice": "none"})

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        reply = await super().send(attempt, arguments)
        response, (summary, _) = reply.result, RESPONSES.text_and_tool_names(reply.result)
        if response["status"] != "completed" or not summary.strip():
            failure = failures.broken(
                self.model, AttemptResult.REJECTED, "gave no whole summary, so nothing was compacted."
            )
            failure.charge = reply.charge
            raise failure
        earlier = [*arguments[MARK].get("earlier", []), *items_in(arguments)]
        kept = [
            item
            for item in earlier
            if item.get("role") in ("system", "developer", "user") and not _is_summary(item)
        ]
        output = [*kept, {"role": "user", "content": _SUMMARY_HEADING + summary}]
        envelope = {name: response[name] for name in ("id", "created_at", "usage")}
        return replace(
            reply, result={**envelope, "object": "response.compaction", "output": list(map(_as_item, output))}
        )


def _as_item(item: Object) -> Object:
    text = item.get("content")
    content = {"content": [{"type": "input_text", "text": text}]} if isinstance(text, str) else {}
    return {"type": "message", **item, **content}


def _is_summary(item: Object) -> bool:
    """Whether the item is an earlier summary, which the new summary replaces."""
    match _as_item(item):
        case {"content": [{"text": str(text)}]}:
            return text.startswith(_SUMMARY_HEADING)
    return False
