"""Reads a client's request as a turn of a conversation."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, takewhile
from typing import Any

from apps.core.data.documents import read_loosely
from apps.core.data.json_writer import compact
from apps.core.data.parts import Parts, as_number, digest_of
from apps.ledger import recognition
from apps.ledger.turns import Answer
from apps.llm.protocols import Protocol
from apps.llm.protocols.views import ASSISTANT, INSTRUCTING, Message
from apps.llm.request_fields import Object
from apps.llm.response_fields import object_of, text_of

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ID = re.compile(r"[!-~]{1,128}")
#: Claude Code's `metadata.user_id` before that became JSON.
_JOINED_IDS = re.compile(r"user_\w+_account_[\w-]*_session_([\w-]+)", re.ASCII)


def claude_code_session_in(body: Object) -> str:
    """The id of a session of Claude Code, which sends it in `metadata.user_id`. Otherwise ""."""
    given = text_of(object_of(body.get("metadata")).get("user_id"))[:1000]
    if joined := _JOINED_IDS.fullmatch(given):
        return _if_an_id(joined[1])
    return _if_an_id(object_of(read_loosely(given)).get("session_id")) if given.startswith("{") else ""


def codex_session_in(body: Object, headers: Mapping[str, str], *, is_responses: bool) -> str:
    """Codex sends its conversation's id as `prompt_cache_key`. Other clients share a key among many."""
    key = _if_an_id(body.get("prompt_cache_key"))
    is_codex = any(headers.get(name, "").lower().startswith("codex") for name in ("Originator", "User-Agent"))
    return key if is_codex or (is_responses and _UUID.fullmatch(key)) else ""


def described(
    protocol: Protocol, arguments: Object, key: bytes, *, name: str, continued_run_id: str
) -> recognition.Request:
    """Does all the work on a request that finding its conversation usually takes."""
    parts = Parts(arguments, key)
    opening = (object_of(part.value).get("role") for part in parts[parts.start :])
    return recognition.Request(
        parts=parts,
        preamble=parts.start + len(list(takewhile(INSTRUCTING.__contains__, opening))),
        chain=parts.chain,
        last_answer=next(_answers_in_request(protocol, parts), None),
        answers=partial(_answers_in_request, protocol, parts),
        digest_of_answer=partial(digest_of_result, protocol, parts.key),
        name=name,
        continued_run_id=continued_run_id,
    )


def _if_an_id(value: Any) -> str:
    return value if _ID.fullmatch(text_of(value)) else ""


def _answers_in_request(protocol: Protocol, parts: Parts) -> Iterator[Answer]:
    indexes = range(len(parts) - 1, parts.start - 1, -1)
    return _answers(((at, protocol.view(object_of(parts[at].message))) for at in indexes), parts.key)


def digest_of_result(protocol: Protocol, key: bytes, result: Any) -> int:
    messages = list(enumerate(map(protocol.view, protocol.messages_in(object_of(result)))))
    return next((answer.digest for answer in _answers(reversed(messages), key)), _digest(key, []))


def _answers(backwards: Iterable[tuple[int, Message]], key: bytes) -> Iterator[Answer]:
    """An answer may be several messages in a row."""
    for is_an_answer, row in groupby(backwards, lambda numbered: numbered[1].role == ASSISTANT):
        if is_an_answer:
            indexes, messages = zip(*reversed(list(row)), strict=True)
            is_empty = not any(one.text.strip() or one.tool_calls for one in messages)
            yield Answer(indexes[0], indexes[-1] + 1, _digest(key, messages), is_empty)


def _digest(key: bytes, messages: Sequence[Message]) -> int:
    """It leaves out white space and reasoning, which clients change or drop."""
    text = "".join(message.text for message in messages).encode(errors="surrogatepass")
    calls = [list(call) for message in messages for call in message.tool_calls]
    return as_number(digest_of(key, compact(calls, sort_keys=True) + text.translate(None, b" \t\r\n")))
