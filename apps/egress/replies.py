"""Reads a reply's body, up to the size limit, whether or not it was compressed."""

import asyncio
import re
import zlib
from collections.abc import AsyncIterator
from typing import Any

import httpx

from apps.core.data.documents import read_json
from apps.core.errors import Invalid
from apps.core.limits import MAX_REPLY_BYTES

# Reading more than this on the event loop would hold up other calls.
_SMALL_CHARACTERS = 64_000
_DECLARED_CHARSET = re.compile(rb"""<(?:meta|\?xml)[^>]+(?:charset|encoding)=["']?([\w-]+)""", re.IGNORECASE)


class ReplyTooLarge(Exception):
    def __init__(self, limit: int = MAX_REPLY_BYTES) -> None:
        self.limit = limit


async def chunks_of(response: httpx.Response, limit: int = MAX_REPLY_BYTES) -> AsyncIterator[bytes]:
    # Some servers compress even when asked not to. httpx would inflate each chunk without a bound.
    encoding = response.headers.get("Content-Encoding", "").strip().lower()
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32) if encoding in ("gzip", "deflate") else None
    declared = response.headers.get("Content-Length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise ReplyTooLarge(limit)
    received = produced = 0
    async for raw in response.aiter_raw():
        chunk = inflater.decompress(raw, limit - produced + 1) if inflater else raw
        received += len(raw)
        produced += len(chunk)
        if max(received, produced) > limit:
            raise ReplyTooLarge(limit)
        yield chunk


async def text_of(response: httpx.Response, limit: int = MAX_REPLY_BYTES) -> str:
    body = b"".join([chunk async for chunk in chunks_of(response, limit)])
    try:
        text = body.decode(response.charset_encoding or _own_charset(response, body), "replace")
    except (LookupError, UnicodeError):
        text = body.decode("utf-8", "replace")
    return text.removeprefix("\ufeff")


def _own_charset(response: httpx.Response, body: bytes) -> str:
    is_markup = re.search("html|xml", response.headers.get("Content-Type", ""))
    match = _DECLARED_CHARSET.search(body[:1024]) if is_markup else None
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    return match[1].decode() if match and b"16" not in match[1] else "utf-8"


async def parsed(response: httpx.Response, limit: int = MAX_REPLY_BYTES) -> Any:
    """The body's JSON, or else its text."""
    text = await text_of(response, limit)
    try:
        return read_json(text) if len(text) < _SMALL_CHARACTERS else await asyncio.to_thread(read_json, text)
    except Invalid:
        return text
