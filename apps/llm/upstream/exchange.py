"""One request to a chat model in the API that suits it, and the answer as it arrives."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing

import httpx
from django.utils.functional import cached_property

from apps.core.data.text import map_text, well_formed
from apps.core.limits import MAX_REPLY_BYTES
from apps.core.loop import in_turn
from apps.egress.replies import ReplyTooLarge
from apps.llm import events, failures, provider_state
from apps.llm.adjustments import Adjustment
from apps.llm.request_fields import Object
from apps.llm.upstream import answer_schemas, argument_names
from apps.llm.upstream.adaptation import adapt
from apps.llm.upstream.base import Api


class ChatExchange:
    def __init__(
        self, api: Api, request: Object, adjustments: Collection[str], *, caches_prompt: bool
    ) -> None:
        self.api, self.completion, self._model = api, api.completion, api.provider.model
        self._owner = provider_state.owner_of(self._model, api.route)
        # This also makes a copy, which the steps below change.
        self._request = request = map_text(request, well_formed)
        if Adjustment.NO_SAMPLING in adjustments:
            api.leave_out(request, "temperature", "top_p", "stop")
        schema = request.pop(answer_schemas.FIELD, None)
        is_wanted = schema is not None and Adjustment.NO_SCHEMA not in adjustments
        #: The request has a schema that it can do without.
        self.offers_schema = is_wanted and answer_schemas.offer(api, request, schema)
        adapt(api, request, caches_prompt=caches_prompt)
        self.stand_ins = argument_names.replace_in(request) if api.limits_argument_names else {}
        self.sends_state = provider_state.keep_usable(
            request, "" if Adjustment.NO_STATE in adjustments else self._owner
        )

    async def body(self, limit: int | None) -> Object:
        # The API gets a copy, since an answer's state is bound to the request as it stands now.
        request = map_text(self._request, str)
        try:
            if self.api.is_slow:
                return await in_turn(self.api.body, request, limit)
            return self.api.body(request, limit)
        except Exception as error:
            raise failures.untranslatable(self._model, str(error)) from None

    async def read(self, response: httpx.Response) -> AsyncGenerator[str]:
        """Adds each event to `completion`, and yields the text that it adds."""
        completion, is_whole = self.completion, False
        async with aclosing(events.events_in(response)) as chunks:
            async for chunk in chunks:
                if is_whole := chunk is events.DONE:
                    await events.wait_for_close(chunks)
                    break
                yield self._read(chunk)
                if completion.size > MAX_REPLY_BYTES:
                    raise ReplyTooLarge
        if not completion.has_choice or not (is_whole or completion.finish_reason):
            raise failures.unfinished(self._model)
        yield completion.finish()

    def state(self) -> Object:
        """The state in the answer so far that the provider wants back, with its owner. Empty if none."""
        if not (state := self.api.state()):
            return {}
        return {"owner": self._owner, **({"prefix": self._prefix} if self.api.binds(state) else {}), **state}

    @cached_property
    def _prefix(self) -> str:
        return provider_state.prefix_of(self._request)

    def _read(self, chunk: object) -> str:
        has_begun = bool(self.completion.size)
        if not isinstance(chunk, dict):
            raise failures.garbled(self._model, chunk, has_begun=has_begun)
        if events.is_error(chunk):
            raise failures.reported(self._model, chunk, has_begun=has_begun)
        try:
            return self.api.read(chunk)
        except Exception:
            raise failures.garbled(self._model, chunk, has_begun=has_begun) from None
