"""Scrubs and screens the files in a tool's answer, before they are kept.

A document is compressed, so what it says shows only once it has been read. If that has to change, the
changed text is kept in place of the file.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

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

#: `knowledge` adds the parser. It takes a file's bytes, name and type, and raises `SoitError`.
readers: list[Callable[[Journal, bytes, str, str], Awaitable[dict[str, Any]]]] = []

_HELD_A_SECRET = "It held a secret, which was removed. Only its text is kept, and not the original file."
_WAS_REDACTED = "Content safety removed some of it. Only its text is kept, and not the original file."
_WITHHELD = "It held a secret that could not be removed, so it is not kept."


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
        checked[file.id] = await _check(file, await _read(journal, file, deadline), scrubber, inspector)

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


async def _read(journal: Journal, file: File, deadline: float) -> dict[str, Any]:
    """The file's `text`, or else an `error` with its `code`."""
    if type_by_signature(file.data).startswith(("image/", "audio/", "video/")):
        return {"error": "It has no text.", "code": Code.DOCUMENT_UNREADABLE}
    try:
        async with asyncio.timeout(deadline - time.monotonic()):
            return await readers[0](journal, file.data, file.name, file.media_type)
    except (TimeoutError, OSError):
        return {"error": f"It could not be read within {READ_SECONDS} s.", "code": Code.TOO_LARGE}
    except SoitError as error:
        return {"error": error.message, "code": error.code}


async def _check(
    file: File, found: dict[str, Any], scrubber: Scrubber, inspector: safety.Inspector
) -> _Checked:
    has_secret = await in_turn(in_files.is_packed_in, file.data, scrubber)
    if "text" not in found:
        if has_secret:
            return _Checked(_as_text(file, _WITHHELD), warning=_WITHHELD)
        is_unscreened = found["code"] is Code.TOO_LARGE
        findings = inspector.screen(safety.INBOUND).unscreened(None).findings if is_unscreened else []
        return _Checked(replace(file, found=scrubber.value(found, keys=False)), findings)
    scrubbed = await in_turn(scrubber.text, found["text"])
    text = await inspector.inbound(scrubbed)
    if has_secret or scrubbed != found["text"]:
        return _Checked(_as_text(file, text.value), text.findings, _HELD_A_SECRET)
    if text.value != scrubbed:
        return _Checked(_as_text(file, text.value), text.findings, _WAS_REDACTED)
    warnings = scrubber.value(found["warnings"])
    return _Checked(replace(file, found={**found, "warnings": warnings}), text.findings)


def _as_text(file: File, text: str) -> File:
    found: dict[str, Any] = {"text": text, "format": "text", "pages": None, "warnings": []}
    return replace(file, media_type="text/plain", data=text.encode(errors="replace"), found=found)
