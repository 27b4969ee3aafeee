"""One attempt at an MCP tool."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any

import httpx

from apps.core.data.text import map_text, well_formed
from apps.core.errors import Code, SoitError
from apps.core.limits import MAX_RESULT_FILES
from apps.core.loop import compute, compute_on
from apps.egress.replies import ReplyTooLarge
from apps.ledger.actions.questions import Answered
from apps.ledger.charges import Charge
from apps.ledger.models import Effect
from apps.ledger.outcomes import AttemptResult
from apps.ports import Attempt, Failure
from apps.ports.targets import Asking, Reply
from apps.tools.auth import auth_header, token_failure
from apps.tools.mcp import open_calls, results, sdk, sessions, side_streams, transport
from apps.tools.mcp.transport import Endpoint, Message, Refused, Session, UnreadableReply
from apps.tools.models import Tool

#: The key for the single question that a server asks while a call's stream stays open.
_ONLY = "input"
_WITHDRAW_SECONDS = 10

_withdrawals: set[asyncio.Task[None]] = set()


class ToolCall:
    def __init__(self, tool: Tool, secret_ids: Mapping[str, str], attempt: Attempt, price: Charge) -> None:
        assert tool.server is not None
        self._tool, self._server, self._attempt, self._price = tool, tool.server, attempt, price
        self._auth = auth_header(
            tool.server.auth, lambda name: attempt.secrets[secret_ids[name]], attempt.token
        )
        account = attempt.token.facts["connection_id"] if attempt.token else str(tool.server.auth)
        self._key = tool.server.id, tool.server.url, account, attempt.caller

    async def make(self, arguments: dict[str, Any]) -> Reply:
        answered = self._attempt.answered
        try:
            if answered is not None and answered.state["url"] != self._server.url:
                result = AttemptResult.UNKNOWN if answered.is_held_open else AttemptResult.REJECTED
                raise Failure(result, self._error("asked for input, and its server has another URL now."))
            if answered is not None and answered.is_held_open:
                return await self._resume(answered)
            session = await self._session()
            try:
                return await self._call(session, map_text(arguments, well_formed), answered)
            except Refused as refusal:
                raise await self._failure(refusal, session) from None
        except UnreadableReply:
            raise Failure(AttemptResult.UNKNOWN, self._error("got no answer that could be read.")) from None

    async def _session(self) -> Session:
        attempt, server = self._attempt, self._server
        endpoint = Endpoint(attempt.client, server.url, self._auth, is_preliminary=True)
        try:
            return await sessions.session_for(
                self._key, endpoint, server.protocol, must_be_live=self._tool.effect == Effect.WRITE
            )
        except (UnreadableReply, ReplyTooLarge) as error:
            raise Failure(
                AttemptResult.UNSENT, self._error(f"was not sent: the handshake failed. {error}")
            ) from None
        except Refused as refusal:
            refused = self._error(f"was not sent: its server answered {refusal} to the handshake.", refusal)
            if failure := await token_failure(attempt.token, refusal.response, refused):
                # The call itself was not sent, so the first retry with a new token does not count as an
                # attempt.
                if failure.ending is AttemptResult.DECLINED:
                    failure.ending = AttemptResult.WITHDRAWN if attempt.number == 1 else AttemptResult.UNSENT
                raise failure from None
            raise Failure(AttemptResult.UNSENT, refused) from None

    async def _call(self, session: Session, arguments: dict[str, Any], answered: Answered | None) -> Reply:
        params: Message = {"name": self._tool.own_name, "arguments": arguments}
        headers = {"Idempotency-Key": self._attempt.idempotency_key}
        if session.version == transport.MODERN:
            mirrored = sdk.headers().x_mcp_header_map(self._tool.input_schema)
            headers |= sdk.headers().mcp_param_headers(mirrored, arguments)
        if answered is not None:
            responses = {key: results.response_to(answer) for key, answer in answered.answers.items()}
            params |= {"inputResponses": map_text(responses, well_formed)} if responses else {}
            params |= {} if (state := answered.state["own"]) is None else {"requestState": state}
        messages, is_kept = self._conversation(session, params, headers), False
        try:
            message = await anext(messages)
            while "method" in message and not (
                await compute(results.ask_in, message) and open_calls.has_room()
            ):
                await self._cancel(session, message)
                message = await anext(messages)
            if is_kept := "method" in message:
                open_calls.keep_listening(
                    self._attempt,
                    messages,
                    message,
                    partial(self._cancel, session),
                    partial(self._keep_late, session),
                )
            return await compute_on(message, self._outcome, session, message)
        finally:
            if not is_kept:
                await asyncio.shield(messages.aclose())

    async def _conversation(
        self, session: Session, params: Message, headers: dict[str, str]
    ) -> AsyncGenerator[Message]:
        async with self._own_endpoint(is_preliminary=False) as endpoint:
            messages = transport.send_request(
                endpoint, session, "tools/call", params, headers, on_given_up=partial(self._give_up, session)
            )
            if session.id:
                messages = side_streams.alongside(session, self._own_endpoint, messages)
            async with aclosing(messages):
                async for message in messages:
                    yield message

    def _give_up(self, session: Session, request_id: int) -> None:
        """Cancels the call in the background. In the sessionless revision, closing its stream has done so."""

        async def withdraw() -> None:
            with suppress(httpx.HTTPError, ReplyTooLarge, TimeoutError):
                async with asyncio.timeout(_WITHDRAW_SECONDS), self._own_endpoint() as endpoint:
                    await transport.withdraw(endpoint, session, request_id)

        if session.version != transport.MODERN:
            _withdrawals.add(task := asyncio.create_task(withdraw()))
            task.add_done_callback(_withdrawals.discard)

    @asynccontextmanager
    async def _own_endpoint(self, *, is_preliminary: bool = True) -> AsyncIterator[Endpoint]:
        """An endpoint with its own client, which may outlive the attempt."""
        async with self._attempt.open_client() as client:
            yield Endpoint(client, self._server.url, self._auth, is_preliminary)

    async def _resume(self, answered: Answered) -> Reply:
        state = answered.state
        session = Session(state["version"], state["session"])

        async def send_answer() -> None:
            response = {"id": state["request"], "result": results.response_to(answered.answers[_ONLY])}
            endpoint = Endpoint(self._attempt.client, self._server.url, self._auth)
            if not (await transport.tell(endpoint, session, map_text(response, well_formed))).is_success:
                raise UnreadableReply

        try:
            message = await open_calls.next_message(answered.question_id, send_answer)
            return await compute_on(message, self._outcome, session, message)
        except Refused as refusal:
            raise await self._failure(refusal, session) from None

    async def _cancel(self, session: Session, request: Message) -> None:
        async with self._own_endpoint() as endpoint:
            await transport.cancel(endpoint, session, request)

    async def _keep_late(self, session: Session, message: Message) -> None:
        with suppress(UnreadableReply):
            try:
                await self._attempt.keep_late(await compute_on(message, self._outcome, session, message))
            except Refused as refusal:
                await self._attempt.keep_late(await self._failure(refusal, session))
            except Failure as failure:
                await self._attempt.keep_late(failure)

    def _outcome(self, session: Session, message: Message) -> Reply:
        if "method" in message:
            if (ask := results.ask_in(message)) is None:
                raise UnreadableReply
            state = {
                "url": self._server.url,
                "version": session.version,
                "session": session.id,
                "request": message["id"],
            }
            raise Asking({_ONLY: ask}, state, is_held_open=True)
        result = transport.result_of(message)
        if result.get("resultType") == "input_required" and session.version == transport.MODERN:
            raise self._asking(result)
        if result.get("resultType", "complete") != "complete":
            raise UnreadableReply
        value, files = results.stored(result)
        meta = results.meta_of(result)
        if len(files) > MAX_RESULT_FILES:
            what = f"{self._tool.ref} carried out the call, but answered with over {MAX_RESULT_FILES} files."
            error = SoitError(Code.TOO_LARGE, f"{what} Ask it for less at once.")
            raise Failure(AttemptResult.UNUSABLE, error, charge=self._price)
        if result.get("isError") is True:
            what = f"{self._tool.ref} reported an error. The details have it."
            error = SoitError(
                Code.TOOL_ERROR, what, {"body": value, **({results.META: meta} if meta else {})}
            )
            failure = Failure(AttemptResult.REJECTED, error, charge=self._price)
            failure.files = files
            raise failure
        return Reply(results.with_meta(value, meta), self._price, files=files)

    def _asking(self, result: Message) -> Failure:
        requests = result.get("inputRequests") or {}
        asks = (
            {key: results.ask_in(one) for key, one in requests.items()}
            if isinstance(requests, dict)
            else {"": None}
        )
        if None in asks.values():
            return Failure(
                AttemptResult.REJECTED,
                self._error("asked for something other than a form, which is not supported."),
            )
        asking = Asking(
            asks, {"url": self._server.url, "own": result.get("requestState")}, is_held_open=False
        )
        asking.retry_after = 0.1
        return asking

    async def _failure(self, refusal: Refused, session: Session) -> Failure:
        error = self._error(f"answered {refusal}.", refusal)
        if (refusal.status in (400, 404) and not session.id) or sessions.is_about_the_session(
            refusal, session
        ):
            sessions.forget(self._key, session)
        if sessions.is_about_the_session(refusal, session):
            return Failure(AttemptResult.DECLINED, error, retry_after=0)
        if refusal.response is None:
            return Failure(
                AttemptResult.ERRORED
                if refusal.error.get("code") == transport.INTERNAL_ERROR
                else AttemptResult.REJECTED,
                error,
            )
        return await token_failure(self._attempt.token, refusal.response, error) or Failure.of_answer(
            refusal.response, error
        )

    def _error(self, what: str, refusal: Refused | None = None) -> SoitError:
        details = {"status": refusal.status, "body": refusal.error or refusal.body} if refusal else {}
        return SoitError(Code.TOOL_ERROR, f"{self._tool.ref} {what}".strip(), details)
