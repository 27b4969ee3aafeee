"""Scrubs and screens the files in a tool's answer, before they are kept.

A document is compressed, so what it says shows only once it has been read. If that has to change, the
changed text is kept in place of the file. If it cannot be searched to its end, and its host has a secret, it
is not kept.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from apps.core.data.packed import Unsearchable
from apps.core.errors import Code, SoitError
from apps.core.loop import in_turn, offload_if_large
from apps.egress.bodies import type_by_signature
from apps.ledger.journal.journal import Journal
from apps.ledger.storage.run_files import UNKNOWN_TYPE, File
from apps.policy import safety
from apps.policy.screening import Screened
from apps.secrets import in_files
from apps.secrets.scrubber import Scrubber

#: For all the files of one answer, whose caller is waiting.
READ_SECONDS = 60
#: After this long, a search lets other work have the thread.
_SEARCH_SLICE_SECONDS = 0.1

_HELD_A_SECRET = "It held a secret, which was removed. Only its text is kept, and not the original file."
_WAS_REDACTED = "Content safety removed some of it. Only its text is kept, and not the original file."
_WITHHELD = "It held a secret that could not be removed, so it is not kept."
_MAY_HOLD_A_SECRET = "It has data that may hide a secret. Only its text is kept, and not the original file."
_UNSEARCHED = "It is not kept, since it could not be searched for the secrets that its host knows."


@dataclass(frozen=True)
class Reading:
    #: To keep with the file: its `text`, or else an `error` with its `code`.
    found: dict[str, Any]
    #: All its text, even if that is too little to show, and that of the files inside it.
    #: None if it was not read to its end.
    text: str | None
    #: The text lacks some base64, which may have been a long key.
    has_encoded_data: bool = False
    why_unread: str = ""


#: `knowledge` adds the parser. It raises `SoitError` if it does not get to the file's end.
readers: list[Callable[[Journal, File], Awaitable[Reading]]] = []


@dataclass(frozen=True)
class _Checked:
    file: File
    findings: Sequence[dict[str, Any]] = ()
    #: Why the file is no longer the one that the tool sent.
    warning: str = ""


async def screened(
    value: Any, files: Sequence[File], *, journal: Journal, scrubber: Scrubber, inspector: safety.Inspector
) -> tuple[Screened, list[File]]:
    """Screens a scrubbed value, and the files that it refers to. Returns both as they may be kept."""
    if not files:
        return await inspector.inbound(value), []
    deadline, checked = time.monotonic() + READ_SECONDS, {}
    for file in files:
        data = await in_turn(in_files.overwrite, file.data, scrubber)
        media_type = file.media_type if scrubber.text(file.media_type) == file.media_type else UNKNOWN_TYPE
        file = replace(file, data=data, media_type=media_type)
        reading = await _read(journal, file, deadline)
        has_secret = await _has_packed_secret(file, scrubber, deadline)
        checked[file.id] = await _check(
            file, reading, has_secret=has_secret, scrubber=scrubber, inspector=inspector
        )

    def named(file_id: str, name: Any) -> dict[str, Any]:
        """The rest of a reference is not the tool's words, and a redaction would break it."""
        return {"file_id": file_id, "name": name}

    def whole(file_id: str, name: Any) -> dict[str, Any]:
        file, warning = checked[file_id].file, checked[file_id].warning
        changed = {"name": f"{name}.txt", "warning": warning} if warning else {"name": name}
        return {**file.reference, **changed}

    own = await inspector.inbound(await offload_if_large(value, _swapped, value, checked, named))
    value = await offload_if_large(own.value, _swapped, own.value, checked, whole)
    findings = [*own.findings, *(found for one in checked.values() for found in one.findings)]
    return Screened(value, findings), [one.file for one in checked.values()]


def _swapped(value: Any, ids: Collection[str], change: Callable[[str, Any], Any]) -> Any:
    """The value with each reference to one of these files changed."""
    if isinstance(value, list):
        return [_swapped(item, ids, change) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(file_id := value.get("file_id"), str) and file_id in ids:
        return change(file_id, value.get("name", "file"))
    return {name: _swapped(item, ids, change) for name, item in value.items()}


async def _read(journal: Journal, file: File, deadline: float) -> Reading:
    if type_by_signature(file.data).startswith(("image/", "audio/", "video/")):
        return Reading({"error": "It has no text.", "code": Code.DOCUMENT_UNREADABLE}, "")
    try:
        async with asyncio.timeout(deadline - time.monotonic()):
            return await readers[0](journal, file)
    except (TimeoutError, OSError):
        error = SoitError(
            Code.TOO_LARGE, f"It could not be read within {READ_SECONDS} s. Ask for less at once."
        )
    except SoitError as raised:
        error = raised
    # All that a PDF shows is in its streams.
    is_blank = file.data.startswith(b"%PDF-") and b"stream" not in file.data
    return Reading(
        {"error": error.message, "code": error.code}, "" if is_blank else None, why_unread=error.message
    )


async def _has_packed_secret(file: File, scrubber: Scrubber, deadline: float) -> bool | None:
    """None if the search did not get to the end."""
    pieces = in_files.search_packed(file.data, scrubber)

    def search_a_while() -> bool | None:
        pause_at = time.monotonic() + _SEARCH_SLICE_SECONDS
        for has_secret in pieces:
            if has_secret or time.monotonic() > pause_at:
                return has_secret or None
        return False

    try:
        while (has_secret := await in_turn(search_a_while)) is None and time.monotonic() < deadline:
            continue
    except Unsearchable:
        return None
    return has_secret


async def _check(
    file: File, reading: Reading, *, has_secret: bool | None, scrubber: Scrubber, inspector: safety.Inspector
) -> _Checked:
    found, scrubbed = reading.found, await in_turn(scrubber.text, reading.text or "")
    if reading.text is None and scrubber:
        return _withheld(file, f"{_UNSEARCHED} {scrubber.text(reading.why_unread)}")
    if reading.text is None:
        return _Checked(
            replace(file, found=found), inspector.screen(safety.INBOUND).unscreened(None).findings
        )
    text = await inspector.inbound(scrubbed) if scrubbed else Screened("", [])
    if has_secret or scrubbed != reading.text:
        if not scrubbed:
            return _withheld(file, _WITHHELD)
        return _Checked(_as_text(file, text.value), text.findings, _HELD_A_SECRET)
    if has_secret is None and not scrubbed:
        return _withheld(file, f"{_UNSEARCHED} It unpacks to too much, or in an unusual way.")
    if has_secret is None or (reading.has_encoded_data and scrubber):
        return _Checked(_as_text(file, text.value), text.findings, _MAY_HOLD_A_SECRET)
    if text.value != scrubbed:
        return _Checked(_as_text(file, text.value), text.findings, _WAS_REDACTED)
    said = {name: scrubber.value(found[name]) for name in found.keys() & {"warnings", "error"}}
    return _Checked(replace(file, found={**found, **said}), text.findings)


def _withheld(file: File, why: str) -> _Checked:
    return _Checked(_as_text(file, why), warning=why)


def _as_text(file: File, text: str) -> File:
    found: dict[str, Any] = {"text": text, "format": "text", "pages": None, "warnings": []}
    return replace(file, media_type="text/plain", data=text.encode(errors="replace"), found=found)
