"""Turns an HTTP tool's answer into its result: JSON, text, or the reference of a file."""

import mimetypes
from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import Any

import httpx

from apps.core.loop import in_turn
from apps.egress.bodies import TEXTUAL, type_by_signature
from apps.egress.replies import parsed_or_bytes
from apps.ledger.storage.run_files import UNKNOWN_TYPE, File, plain_type


async def result_of(response: httpx.Response) -> tuple[Any, list[File]]:
    body = await parsed_or_bytes(response)
    if not isinstance(body, bytes):
        return body, []
    file = await in_turn(_file_in, response, body)
    return file.reference, [file]


def _file_in(response: httpx.Response, data: bytes) -> File:
    declared, found = plain_type(response.headers.get("Content-Type", "")), type_by_signature(data)
    if TEXTUAL.match(declared) or declared.endswith("/octet-stream"):
        declared = ""
    name = _stated_name(response)
    # Many formats are a ZIP or a WebM inside, so the server may know better.
    is_vague = found in ("", "application/zip", "video/webm", "video/mp4")
    media_type = (declared if is_vague else "") or found or mimetypes.guess_type(name)[0] or UNKNOWN_TYPE
    return File.of(name or f"result{mimetypes.guess_extension(media_type) or ''}", media_type, data)


def _stated_name(response: httpx.Response) -> str:
    headers = Message()
    headers["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    # A name in `filename*` follows its plainer form, and is the one to use.
    names = [value for name, value in headers.get_params([], "Content-Disposition") if name == "filename"]
    last = response.request.url.path.rpartition("/")[2]
    return collapse_rfc2231_value(names[-1]) if names else last if mimetypes.guess_type(last)[0] else ""
