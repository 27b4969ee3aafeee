"""Works out what a model can be shown of a kept file, in the knowledge parser's process.

The result, a *reading*, is stored with the file, as its text and its view. So every later request shows
exactly the same.
"""

import struct
from collections.abc import Awaitable
from typing import Any

from apps.core.errors import Code, SoitError
from apps.core.loop import in_database, in_turn
from apps.knowledge.ingestion import parser_process
from apps.knowledge.parsing.media import MAX_PICTURE_BYTES, MAX_SIDE
from apps.ledger.journal.journal import Journal
from apps.ledger.models import Run
from apps.ledger.storage import run_files
from apps.ledger.storage.run_files import PDF, File
from apps.secrets.resolver import scrub_all

#: It has `text`, or `shown_as` and `size`, or for a PDF all three. `error` says why it has no text.
#: A picture that had to be made smaller has its own `content_base64`.
Reading = dict[str, Any]

#: The characters that one request takes from files: about a million tokens. A small ZIP can hold far more.
MAX_TEXT = 4_000_000

_UNREADABLE = (Code.DOCUMENT_UNREADABLE, Code.TOO_LARGE)


def stored(run: Run, file_id: str) -> Reading | None:
    """None if it has not been made yet, or if the file is gone."""
    if (view := run_files.load_view(run, file_id)) is None or not view.get("is_a_document"):
        return view
    return {**(run_files.load_text(run, file_id) or {}), **view}


async def make(journal: Journal, run: Run, file: File) -> None:
    if picture := run_files.picture_type(file.data):
        view = await _or_error(_of_picture(journal, file, picture))
    else:
        view = {"is_a_document": True, **await _of_document(journal, run, file)}
    await in_database(run_files.save_view, run, file.id, view)


async def _or_error(work: Awaitable[Reading]) -> Reading:
    try:
        return await work
    except SoitError as error:
        if error.code not in _UNREADABLE:
            raise
        return {"error": error.message, "code": error.code}


async def _of_picture(journal: Journal, file: File, media_type: str) -> Reading:
    as_it_is = {"shown_as": media_type, "size": len(file.data)}
    could_go = len(file.data) <= MAX_PICTURE_BYTES
    # Most are screenshots, whose size in pixels is quick to read.
    if (
        could_go
        and media_type == "image/png"
        and max(struct.unpack(">II", file.data[16:24].ljust(8))) <= MAX_SIDE
    ):
        return as_it_is
    try:
        fitted = await parser_process.result_of(journal, "fit_picture", file.data)
    except SoitError as error:
        if error.code is not Code.DOCUMENT_UNREADABLE:
            raise
        if could_go:
            # The provider's decoder may do better, and its refusal says more.
            return as_it_is
        message = "The picture is damaged, or has too many pixels. Save it again, smaller."
        raise SoitError(Code.DOCUMENT_UNREADABLE, message) from None
    if not fitted:
        return as_it_is
    encoded = fitted["content_base64"]
    return {"shown_as": fitted["media_type"], "size": len(encoded) * 3 // 4, "content_base64": encoded}


async def _of_document(journal: Journal, run: Run, file: File) -> Reading:
    """Stores the file's text, unless that is done. Returns how it is shown if it is a PDF."""
    earlier = await in_turn(run_files.load_text, run, file.id)
    found = earlier or await _or_error(_text_of(journal, file))
    # A scan or a drawing cannot be read as text, and is still worth showing.
    if found.get("code") == Code.DOCUMENT_UNREADABLE and b"%PDF-" in file.data[:1024]:
        found = await _or_error(_skimmed(journal, file, found))
    if earlier is None:
        await in_database(run_files.save_text, run, file.id, found)
    view = {} if earlier is None or found is earlier else found
    if found.get("format") == "pdf" and not found.get("held_a_secret"):
        return {**view, "shown_as": PDF, "size": len(file.data), "pages": found["pages"] or 1}
    return view


async def _text_of(journal: Journal, file: File) -> Reading:
    return await _scrubbed(await parser_process.text_of(journal, file.data, file.name, file.media_type))


async def _skimmed(journal: Journal, file: File, refusal: Reading) -> Reading:
    """A model reads what little text such a PDF has, so content safety must read that too."""
    found = await _or_error(parser_process.result_of(journal, "skim_pdf", file.data))
    if "error" in found:
        return refusal
    if not found["text"]:
        return {**refusal, "format": "pdf", "pages": found["pages"]}
    return await _scrubbed({**found, "format": "pdf", "warnings": [refusal["error"]]})


async def _scrubbed(found: Reading) -> Reading:
    if len(found["text"]) > MAX_TEXT:
        raise too_much_text()
    text, warnings = await in_turn(scrub_all, [found["text"], found["warnings"]])
    return {**found, "text": text, "warnings": warnings, "held_a_secret": text != found["text"]}


def too_much_text() -> SoitError:
    message = (
        f"A message's files may have {MAX_TEXT:,} characters of text in all. Attach less at a time, or put "
        "long documents in a knowledge base."
    )
    return SoitError(Code.TOO_LARGE, message, {"field": "attachments"})
